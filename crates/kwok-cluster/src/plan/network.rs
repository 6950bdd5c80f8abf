//! The ports of a cluster, and the addresses that they are published on.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use kwok_api::kwokctl::Port;

use super::selection::Declared;
use super::settings::Settings;
use crate::names::{
    APISERVER, CONTROLLER_MANAGER, ETCD, INSECURE_PROXY, ROUTER, SCHEDULER, SIMULATOR,
};

pub(crate) const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// A port of a built-in component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Listener {
    pub(crate) component: &'static str,
    pub(crate) name: &'static str,
    pub(crate) in_container: u16,
}

const fn listener(component: &'static str, name: &'static str, in_container: u16) -> Listener {
    Listener {
        component,
        name,
        in_container,
    }
}

pub(crate) const ETCD_PEER: Listener = listener(ETCD, "peer-http", 2380);
pub(crate) const ETCD_CLIENT: Listener = listener(ETCD, "http", 2379);
pub(crate) const API: Listener = listener(APISERVER, "https", 6443);
pub(crate) const INSECURE_API: Listener = listener(INSECURE_PROXY, "http", 8001);
pub(crate) const KUBELET_API: Listener = listener(SIMULATOR, "http", 10247);
pub(crate) const CONTROLLER_MANAGER_API: Listener = listener(CONTROLLER_MANAGER, "https", 10257);
pub(crate) const SCHEDULER_API: Listener = listener(SCHEDULER, "https", 10259);
/// In a container, the router publishes only this one, which answers for its health and no more.
pub(super) const ROUTER_HEALTH_PORT: u16 = 10246;

/// By component, and by the number that the port has in a container.
pub(crate) type HostPorts = BTreeMap<(String, u16), u16>;

/// A host port that a component needs.
pub(crate) struct PortRequest<'a> {
    pub(crate) component: &'a str,
    pub(crate) in_container: u16,
    pub(crate) address: IpAddr,
    /// The user's choice. Without one, any free port will do.
    pub(crate) chosen: Option<u16>,
}

pub(crate) fn port_requests(settings: &Settings) -> Vec<PortRequest<'_>> {
    let options = &settings.options;
    let mut requests = Vec::new();
    for (listener, port) in [
        (ETCD_PEER, options.etcd_peer_port),
        (ETCD_CLIENT, options.etcd_port),
        (API, options.kube_apiserver_port),
        (INSECURE_API, options.kube_apiserver_insecure_port),
        (KUBELET_API, options.kwok_controller_port),
        (CONTROLLER_MANAGER_API, options.kube_controller_manager_port),
        (SCHEDULER_API, options.kube_scheduler_port),
    ] {
        if settings.runs(listener.component) {
            requests.push(PortRequest {
                component: listener.component,
                in_container: listener.in_container,
                address: host_address(settings, listener),
                chosen: port.filter(|&port| port != 0),
            });
        }
    }
    if settings.components.has_router {
        requests.push(PortRequest {
            component: ROUTER,
            in_container: ROUTER_HEALTH_PORT,
            address: LOOPBACK,
            chosen: None,
        });
    }
    for Declared {
        component, policy, ..
    } in &settings.components.declared
    {
        let is_published = |port: &&Port| policy.free_ports || port.host_port != 0;
        requests.extend(
            component
                .ports
                .iter()
                .filter(is_published)
                .map(|port| PortRequest {
                    component: &component.name,
                    in_container: port.port,
                    address: port.host_ip.unwrap_or(settings.bind_address),
                    chosen: Some(port.host_port).filter(|&port| port != 0),
                }),
        );
    }
    requests
}

/// The host address of a listener. etcd's stay on loopback unless the user asked for its port.
pub(crate) fn host_address(settings: &Settings, listener: Listener) -> IpAddr {
    let private = listener == ETCD_PEER || (listener == ETCD_CLIENT && !settings.etcd_is_open());
    if private {
        LOOPBACK
    } else {
        settings.bind_address
    }
}

/// Where to connect to something that listens on `address`.
pub(crate) fn reachable(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) | IpAddr::V6(Ipv6Addr::UNSPECIFIED) => LOOPBACK,
        address => address,
    }
}

/// A host and port as one particular party reaches them.
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    /// The same, for a field that must hold a name.
    pub(super) fn by_name(mut self) -> Self {
        if self.host == LOOPBACK.to_string() {
            self.host = "localhost".to_owned();
        }
        self
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
