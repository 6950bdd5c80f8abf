//! One component under construction. Paths and addresses enter its arguments only through here, which
//! turns the host's into those that the component will see.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use kwok_api::kwokctl::{Component, Env, Health, MetricEndpoint, Port, Volume};

use super::Inputs;
use super::settings::Settings;
use crate::names::{
    APISERVER, CONTROLLER_MANAGER, ETCD, INSECURE_PROXY, PROMETHEUS, SCHEDULER, SIMULATOR,
};
use crate::runtime::Isolation;

pub(crate) const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// A port of a built-in component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Listener {
    pub(crate) component: &'static str,
    pub(crate) name: &'static str,
    in_container: u16,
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
pub(crate) const PROMETHEUS_API: Listener = listener(PROMETHEUS, "http", 9090);

pub(crate) type HostPorts = BTreeMap<Listener, u16>;

/// The listeners of the enabled components, each with the host port that the user chose, if any.
pub(crate) fn listeners(settings: &Settings) -> Vec<(Listener, Option<u16>)> {
    let options = &settings.options;
    [
        (ETCD_PEER, options.etcd_peer_port),
        (ETCD_CLIENT, options.etcd_port),
        (API, options.kube_apiserver_port),
        (INSECURE_API, options.kube_apiserver_insecure_port),
        (KUBELET_API, options.kwok_controller_port),
        (CONTROLLER_MANAGER_API, options.kube_controller_manager_port),
        (SCHEDULER_API, options.kube_scheduler_port),
        (PROMETHEUS_API, options.prometheus_port),
    ]
    .into_iter()
    .filter(|(listener, _)| settings.runs(listener.component))
    .map(|(listener, port)| (listener, port.filter(|&port| port != 0)))
    .collect()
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

impl Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// Whether a component runs in a container.
pub(crate) fn is_contained(settings: &Settings, isolation: &Isolation, component: &str) -> bool {
    match isolation {
        Isolation::None => false,
        Isolation::Containers {
            runs_own_executable,
            ..
        } if component == SIMULATOR => {
            *runs_own_executable || settings.options.kwok_controller_image.is_some()
        }
        Isolation::Containers { .. } => !settings
            .own_components
            .iter()
            .any(|own| own.name == component && (own.on_host || own.image.is_none())),
    }
}

impl Inputs<'_> {
    pub(crate) fn is_contained(&self, component: &str) -> bool {
        is_contained(self.settings, self.isolation, component)
    }

    pub(crate) fn host_port(&self, listener: Listener) -> u16 {
        self.ports.get(&listener).copied().unwrap_or_default()
    }

    /// Where a host process finds a listener.
    pub(crate) fn on_host(&self, listener: Listener) -> Address {
        let host = reachable(host_address(self.settings, listener)).to_string();
        Address {
            host,
            port: self.host_port(listener),
        }
    }

    /// Where the component `from` finds a listener.
    pub(crate) fn address(&self, from: &str, listener: Listener) -> Address {
        match self.isolation {
            Isolation::Containers { host_name, .. } if self.is_contained(from) => {
                match self.is_contained(listener.component) {
                    true => Address {
                        host: self.layout.container(listener.component),
                        port: listener.in_container,
                    },
                    false => Address {
                        host: host_name.clone(),
                        port: self.host_port(listener),
                    },
                }
            }
            _ => self.on_host(listener),
        }
    }
}

