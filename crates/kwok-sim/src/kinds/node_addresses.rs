//! Gives a Node the addresses that its stages left out.
//!
//! The apiserver of a kwokctl cluster dials only a Node's Hostname address. Nodes that come with a
//! status of their own, or from another cluster's snapshot, would send it somewhere else.

use kwok_api::{addresses, object};
use kwok_engine::{Patch, PatchType};
use serde_json::{Value, json};

use crate::nodes::Nodes;
use crate::settings::Settings;

/// `awaits_stage`: a delayed stage is due on the node, and may bring addresses.
pub(super) fn repair(
    node: &Value,
    awaits_stage: bool,
    nodes: &Nodes,
    settings: &Settings,
) -> Option<Patch> {
    let (status, endpoint) = (&node["status"], &settings.endpoint);
    let shown = object::items(&status["addresses"]);
    let hostname = shown.iter().find(|entry| entry["type"] == "Hostname");
    let reachable = hostname.is_some_and(|entry| entry["address"] == *endpoint.name)
        && status["daemonEndpoints"]["kubeletEndpoint"]["Port"] == endpoint.port;
    let redirect =
        settings.repair_endpoints && !reachable && !endpoint.name.is_empty() && endpoint.port != 0;
    let lacks_ip = addresses::internal_ip(node).is_none();
    let is_starting = awaits_stage && !object::is_ready(node);
    if !redirect && (!lacks_ip || is_starting) {
        return None;
    }
    let (mut entries, mut status) = (shown.to_vec(), json!({}));
    if lacks_ip {
        let address = nodes.internal_ip(object::name(node))?;
        entries.retain(|entry| entry["type"] != "InternalIP");
        entries.insert(0, json!({"type": "InternalIP", "address": address}));
    }
    // Stages name the host only for a node with no address at all, which this one will not be.
    if redirect || (shown.is_empty() && !endpoint.name.is_empty()) {
        entries.retain(|entry| entry["type"] != "Hostname");
        entries.push(json!({"type": "Hostname", "address": endpoint.name}));
    }
    if redirect {
        status["daemonEndpoints"] = json!({"kubeletEndpoint": {"Port": endpoint.port}});
    }
    status["addresses"] = entries.into();
    Some(Patch {
        r#type: PatchType::Merge,
        body: json!({"status": status}),
        subresource: Some("status".into()),
        user: None,
    })
}
