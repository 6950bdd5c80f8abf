//! Components: the programs that make up a cluster, and users' changes to them.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One long-running program. Paths and addresses in `args` are those that the program itself sees.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Component {
    pub name: String,
    /// Components that start before this one.
    #[serde(skip_serializing_if = "is_default")]
    pub links: Vec<String>,
    /// The executable, for a component that runs on the host.
    #[serde(skip_serializing_if = "is_default")]
    pub binary: Option<PathBuf>,
    /// The image, for a component that runs in a container.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// Replaces the image's entrypoint. Unused on the host.
    #[serde(skip_serializing_if = "is_default")]
    pub command: Vec<String>,
    /// The user inside a container. Without one it runs as the owner of the cluster's directory.
    #[serde(skip_serializing_if = "is_default")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub work_dir: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Vec<Port>,
    #[serde(skip_serializing_if = "is_default")]
    pub envs: Vec<Env>,
    #[serde(skip_serializing_if = "is_default")]
    pub volumes: Vec<Volume>,
    /// Where Prometheus scrapes this component.
    #[serde(skip_serializing_if = "is_default")]
    pub metric: Option<MetricEndpoint>,
    /// Where Prometheus asks this component for further targets.
    #[serde(skip_serializing_if = "is_default")]
    pub metrics_discovery: Option<MetricEndpoint>,
    /// YAML documents to create in the cluster once it serves.
    #[serde(skip_serializing_if = "is_default")]
    pub manifest_contents: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<String>,
    /// How to tell that it is ready. Without one, running is enough.
    #[serde(skip_serializing_if = "is_default")]
    pub health: Option<Health>,
    /// Runs as a host process even when the other components are containers.
    #[serde(skip_serializing_if = "is_default")]
    pub on_host: bool,
}

impl Component {
    /// The port with this name, or with this number as the component itself sees it.
    pub fn port(&self, name_or_number: &str) -> Option<&Port> {
        self.ports
            .iter()
            .find(|port| port.name == name_or_number || name_or_number.parse() == Ok(port.port))
    }
}

/// A port that a component listens on.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// The number that the component itself listens on.
    pub port: u16,
    /// The number on the host; 0 when it is not published.
    #[serde(skip_serializing_if = "is_default")]
    pub host_port: u16,
    /// The host address that it is published on. Loopback when absent.
    #[serde(rename = "hostIP", skip_serializing_if = "is_default")]
    pub host_ip: Option<std::net::IpAddr>,
    /// `TCP` when absent.
    #[serde(skip_serializing_if = "is_default")]
    pub protocol: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Env {
    pub name: String,
    pub value: String,
}

/// A host file or directory mounted into a container. Host processes ignore it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    pub host_path: PathBuf,
    pub mount_path: String,
    #[serde(skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// A Kubernetes hostPath type, such as `DirectoryOrCreate`.
    #[serde(skip_serializing_if = "is_default")]
    pub path_type: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MetricEndpoint {
    pub scheme: String,
    /// `host:port`, as another component reaches it.
    pub host: String,
    pub path: String,
    #[serde(skip_serializing_if = "is_default")]
    pub cert_path: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub key_path: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub insecure_skip_verify: bool,
}

/// A GET on the host that answers 200 once the component is ready.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Health {
    /// `http` or `https`.
    pub scheme: String,
    /// The name of one of the component's ports.
    pub port: String,
    pub path: String,
}

/// Changes to one component.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ComponentPatch {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub extra_args: Vec<ExtraArg>,
    #[serde(skip_serializing_if = "is_default")]
    pub extra_envs: Vec<Env>,
    #[serde(skip_serializing_if = "is_default")]
    pub extra_volumes: Vec<Volume>,
}

/// `--key=value`, or `--key` alone. It replaces a default flag of the same name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct ExtraArg {
    pub key: String,
    /// Any scalar, since people write `value: 5` and `value: true` as often as the quoted forms.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub value: Value,
    /// Also replaces an earlier extra argument of the same name.
    #[serde(skip_serializing_if = "is_default")]
    pub r#override: bool,
}
