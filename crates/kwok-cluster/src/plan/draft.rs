//! One component under construction. Paths and addresses enter its arguments only through here, which
//! turns the host's into those that the component will see.

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use kwok_api::kwokctl::{Component, Env, Health, MetricEndpoint, Port, Volume};

use super::inputs::Inputs;
use super::network::{Listener, host_address};
use crate::runtime::{Isolation, volumes};

const KUBECONFIG_MOUNT: &str = "/etc/kubernetes/kubeconfig.yaml";

pub(crate) struct Draft<'a> {
    pub(crate) inputs: &'a Inputs<'a>,
    pub(crate) component: Component,
    pub(super) contained: bool,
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

    /// Goes on with a component that has been placed.
    pub(super) fn of(inputs: &'a Inputs<'a>, component: Component) -> Self {
        Self {
            contained: inputs.is_contained(&component.name),
            inputs,
            component,
        }
    }

    /// Whether the program is at least this version. An unknown version counts as the newest.
    pub(crate) fn is_at_least(&self, major: u64, minor: u64) -> bool {
        self.version().is_none_or(|it| it >= (major, minor, 0))
    }

    pub(super) fn version(&self) -> Option<(u64, u64, u64)> {
        let program = self.inputs.programs.get(&self.component.name)?;
        let version = program.version.as_ref()?;
        Some((version.major, version.minor, version.patch))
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

    /// The component's path for a directory that is named after it, and goes with the cluster.
    pub(super) fn data_directory(&mut self) -> String {
        let (layout, name) = (self.inputs.layout, &self.component.name);
        let mut alone = Self::new(self.inputs, name, &[]);
        let path = alone.directory(&layout.join(name), &format!("/{name}"));
        // Apart from the component's other volumes, which may be the user's.
        let mut alone = [alone.component];
        if let Isolation::Containers { sharing, .. } = self.inputs.isolation {
            volumes::move_data(&mut alone, layout, *sharing);
        }
        let [alone] = alone;
        alone
            .volumes
            .into_iter()
            .for_each(|volume| self.add(volume));
        path
    }

    /// The component's path for the administrator's kubeconfig.
    pub(crate) fn kubeconfig(&mut self) -> String {
        let layout = self.inputs.layout;
        let file = if self.contained {
            layout.join("kubeconfig")
        } else {
            layout.kubeconfig()
        };
        self.mount(&file, KUBECONFIG_MOUNT, true)
    }

    /// The same for a built-in component, with the token if there is one.
    pub(super) fn own_kubeconfig(&mut self) -> String {
        if !self.inputs.settings.has_token() {
            return self.kubeconfig();
        }
        let file = self.inputs.layout.token_kubeconfig(self.contained);
        self.mount(&file, KUBECONFIG_MOUNT, true)
    }

    pub(super) fn mount(&mut self, host_path: &Path, mount_path: &str, read_only: bool) -> String {
        if !self.contained {
            return host_path.display().to_string();
        }
        let volume = Volume {
            host_path: host_path.to_owned(),
            mount_path: mount_path.to_owned(),
            read_only,
            ..Volume::default()
        };
        self.add(volume);
        mount_path.to_owned()
    }

    /// A volume that is at that place already stays: it is the same, or the user's.
    fn add(&mut self, volume: Volume) {
        let volumes = &mut self.component.volumes;
        if volumes
            .iter()
            .all(|other| other.mount_path != volume.mount_path)
        {
            volumes.push(volume);
        }
    }

    /// Declares a port, and gives the address that the component must bind.
    pub(crate) fn listen(&mut self, listener: Listener) -> SocketAddr {
        let (host_ip, host_port) = (
            host_address(self.inputs.settings, listener),
            self.inputs
                .host_port(listener.component, listener.in_container),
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

    /// An endpoint for a scraper. `credentials` names a pair in `pki`, for an endpoint with TLS.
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
            host: self.inputs.for_peers(listener).to_string(),
            path: path.to_owned(),
            cert_path: file("crt"),
            key_path: file("key"),
            insecure_skip_verify: credentials.is_some(),
        }
    }
}
