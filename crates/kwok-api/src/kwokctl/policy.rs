//! What a component says about itself beyond its process: its role, what it needs, and when it is ready.
//! These fields are written beside those of a [`Component`](super::Component), which is all that a runtime sees.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::component::is_default;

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
