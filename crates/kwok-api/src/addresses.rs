//! The IP addresses that nodes, pods and Services show.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::Value;

use crate::object::{items, text};

/// Every IP address in a Node's status.
pub fn of_node(node: &Value) -> impl Iterator<Item = IpAddr> {
    let entries = items(&node["status"]["addresses"]).iter();
    // A Hostname may be an IP address, and is then the simulator's.
    entries
        .filter(|entry| entry["type"] != "Hostname")
        .filter_map(|entry| text(&entry["address"]).parse().ok())
}

pub fn internal_ip(node: &Value) -> Option<&str> {
    let entries = items(&node["status"]["addresses"]).iter();
    entries
        .filter(|entry| entry["type"] == "InternalIP")
        .map(|entry| text(&entry["address"]))
        .find(|address| !address.is_empty())
}

/// The blocks that a Node's pods draw on.
pub fn pod_blocks(node: &Value) -> impl Iterator<Item = IpNet> {
    let blocks = list_or_one(&node["spec"]["podCIDRs"], &node["spec"]["podCIDR"]);
    blocks.iter().filter_map(|block| text(block).parse().ok())
}

/// A pod's own addresses. One on the host network has none: it shows its node's.
pub fn of_pod(pod: &Value) -> impl Iterator<Item = IpAddr> {
    let shown = match pod["spec"]["hostNetwork"] == true {
        true => &[],
        false => list_or_one(&pod["status"]["podIPs"], &pod["status"]["podIP"]),
    };
    (shown.iter()).filter_map(|entry| text(entry.get("ip").unwrap_or(entry)).parse().ok())
}

pub fn of_service(service: &Value) -> impl Iterator<Item = IpAddr> {
    let spec = &service["spec"];
    let shown = list_or_one(&spec["clusterIPs"], &spec["clusterIP"]);
    shown.iter().filter_map(|entry| text(entry).parse().ok())
}

/// Sets `field`, which is `podIP` or `hostIP`, and its plural in a pod's status.
pub fn set_in_status(status: &mut Value, field: &str, addresses: &[IpAddr]) {
    if let Some(first) = addresses.first() {
        status[field] = first.to_string().into();
        let entry = |address: &IpAddr| serde_json::json!({"ip": address.to_string()});
        status[format!("{field}s")] = addresses.iter().map(entry).collect();
    }
}

/// For pods whose own block, of the family of `like`, has no address to give.
pub fn spare_pod_block(like: IpAddr) -> IpNet {
    match like {
        IpAddr::V4(_) => IpNet::new_assert(Ipv4Addr::new(100, 64, 0, 0).into(), 10),
        IpAddr::V6(_) => IpNet::new_assert(Ipv6Addr::new(0xfd64, 0, 0, 0, 0, 0, 0, 0).into(), 64),
    }
}

fn list_or_one<'a>(list: &'a Value, one: &'a Value) -> &'a [Value] {
    match items(list) {
        [] => std::slice::from_ref(one),
        listed => listed,
    }
}