pub(crate) struct Draft<'a> {
    pub(crate) inputs: &'a Inputs<'a>,
    pub(crate) component: Component,
    contained: bool,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(inputs: &'a Inputs<'a>, name: &str, links: &[&str]) -> Self {
        let program = inputs.programs.get(name).cloned().unwrap_or_default();
        let contained = inputs.is_contained(name);
        let component = Component {
            name: name.to_owned(),
            links: links.iter().map(|&link| link.to_owned()).collect(),
            binary: program.binary,
            image: program.image,
            command: program.command,
            version: program.version.map(|version| version.to_string()),
            on_host: !contained && *inputs.isolation != Isolation::None,
            ..Component::default()
        };
        Self {
            inputs,
            component,
            contained,
        }
    }

    /// Whether the program is at least this version. An unknown version counts as the newest.
    pub(crate) fn is_at_least(&self, major: u64, minor: u64) -> bool {
        let version = self
            .inputs
            .programs
            .get(&self.component.name)
            .and_then(|program| program.version.as_ref());
        version.is_none_or(|version| (version.major, version.minor) >= (major, minor))
    }

    pub(crate) fn flag(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.component.args.push(format!("--{name}={value}"));
        self
    }

    pub(crate) fn optional_flag(&mut self, name: &str, value: Option<impl Display>) -> &mut Self {
        match value {
            Some(value) => self.flag(name, value),
            None => self,
        }
    }

    pub(crate) fn env(&mut self, name: &str, value: impl Display) {
        self.component.envs.push(Env {
            name: name.to_owned(),
            value: value.to_string(),
        });
    }

    /// A flag that names a file, given relative to the cluster's directory, for reading.
    pub(crate) fn file_flag(&mut self, name: &str, relative: &str) -> &mut Self {
        let path = self.file(relative);
        self.flag(name, path)
    }

    /// The component's path for a file that it reads, given relative to the cluster's directory.
    pub(crate) fn file(&mut self, relative: &str) -> String {
        self.mount(
            &self.inputs.layout.join(relative),
            &format!("/etc/kubernetes/{relative}"),
            true,
        )
    }

    /// The component's path for a directory that it writes to.
    pub(crate) fn directory(&mut self, host_path: &Path, mount_path: &str) -> String {
        self.mount(host_path, mount_path, false)
    }

    /// The component's path for the administrator's kubeconfig.
    pub(crate) fn kubeconfig(&mut self) -> String {
        let layout = self.inputs.layout;
        let file = if self.contained {
            layout.join("kubeconfig")
        } else {
            layout.kubeconfig()
        };
        self.mount(&file, "/etc/kubernetes/kubeconfig.yaml", true)
    }

    fn mount(&mut self, host_path: &Path, mount_path: &str, read_only: bool) -> String {
        if !self.contained {
            return host_path.display().to_string();
        }
        let volume = Volume {
            host_path: host_path.to_owned(),
            mount_path: mount_path.to_owned(),
            read_only,
            ..Volume::default()
        };
        if !self.component.volumes.contains(&volume) {
            self.component.volumes.push(volume);
        }
        mount_path.to_owned()
    }

    /// Declares a port, and gives the address that the component must bind.
    pub(crate) fn listen(&mut self, listener: Listener) -> SocketAddr {
        let (host_ip, host_port) = (
            host_address(self.inputs.settings, listener),
            self.inputs.host_port(listener),
        );
        let bound = match self.contained {
            true => SocketAddr::from((Ipv4Addr::UNSPECIFIED, listener.in_container)),
            false => SocketAddr::from((host_ip, host_port)),
        };
        self.component.ports.push(Port {
            name: listener.name.to_owned(),
            port: bound.port(),
            host_port,
            host_ip: Some(host_ip),
            protocol: None,
        });
        bound
    }

    /// Says where the component reports its readiness.
    pub(crate) fn health(&mut self, scheme: &str, listener: Listener, path: &str) {
        self.component.health = Some(Health {
            scheme: scheme.to_owned(),
            port: listener.name.to_owned(),
            path: path.to_owned(),
        });
    }

    /// An endpoint for Prometheus. `credentials` names a pair in `pki`, for an endpoint with TLS.
    pub(crate) fn endpoint(
        &self,
        listener: Listener,
        path: &str,
        credentials: Option<&str>,
    ) -> MetricEndpoint {
        let file = |extension| {
            credentials.map(|name| self.inputs.layout.pki(&format!("{name}.{extension}")))
        };
        MetricEndpoint {
            scheme: if credentials.is_some() {
                "https"
            } else {
                "http"
            }
            .to_owned(),
            host: self.inputs.address(PROMETHEUS, listener).to_string(),
            path: path.to_owned(),
            cert_path: file("crt"),
            key_path: file("key"),
            insecure_skip_verify: credentials.is_some(),
        }
    }
}
