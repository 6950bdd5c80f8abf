//! Watch recordings from a real kubelet 1.34.3, and what it takes for a replay to agree with one.
//! The end-to-end tests include this file too.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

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
    let labels = node["metadata"]["labels"].take();
    node["metadata"] =
        json!({"name": "node-0", "labels": labels, "annotations": {"kwok.sim/strict": "true"}});
    let entries = [directory.to_owned(), directory.join("more")].into_iter();
    let paths = entries
        .flat_map(|it| std::fs::read_dir(it).unwrap())
        .map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| path.is_file()).map(|path| read(&path));
    let mut recordings: Vec<_> = files
        .filter(|file| file["pod"].is_object())
        .map(|file| Recording {
            name: file["name"].as_str().unwrap().into(),
            file,
        })
        .collect();
    recordings.sort_by(|a, b| a.name.cmp(&b.name));
    assert!(recordings.len() >= 68, "recordings are missing");
    (node, recordings)
}

/// A field such as `after_s`; no time if it is absent.
pub(crate) fn seconds(field: &Value) -> Duration {
    Duration::from_secs_f64(field.as_f64().unwrap_or(0.0))
}

impl Recording {
    /// Whether a replay that `showed` these states ends as recorded, and showed nothing that the real
    /// kubelet did not. `view` turns each watch event into what is compared.
    pub(crate) fn judge(
        &self,
        showed: &[Value],
        view: impl Fn(&Value) -> Value,
    ) -> Result<(), String> {
        let real: Vec<_> = items(&self.file["watch"]).iter().map(&view).collect();
        let showed: Vec<_> = showed.iter().map(&view).collect();
        let (end, real_end) = (showed.last().unwrap_or(&Value::Null), real.last().unwrap());
        if end != real_end {
            return Err(format!(
                "{} ends as\n{end}\nand not as\n{real_end}",
                self.name
            ));
        }
        match showed.iter().find(|state| !real.contains(state)) {
            Some(state) => Err(format!(
                "{} shows what the kubelet never did:\n{state}",
                self.name
            )),
            None => Ok(()),
        }
    }
}

/// A version of a pod, in the form of the recordings' watch events.
pub(crate) fn event(pod: &Value, is_deleted: bool) -> Value {
    json!({
        "type": if is_deleted { "DELETED" } else { "MODIFIED" },
        "deletionGracePeriodSeconds": pod["metadata"]["deletionGracePeriodSeconds"],
        "status": pod["status"],
    })
}

/// The whole status and the deletion fields. Of ids, times and addresses only the presence is left.
pub(crate) fn state(event: &Value) -> Value {
    let mut status = event["status"].clone();
    mask(&mut status);
    json!([
        event["type"] == "DELETED",
        event["deletionGracePeriodSeconds"],
        status
    ])
}

fn mask(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::Object(fields) => {
            for (key, field) in fields {
                let varies = ["ID", "IP", "IPs", "Time", "At"]
                    .iter()
                    .any(|end| key.ends_with(end));
                match field.as_str() {
                    Some("" | "1970-01-01T00:00:00Z") => {}
                    _ if varies && !field.is_null() => *field = "*".into(),
                    Some(message) if key == "message" => *field = masked(message).into(),
                    _ => mask(field),
                }
            }
        }
        _ => {}
    }
}

/// Without the pod's UID, and without what else is in use on its node.
pub(crate) fn masked(message: &str) -> String {
    let without = |text: &str, from: &str, to: char| match text.split_once(from) {
        Some((head, rest)) => format!("{head}{from}{}", rest.trim_start_matches(|it| it != to)),
        None => text.to_owned(),
    };
    without(&without(message, "_default(", ')'), "used: ", ',')
}

/// Whether the moment from which an action counts has come.
pub(crate) fn is_cue(action: &Value, status: &Value) -> bool {
    let any = |check: fn(&Value) -> bool| containers(status).any(|it| check(&it["state"]));
    match action["when"].as_str().unwrap() {
        "previous" => true,
        "running" => status["phase"] == "Running",
        "ready" => condition(status, "Ready")["status"] == "True",
        "waiting" => any(|state| state["waiting"].is_object()),
        "init-running" => any(|state| state["running"].is_object()),
        "crashloop" => any(|state| state["waiting"]["reason"] == "CrashLoopBackOff"),
        other => panic!("unknown cue {other}"),
    }
}
