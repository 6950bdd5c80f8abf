//! What a component says about itself beyond its process: its role, what it needs, and when it is ready.
//! These fields are written beside those of a [`Component`](super::Component), which is all that a runtime sees.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::component::{ExtraArg, is_default};

/// By the name of the component. One that is absent has the default policy.
pub type Policies = BTreeMap<String, Policy>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    /// Only to know whose this is. The component has the name too.
    #[serde(skip_serializing)]
    pub name: String,
    pub role: Role,
    /// It has no process: the component of this name does its work.
    #[serde(skip_serializing_if = "is_default")]
    pub served_by: Option<String>,
    /// Where its program is published, in place of a `binary` and an `image`.
    #[serde(skip_serializing_if = "is_default")]
    pub program: Option<Distribution>,
    /// Its ports are published on free host ports, where none is given.
    #[serde(skip_serializing_if = "is_default")]
    pub free_ports: bool,
    /// Files to write for it, by name: text as it is, anything else as YAML.
    #[serde(skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub certificates: Vec<Certificate>,
    #[serde(skip_serializing_if = "is_default")]
    pub manifests: Manifests,
    /// The manifests that its project publishes.
    #[serde(skip_serializing_if = "is_default")]
    pub install: Option<Install>,
    /// The Services for which the apiserver is to call it.
    #[serde(skip_serializing_if = "is_default")]
    pub services: Vec<Service>,
    /// What it has besides when it runs on the host.
    #[serde(skip_serializing_if = "is_default")]
    pub as_process: Variant,
    /// What it has besides when it runs in a container.
    #[serde(skip_serializing_if = "is_default")]
    pub in_container: Variant,
    /// Arguments for each of kwokctl's levels but INFO.
    #[serde(skip_serializing_if = "is_default")]
    pub log_args: LogArgs,
    /// What it changes in other components.
    #[serde(skip_serializing_if = "is_default")]
    pub changes: Vec<Change>,
    /// Another name that its options may have.
    #[serde(skip_serializing_if = "is_default")]
    pub options_name: Option<String>,
    /// How far its `links` must have come before it starts.
    #[serde(skip_serializing_if = "is_default")]
    pub start_when_links_are: Milestone,
    #[serde(skip_serializing_if = "is_default")]
    pub readiness: Readiness,
    /// The time between SIGTERM and SIGKILL. 10 when absent.
    #[serde(skip_serializing_if = "is_default")]
    pub stop_grace_seconds: Option<u64>,
    /// Sockets in the cluster's directory that it leaves when it is killed, and will not replace.
    #[serde(skip_serializing_if = "is_default")]
    pub sockets: Vec<PathBuf>,
}

/// What a component is to its cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// Holds the objects, and stops last.
    Store,
    /// Serves the Kubernetes API, and stops just before the store.
    Api,
    /// The apiserver calls it, so it runs whenever the apiserver does.
    Webhook,
    /// Acts on objects, so it is stopped during a restore.
    #[default]
    Controller,
    /// The controller that makes ServiceAccounts and lifts the taint from Ready nodes.
    ControllerManager,
    /// The controller that plays nodes and pods.
    Simulator,
    /// Neither acts on objects nor is called by the apiserver.
    Service,
}

impl Role {
    pub fn acts_on_objects(self) -> bool {
        matches!(
            self,
            Self::Controller | Self::ControllerManager | Self::Simulator
        )
    }
}

/// How far a starting component has come.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum Milestone {
    /// Connections queue up until it serves, so a dependent that starts now meets no refusal to back off from.
    Listening,
    /// The apiserver serves administrators from here on, and idles for a second before it sets up RBAC.
    Answering,
    #[default]
    Ready,
}

/// What `health` leaves unsaid.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Readiness {
    /// The certificate in the cluster's `pki` that signed its own. `ca` when absent.
    #[serde(skip_serializing_if = "is_default")]
    pub authority: Option<String>,
    /// The pair in the cluster's `pki` with which to ask it. `admin` when absent.
    #[serde(skip_serializing_if = "is_default")]
    pub client_certificate: Option<String>,
    /// API versions, such as `metrics.k8s.io/v1beta1`, that the apiserver must answer for.
    #[serde(skip_serializing_if = "is_default")]
    pub apis: Vec<String>,
}

/// A serving certificate from the cluster's authority: a directory of `tls.crt`, `tls.key` and `ca.crt`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Certificate {
    pub name: String,
    /// Names to hold besides those under which the cluster's components reach it.
    #[serde(skip_serializing_if = "is_default")]
    pub hosts: Vec<String>,
    /// Where a container wants the directory.
    #[serde(skip_serializing_if = "is_default")]
    pub mount_path: Option<String>,
    /// `NAMESPACE/NAME` of a Secret that the component fills itself. The directory then follows that Secret.
    #[serde(skip_serializing_if = "is_default")]
    pub secret: Option<String>,
}

/// Manifests that were written for a real cluster.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Install {
    /// Files, URLs and kustomizations. `{n}` is the program's version without its `v`.
    pub from: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub configuration: Option<Configuration>,
}

/// A file of the component's that its manifests hold in a ConfigMap.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Configuration {
    /// Its name among the component's files.
    pub file: String,
    pub config_map: String,
    pub key: String,
    /// A JSON merge patch.
    #[serde(skip_serializing_if = "is_default")]
    pub patch: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    /// The name of the component's port that takes the calls.
    pub port: String,
}

/// Additions for one way of running a component.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Variant {
    #[serde(skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub certificates: Vec<Certificate>,
    #[serde(skip_serializing_if = "is_default")]
    pub services: Vec<Service>,
    /// Merged into the patch of its [`Configuration`].
    #[serde(skip_serializing_if = "is_default")]
    pub patch: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct LogArgs {
    pub debug: Vec<String>,
    pub warn: Vec<String>,
    pub error: Vec<String>,
}

/// A change to another component, for some versions of it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Change {
    pub component: String,
    /// The first version that it is for.
    pub since: Option<String>,
    /// The first version that it is no longer for.
    pub before: Option<String>,
    pub extra_args: Vec<ExtraArg>,
    pub files: BTreeMap<String, Value>,
    /// The pattern of an image to run in the scheduler's place.
    pub image: Option<String>,
}

/// Objects to apply at creation and after an etcd restore.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifests {
    /// The component starts once these are there.
    #[serde(skip_serializing_if = "is_default")]
    pub before_start: Vec<Value>,
    /// Applied once the component is healthy.
    #[serde(skip_serializing_if = "is_default")]
    pub after_start: Vec<Value>,
}

/// Where a program is published. In the patterns, `{n}` is the version without its `v`, and `{os}` and
/// `{arch}` are Go's names.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Distribution {
    /// The name of the executable.
    pub name: String,
    /// The version to fetch.
    pub version: String,
    /// The oldest `MAJOR.MINOR` that will do, of those found on this machine.
    #[serde(skip_serializing_if = "is_default")]
    pub oldest_version: Option<String>,
    /// Absent for a program that is published only as an image.
    #[serde(skip_serializing_if = "is_default")]
    pub release: Option<Release>,
    /// The pattern of the official image, with its registry.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// How that image is run; empty for its own way. By default by the executable's name.
    #[serde(skip_serializing_if = "is_default")]
    pub entrypoint: Option<Vec<String>>,
    /// The component with which it is released, and whose version and image prefix it takes.
    #[serde(skip_serializing_if = "is_default")]
    pub released_with: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub conda_package: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Release {
    /// The pattern of the URL of the executable, or of an archive that holds it.
    pub url: String,
    /// The file beside it that holds its SHA-256.
    pub checksums: String,
}
