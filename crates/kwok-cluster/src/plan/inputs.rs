//! Everything that a plan is made from, and where its components find each other.

use std::collections::BTreeMap;

use serde_json::Value;

use super::host::Host;
use super::network::{Address, HostPorts, KUBELET_API, Listener, host_address, reachable};
use super::settings::Settings;
use crate::Layout;
use crate::runtime::{Isolation, Program};

pub(crate) struct Inputs<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) settings: &'a Settings,
    pub(crate) runtime: &'a str,
    pub(crate) isolation: &'a Isolation,
    pub(crate) host: &'a Host,
    pub(crate) ports: &'a HostPorts,
    /// By component.
    pub(crate) programs: &'a BTreeMap<String, Program>,
    pub(crate) audit_policy: Option<&'a Value>,
    pub(crate) scheduler_config: Option<&'a Value>,
    /// The simulator's configuration: stages and the like.
    pub(crate) documents: &'a [Value],
    /// Objects to create in the cluster.
    pub(crate) manifests: &'a [Value],
    /// As `-v` counts it: 0 is INFO, and lower says more.
    pub(crate) verbosity: i32,
}

impl Inputs<'_> {
    pub(crate) fn is_contained(&self, component: &str) -> bool {
        self.settings.is_contained(self.isolation, component)
    }

    pub(super) fn host_port(&self, component: &str, in_container: u16) -> u16 {
        let port = self.ports.get(&(component.to_owned(), in_container));
        port.copied().unwrap_or_default()
    }

    /// Where a host process finds a listener.
    pub(crate) fn on_host(&self, listener: Listener) -> Address {
        Address {
            host: reachable(host_address(self.settings, listener)).to_string(),
            port: self.host_port(listener.component, listener.in_container),
        }
    }

    /// Where a listener is found by the components that the cluster's runtime runs.
    pub(crate) fn for_peers(&self, listener: Listener) -> Address {
        match self.isolation {
            Isolation::None => self.on_host(listener),
            Isolation::Containers { .. } if self.is_contained(listener.component) => Address {
                host: self.layout.container(listener.component),
                port: listener.in_container,
            },
            Isolation::Containers { host_name, .. } => Address {
                host: host_name.clone(),
                ..self.on_host(listener)
            },
        }
    }

    /// What nodes give as their Hostname address and kubelet port.
    pub(crate) fn simulator_address(&self) -> Address {
        self.for_peers(KUBELET_API).by_name()
    }
}
