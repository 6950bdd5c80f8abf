//! Keeps a new node NotReady for as long as it says that it takes to boot.

use kwok_api::kubelet_step::annotations::HOLD;
use kwok_api::object::{self, annotation, text};
use kwok_engine::{PatchType, machine};
use serde_json::json;

use super::agent::{Agent, Intent, Look, after};
use super::requests::{patch_as, patch_status};
use crate::clock::api_time;

const BOOTING: &str = "node is booting";

pub(super) struct Boot;

impl Agent for Boot {
    fn intent(
        &mut self,
        &Look {
            object: node, now, ..
        }: &Look<'_>,
    ) -> Option<Intent> {
        let time = machine::boot_time(node)?;
        // A node from a snapshot is new to this cluster, but has booted long ago.
        let has_booted = !text(&node["status"]["nodeInfo"]["bootID"]).is_empty();
        if has_booted || annotation(node, HOLD).is_some() {
            return None;
        }
        let due = match time {
            Ok(time) => after(object::created(node), time),
            Err(warning) => return Some(Intent::warn(&warning)),
        };
        let waits_for = format!("the node to boot, as {} says", machine::BOOT_AFTER);
        if due <= now {
            let status = json!({"status": {"nodeInfo": {"bootID": object::uid(node)}}});
            return Some(Intent::act(waits_for, vec![patch_status(status)]));
        }
        let ready = object::condition(node, "Ready");
        // Unknown is the node controller's word on a node without a lease, and stands.
        if ready["message"] == BOOTING || ready["status"] == "Unknown" {
            let until = Some(due).filter(|due| *due != jiff::Timestamp::MAX);
            return Some(Intent::wait(waits_for, until).holding());
        }
        let now = api_time(now);
        let status = json!({"status": {"conditions": [{
            "type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": BOOTING,
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        }]}});
        let write = patch_as(PatchType::Strategic, Some("status"), status);
        Some(Intent::act(waits_for, vec![write]).holding())
    }
}
