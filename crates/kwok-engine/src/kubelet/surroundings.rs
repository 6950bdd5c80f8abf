//! What the model asks about the world beyond the pod.

use std::net::IpAddr;

use kwok_api::object::{items, text};
use serde_json::Value;

use super::node::NodeState;
use super::resources::Resources;

/// The default is a healthy node with nothing else on it, in a cluster where every object exists.
#[derive(Clone, Copy, Default)]
pub struct Surroundings<'a> {
    pub node: Option<&'a NodeState>,
    /// Called only to admit a pod strictly, or to let it grow.
    pub neighbours: Option<&'a dyn Fn() -> Neighbours>,
    /// Called only for a strict pod with a container to start.
    pub look_up: Option<&'a dyn Fn(Need<'_>) -> Found>,
    /// The kubelet has come back since the pod's last step, and has forgotten its probes' results.
    pub kubelet_restarted: bool,
    /// The last status of the mirror pod that this one replaces.
    pub earlier_mirror: Option<&'a Value>,
}

/// What the node's other live pods hold.
#[derive(Clone, Debug, Default)]
pub struct Neighbours {
    pub used: Resources,
    pub ports: Vec<HostPort>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Source {
    ConfigMap,
    Secret,
    Claim,
}

/// An object of the pod's namespace that the pod cannot start without.
#[derive(Clone, Copy, Debug)]
pub struct Need<'a> {
    pub source: Source,
    pub name: &'a str,
    /// A key that its data must have.
    pub key: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Yes,
    /// It is being read; step again when it has been.
    NotYet,
    NoObject,
    NoKey,
    Unbound,
    /// A claim's volume has yet to be attached to the pod's node.
    Unattached,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    protocol: Box<str>,
    port: u64,
    /// `None` is every address of the node.
    address: Option<IpAddr>,
}

impl HostPort {
    /// Those of the containers that run as long as the pod does.
    pub fn of(spec: &Value) -> Box<[Self]> {
        let sidecars = items(&spec["initContainers"]).iter();
        let sidecars = sidecars.filter(|init| init["restartPolicy"] == "Always");
        let ports = sidecars
            .chain(items(&spec["containers"]))
            .flat_map(|container| items(&container["ports"]));
        let read = |port: &Value| {
            let address = text(&port["hostIP"]).parse::<IpAddr>().ok();
            Some(Self {
                port: port["hostPort"].as_u64().filter(|port| *port > 0)?,
                protocol: port["protocol"].as_str().unwrap_or("TCP").into(),
                address: address.filter(|address| !address.is_unspecified()),
            })
        };
        ports.filter_map(read).collect()
    }

    pub(super) fn clashes_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && (self.address.zip(other.address)).is_none_or(|(own, other)| own == other)
    }
}
