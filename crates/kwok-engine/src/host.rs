//! The template functions that ask the simulator something.

use jiff::Timestamp;
use kwok_lang::host_functions::{ANY_KIND, NODE, POD};
use serde_json::Value;

use crate::ResourceRef;

/// What templates may ask of the simulator while one object is rendered.
pub trait Host {
    /// When the simulator started.
    fn start_time(&self) -> Timestamp;
    /// `--node-name`, or empty.
    fn node_name(&self) -> String;
    /// `--node-ip`, or empty.
    fn node_ip(&self) -> String;
    /// `--node-port`, or 0.
    fn node_port(&self) -> u16;
    /// The node's address in each IP family; for a node without any, `--node-ip` if that is set.
    fn node_ips(&mut self, node: &str) -> Vec<String>;
    /// The address, from `--cidr`, of the pod being rendered.
    fn pod_ip(&mut self) -> Result<String, String>;
    /// The addresses of the pod being rendered, one for each CIDR of `node`. Not called for a pod
    /// on the host network.
    fn pod_ips(&mut self, node: &str) -> Result<Vec<String>, String>;
}

pub(crate) fn function_names(resource: &ResourceRef) -> &'static [&'static str] {
    match (resource.is_pod(), resource.is_node()) {
        (true, _) => POD,
        (_, true) => NODE,
        _ => ANY_KIND,
    }
}

pub(crate) fn call(host: &mut dyn Host, function: &str, args: &[Value]) -> Result<Value, String> {
    use Value::{Bool, String as Text};
    let addresses = match (function, args) {
        ("StartTime", []) => return Ok(host.start_time().to_string().into()),
        ("NodeIP", []) => return Ok(host.node_ip().into()),
        ("NodeName", []) => return Ok(host.node_name().into()),
        ("NodePort", []) => return Ok(host.node_port().into()),
        ("PodIP", []) => return host.pod_ip().map(Value::from),
        ("NodeIPsWith" | "NodeIPWith", [Text(node)])
        | ("PodIPsWith" | "PodIPWith", [Text(node), Bool(true), _, _, _]) => host.node_ips(node),
        ("PodIPsWith" | "PodIPWith", [Text(node), Bool(false), _, _, _]) => host.pod_ips(node)?,
        ("NodeIPsWith" | "NodeIPWith", _) => return Err("takes one string, the node's name".into()),
        ("PodIPsWith" | "PodIPWith", _) => {
            return Err("takes the node's name, a boolean for the host network (write `or .spec.hostNetwork false`), \
                        and the pod's uid, name and namespace"
                .into());
        }
        _ => return Err("takes no arguments".into()),
    };
    Ok(match function {
        "NodeIPWith" | "PodIPWith" => addresses.into_iter().next().unwrap_or_default().into(),
        _ => addresses.into(),
    })
}
