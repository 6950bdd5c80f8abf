//! Watch recordings from a real kubelet 1.34.3, and what it takes for a replay to agree with one.
//! The end-to-end tests include this file too.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

/// Seconds from a pod's creation until it first ends as recorded, worked out from its annotations
/// and actions. A recording that is not listed takes no time.
const TAKES: [(&str, u64); 19] = [
    ("active-deadline", 5),
    ("always-exit-0", 8),
    ("crash-loop", 2 + 2 + 10 + 2),
    ("delete-crash-loop", 2 + 2 + 19),
    ("delete-during-init", 2),
    ("delete-exit-0", 2 + 2),
    ("delete-exit-143", 2),
    ("delete-ignores-term", 2 + 4),
    ("delete-no-finalizer", 2 + 2),
    ("delete-pending", 5),
    ("delete-signal-kills", 2),
    ("host-network", 4),
    ("init-fails-never", 3),
    ("never-exit-0", 3),
    ("onfailure-retry", 3 + 3),
    ("readiness-delay", 5),
    ("readiness-gate", 4 + 4),
    ("sidecar-completes", 3 + 2),
    ("two-inits", 3 + 3),
];

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    items(&status["conditions"])
        .iter()
        .find(|it| it["type"] == kind)
        .unwrap_or(&Value::Null)
}

pub(crate) fn containers(status: &Value) -> impl Iterator<Item = &Value> {
    let lists = [
        "initContainerStatuses",
        "containerStatuses",
        "ephemeralContainerStatuses",
    ];
    lists.into_iter().flat_map(|list| items(&status[list]))
}

pub(crate) fn is_terminal(status: &Value) -> bool {
    status["phase"] == "Succeeded" || status["phase"] == "Failed"
}

pub(crate) struct Recording {
    pub name: String,
    pub file: Value,
}

/// The node, made strict, and the recordings of its pods.
pub(crate) fn load(directory: &Path) -> (Value, Vec<Recording>) {
    let read =
        |path: &Path| -> Value { serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap() };
    let mut node = read(&directory.join("node.json"))["node"].take();
    node["metadata"] = json!({"name": "node-0", "annotations": {"kwok.sim/strict": "true"}});
    let files = std::fs::read_dir(directory)
        .unwrap()
        .map(|entry| read(&entry.unwrap().path()));
    let pods = files.filter(|file| file["pod"].is_object());
    let recordings: Vec<_> = pods
        .map(|file| Recording {
            name: file["name"].as_str().unwrap().into(),
            file,
        })
        .collect();
    assert!(recordings.len() >= 23, "recordings are missing");
    (node, recordings)
}

impl Recording {
    pub(crate) fn takes(&self) -> Duration {
        Duration::from_secs(
            TAKES
                .iter()
                .find(|(name, _)| *name == self.name)
                .map_or(0, |(_, seconds)| *seconds),
        )
    }

    pub(crate) fn last(&self) -> &Value {
        items(&self.file["watch"]).last().unwrap()
    }

    pub(crate) fn phases(&self) -> Vec<Value> {
        phases(
            items(&self.file["watch"])
                .iter()
                .map(|seen| &seen["status"]),
        )
    }
}

/// Whether the moment from which an action counts has come.
pub(crate) fn is_cue(action: &Value, status: &Value) -> bool {
    let any = |check: fn(&Value) -> bool| containers(status).any(|it| check(&it["state"]));
    match action["when"].as_str().unwrap() {
        "running" => status["phase"] == "Running",
        "ready" => condition(status, "Ready")["status"] == "True",
        "waiting" => any(|state| state["waiting"].is_object()),
        "init-running" => any(|state| state["running"].is_object()),
        "crashloop" => any(|state| state["waiting"]["reason"] == "CrashLoopBackOff"),
        other => panic!("unknown cue {other}"),
    }
}

pub(crate) fn phases<'a>(statuses: impl Iterator<Item = &'a Value>) -> Vec<Value> {
    let mut phases: Vec<_> = statuses.map(|status| status["phase"].clone()).collect();
    phases.dedup();
    phases
}

/// All of a status that does not name a time, an address or an id.
pub(crate) fn outline(status: &Value) -> Value {
    let pick = |from: &Value, fields: &[&str]| -> Value {
        fields
            .iter()
            .filter_map(|field| Some(((*field).to_owned(), from.get(field)?.clone())))
            .collect()
    };
    let state = |state: &Value| -> Value {
        let kinds = state.as_object().into_iter().flatten();
        kinds
            .map(|(kind, detail)| (kind.clone(), pick(detail, &["reason", "exitCode"])))
            .collect()
    };
    let mut outline = pick(status, &["phase", "reason"]);
    outline["has"] = json!(
        ["podIP", "podIPs", "hostIP", "hostIPs", "startTime"]
            .map(|field| status.get(field).is_some())
    );
    let conditions = items(&status["conditions"]).iter();
    outline["conditions"] = conditions
        .map(|it| {
            (
                it["type"].to_string(),
                pick(it, &["status", "reason", "message"]),
            )
        })
        .collect();
    outline["containers"] = containers(status)
        .map(|it| {
            json!([
                pick(it, &["name", "image", "ready", "started", "restartCount"]),
                state(&it["state"]),
                state(&it["lastState"])
            ])
        })
        .collect();
    outline
}
