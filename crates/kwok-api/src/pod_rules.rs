//! Logs, Attach, Exec and PortForward, and their Cluster forms: what the kubelet API does for a pod.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::Document;

/// An object of any of these kinds.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(bound = "Spec: JsonSchema + Default")]
pub struct RuleObject<Spec> {
    pub api_version: String,
    pub kind: String,
    pub metadata: Value,
    pub spec: Spec,
    pub status: Value,
}

/// The pods that a Cluster form applies to. An empty list matches all.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSelector {
    pub match_namespaces: Vec<String>,
    pub match_names: Vec<String>,
}

impl PodSelector {
    pub fn matches(&self, namespace: &str, name: &str) -> bool {
        let allows =
            |list: &[String], value: &str| list.is_empty() || list.iter().any(|item| item == value);
        allows(&self.match_namespaces, namespace) && allows(&self.match_names, name)
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LogsSpec {
    pub selector: PodSelector,
    pub logs: Vec<Log>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Log {
    pub containers: Vec<String>,
    pub logs_file: String,
    pub previous_logs_file: String,
    /// Has no effect: the client decides whether to follow.
    pub follow: bool,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AttachSpec {
    pub selector: PodSelector,
    pub attaches: Vec<Attach>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Attach {
    pub containers: Vec<String>,
    pub logs_file: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ExecSpec {
    pub selector: PodSelector,
    pub execs: Vec<Exec>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Exec {
    pub containers: Vec<String>,
    /// Without it, the entry refuses the containers that it names.
    pub local: Option<LocalExec>,
}

/// Runs the client's command as a process on the simulator's host.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalExec {
    pub work_dir: String,
    pub envs: Vec<Variable>,
    pub security_context: RunAs,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RunAs {
    pub run_as_user: Option<u32>,
    pub run_as_group: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PortForwardSpec {
    pub selector: PodSelector,
    pub forwards: Vec<Forward>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Forward {
    pub ports: Vec<u16>,
    pub target: Option<Target>,
    /// Started for each connection, which becomes its stdin and stdout. Wins over `target`.
    pub command: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Target {
    pub address: String,
    pub port: u16,
}

/// Makes the log files that a document names absolute, so that they mean the same to a simulator
/// in another directory or container, and returns them. Other kinds name none.
pub fn resolve_log_files(document: &mut Document) -> Vec<PathBuf> {
    let list = match document.kind() {
        "Logs" | "ClusterLogs" => "/spec/logs",
        "Attach" | "ClusterAttach" => "/spec/attaches",
        _ => return Vec::new(),
    };
    let mut files = Vec::new();
    for entry in document
        .value
        .pointer_mut(list)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        for field in ["logsFile", "previousLogsFile"] {
            if let Some(Value::String(name)) = entry.get_mut(field)
                && let Ok(path) = std::path::absolute(crate::config::expand_home(&*name))
            {
                *name = path.to_string_lossy().into_owned();
                files.push(path);
            }
        }
    }
    files
}
