//! Gives a Node the addresses that its stages left out.
//!
//! A kwokctl cluster's apiserver is led to a Node's Hostname address and port. Nodes that come with a
//! status of their own, or from another cluster's snapshot, would send it somewhere else.

use kwok_api::{addresses, object};
use kwok_engine::{Patch, PatchType};
use serde_json::{Value, json};

use crate::nodes::Nodes;
use crate::settings::{Endpoint, Settings};

/// `awaits_stage`: a delayed stage is due on the node, and may bring addresses.
pub(super) fn repair(
    node: &Value,
    awaits_stage: bool,
    nodes: &Nodes,
    settings: &Settings,
) -> Option<Patch> {
    let (status, endpoint) = (&node["status"], &settings.endpoint);
    let redirected = |peer: &Endpoint| from_peer(status, peer, endpoint);
    if let Some(peer) = nodes.find_peer_endpoint(|peer| redirected(peer).is_some()) {
        return redirected(&peer).map(patch);
    }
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
    Some(patch(status))
}

/// The change to a node that still advertises the peer that we got it from, who may go away.
fn from_peer(status: &Value, peer: &Endpoint, ours: &Endpoint) -> Option<Value> {
    let shown = object::items(&status["addresses"]);
    let port = &status["daemonEndpoints"]["kubeletEndpoint"]["Port"];
    if peer.port != 0 && *port != peer.port {
        return None;
    }
    let mut entries = shown.to_vec();
    for entry in &mut entries {
        let (theirs, ours) = match object::text(&entry["type"]) {
            "InternalIP" => (&peer.ip, &ours.ip),
            "Hostname" => (&peer.name, &ours.name),
            _ => continue,
        };
        if entry["address"] == **theirs && !ours.is_empty() {
            entry["address"] = ours.as_str().into();
        }
    }
    // A node with an address of its user's is not reached at ours, whatever its port.
    let is_ours = |entry: &Value| entry["address"] == *ours.ip || entry["address"] == *ours.name;
    let moves_port = peer.port != 0 && ours.port != 0 && peer.port != ours.port;
    let mut change = json!({"addresses": entries});
    if moves_port && entries.iter().any(is_ours) {
        change["daemonEndpoints"] = json!({"kubeletEndpoint": {"Port": ours.port}});
    } else if entries == shown {
        return None;
    }
    Some(change)
}

fn patch(status: Value) -> Patch {
    Patch {
        r#type: PatchType::Merge,
        body: json!({"status": status}),
        subresource: Some("status".into()),
        user: None,
    }
}
