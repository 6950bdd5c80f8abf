//! Points a Node's kubelet endpoint at this simulator.
//!
//! The apiserver of a kwokctl cluster dials only a Node's Hostname address. Nodes that come with a
//! status of their own, or from another cluster's snapshot, would send it somewhere else.

use kwok_engine::{Patch, PatchType};
use serde_json::{Value, json};

use crate::object;
use crate::settings::Endpoint;

pub(super) fn repair(node: &Value, endpoint: &Endpoint) -> Option<Patch> {
    let status = &node["status"];
    let addresses = object::items(&status["addresses"]);
    let is_hostname = |address: &&Value| address["type"] == "Hostname";
    let named = addresses
        .iter()
        .find(is_hostname)
        .is_some_and(|address| address["address"] == *endpoint.name);
    let reachable = named && status["daemonEndpoints"]["kubeletEndpoint"]["Port"] == endpoint.port;
    if reachable || endpoint.name.is_empty() || endpoint.port == 0 {
        return None;
    }
    let ours = json!({"type": "Hostname", "address": endpoint.name});
    let addresses: Vec<_> = addresses
        .iter()
        .filter(|address| !is_hostname(address))
        .chain([&ours])
        .collect();
    let body = json!({"status": {"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": endpoint.port}}}});
    Some(Patch {
        r#type: PatchType::Merge,
        body,
        subresource: Some("status".into()),
        user: None,
    })
}
