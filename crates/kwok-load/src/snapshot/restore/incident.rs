//! `snapshot restore --as-saved`: marks what the simulator would otherwise heal within a second.

use std::collections::HashSet;

use kwok_api::object::{self, items, text};
use kwok_engine::failure::keep_as_saved;
use serde_json::Value;

use crate::Error;
use crate::snapshot::archive::{Archive, Entry};
use crate::snapshot::format::type_of;

pub(super) struct Incident {
    /// The file's nodes whose pods Kubernetes would evict in time.
    doomed_nodes: HashSet<String>,
}

impl Incident {
    pub(super) fn read(archive: &Archive, entries: &[&Entry]) -> Result<Self, Error> {
        let mut doomed_nodes = HashSet::new();
        for entry in entries.iter().filter(|entry| entry.identity.is("", "Node")) {
            let node = archive.object(entry)?;
            let evicts = |taint: &Value| taint["effect"] == "NoExecute";
            if is_unready(&node) || items(&node["spec"]["taints"]).iter().any(evicts) {
                doomed_nodes.insert(entry.identity.name.clone());
            }
        }
        Ok(Self { doomed_nodes })
    }

    /// An object with no status in the file is a manifest, and starts as usual.
    pub(super) fn keep(&self, saved: &mut Value) {
        let node = text(&saved["spec"]["nodeName"]);
        let is_kept = match type_of(saved) {
            ("", "Node") => is_unready(saved) || is_troubled(saved),
            ("", "Pod") => {
                let has_status = saved["status"].as_object().is_some_and(|it| !it.is_empty());
                let has_ended = matches!(object::phase(saved), "Succeeded" | "Failed");
                !node.is_empty() && has_status && (!has_ended || object::is_deleting(saved))
            }
            _ => false,
        };
        if is_kept {
            let on_doomed_node = self.doomed_nodes.contains(node);
            keep_as_saved(saved, on_doomed_node);
        }
    }
}

fn is_unready(node: &Value) -> bool {
    !object::condition(node, "Ready").is_null() && !object::is_ready(node)
}

/// Of the conditions that a heartbeat writes, all but Ready are False on a healthy node.
fn is_troubled(node: &Value) -> bool {
    [
        "MemoryPressure",
        "DiskPressure",
        "PIDPressure",
        "NetworkUnavailable",
    ]
    .iter()
    .any(|condition| object::has_condition(node, condition))
}
