//! Attaches volumes, and deletes those whose claims are gone.

use std::time::Duration;

use kwok_api::object::{self, annotation, text};
use kwok_client::{Error, Resource};
use serde_json::{Value, json};

use crate::agents::agent::{Agent, Intent, Look, after};
use crate::agents::requests::{get, patch_status};
use crate::context::Context;
use crate::nodes::Management;
use crate::play::{Step, Write};

/// Marks the volumes that the simulator made. No other is ever resized or deleted.
pub(super) const PROVISIONED: &str = "kwok.sim/provisioned";

pub(super) fn is_ours(volume: &Value) -> bool {
    annotation(volume, PROVISIONED) == Some("true")
}

pub(in crate::agents) struct Volumes;

impl Agent for Volumes {
    fn intent(&mut self, &Look { object: volume, .. }: &Look<'_>) -> Option<Intent> {
        let is_due = is_ours(volume)
            && object::phase(volume) == "Released"
            && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
            && !object::is_deleting(volume);
        is_due.then(|| Intent::act("its deletion", vec![Step::Write(Write::Delete)]))
    }
}

pub(in crate::agents) struct Attachments;

impl Agent for Attachments {
    fn intent(&mut self, look: &Look<'_>) -> Option<Intent> {
        let attachment = look.object;
        if attachment["status"]["attached"] == true || object::is_deleting(attachment) {
            return None;
        }
        let node = text(&attachment["spec"]["nodeName"]);
        Some(match look.context.nodes.management(node) {
            Management::Unselected => {
                Intent::wait(format!("the driver of the real node {node}"), None)
            }
            // Nodes have a watch of their own, which may be behind.
            Management::Absent => {
                let soon = after(look.now, Duration::from_secs(2));
                Intent::wait(format!("the node {node} to exist"), Some(soon))
            }
            _ => {
                let attach = patch_status(json!({"status": {"attached": true}}));
                Intent::act("its volume to be attached", vec![attach])
            }
        })
    }
}

/// The name under which a node lists a bound claim's volume; `None` if nobody will attach it.
pub(crate) async fn name_when_attached(
    context: &Context,
    claim: &Value,
) -> Result<Option<String>, Error> {
    if !context.settings.cloud.whole {
        return Ok(None);
    }
    let name = text(&claim["spec"]["volumeName"]);
    let volume = (get(context, &Resource::volumes(), name).await?).unwrap_or_default();
    let csi = &volume["spec"]["csi"];
    let Some(driver) = csi["driver"].as_str() else {
        return Ok(None);
    };
    let drivers = Resource::cluster_scoped("storage.k8s.io/v1", "CSIDriver", "csidrivers");
    let traits = (get(context, &drivers, driver).await?).unwrap_or_default();
    Ok((traits["spec"]["attachRequired"] != false)
        .then(|| format!("kubernetes.io/csi/{driver}^{}", text(&csi["volumeHandle"]))))
}
