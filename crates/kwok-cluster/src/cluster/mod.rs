//! A cluster that exists, and what can be read from it without changing it.

mod busy;
mod clock;
mod foreign;
mod kubectl;
mod logs;
pub(crate) mod watch;

use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use kwok_api::Document;
use kwok_api::config::{self, Config};
use kwok_api::kwokctl::policy::Role;
use kwok_api::kwokctl::{self, Additions, Component, KwokctlConfiguration, Options};
use kwok_api::progress::Reporter;
use kwok_client::Client;
use kwok_client::etcd::Etcd;

use crate::artifacts::Artifacts;
use crate::backends::Backends;
use crate::components::Components;
use crate::components::health::{Probe, Status, host_endpoint};
use crate::control_plane::{self, Access, ControlPlane};
use crate::error::{ErrorKind, unknown};
use crate::etcd::space;
use crate::names::SIMULATOR;
use crate::plan::built_in::implied_policies;
use crate::plan::settings::lease_seconds;
use crate::record::Record;
use crate::runtime::State;
use crate::{Error, Layout, Provider, Result, files};

pub struct Cluster {
    pub(crate) layout: Layout,
    pub(crate) record: Record,
    pub(crate) config: KwokctlConfiguration,
    pub(crate) additions: Additions,
    /// The rest of `kwok.yaml`.
    pub(crate) documents: Config,
    pub(crate) backends: Backends,
    pub(crate) control_plane: Box<dyn ControlPlane>,
    pub(crate) provider: Provider,
}

/// The node lease, and the least time between heartbeats, once the heartbeat factor is applied.
pub fn heartbeats(options: &Options) -> (Duration, Duration) {
    (
        Duration::from_secs(lease_seconds(options)),
        options.status_frequency().unwrap_or_default(),
    )
}

impl Cluster {
    pub(crate) fn read(layout: &Layout, provider: &Provider) -> Result<Self> {
        let record = Record::read(layout)?.ok_or_else(|| no_such_cluster(layout))?;
        if !layout.config_file().exists() {
            return Err(Error::of(
                ErrorKind::NotFound,
                format!("the cluster \"{}\" has no kwok.yaml", layout.name()),
            )
            .hint("wait until it is created, or delete it and create it again"));
        }
        let documents = config::read(layout.config_file())?;
        let backends = Backends::open(&record.runtime, layout)?;
        let control_plane = control_plane::of_runtime(&record.runtime, layout);
        Self::new(layout, provider, record, documents, backends, control_plane)
    }

    /// `documents` are those of `kwok.yaml`.
    pub(crate) fn new(
        layout: &Layout,
        provider: &Provider,
        record: Record,
        documents: Vec<Document>,
        mut backends: Backends,
        control_plane: Box<dyn ControlPlane>,
    ) -> Result<Self> {
        let mut documents = Config::from_documents(documents)?;
        let (mut config, mut additions, _) = kwokctl::read(&documents)?;
        if additions.policies.is_empty() {
            additions.policies = implied_policies(&config.components);
        }
        if additions.options.has_virtual_clock() {
            backends.join_clock(layout, provider);
        }
        documents
            .documents
            .retain(|document| document.kind() != kwokctl::KIND);
        // The launcher is the simulator, and may have been moved since.
        let is_own = |component: &&mut Component| {
            component
                .args
                .first()
                .is_some_and(|first| first == SIMULATOR || first == crate::names::ROUTER)
        };
        let own = config.components.iter_mut().filter(is_own);
        for binary in own.filter_map(|own| own.binary.as_mut()) {
            if !binary.exists()
                && let Ok(launcher) = provider.launcher()
            {
                *binary = launcher;
            }
        }
        Ok(Self {
            layout: layout.clone(),
            record,
            config,
            additions,
            documents,
            backends,
            control_plane,
            provider: provider.clone(),
        })
    }

    pub(crate) fn reporter(&self) -> &Reporter {
        &self.provider.reporter
    }

    /// Its components, with what it takes to start, stop and ask them.
    pub(crate) fn component_set(&self) -> Components<'_> {
        Components {
            layout: &self.layout,
            config: &self.config,
            policies: &self.additions.policies,
            backends: &self.backends,
            reporter: self.reporter(),
        }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Tells it from an earlier or later cluster of the same name.
    #[doc(hidden)]
    pub fn id(&self) -> &str {
        &self.record.id
    }

    pub fn runtime(&self) -> &str {
        &self.backends.name
    }

    /// As resolved at creation.
    pub fn options(&self) -> &Options {
        &self.config.options
    }

    /// The version of kwokctl that created it.
    pub fn created_by(&self) -> Option<&str> {
        self.config
            .status
            .as_ref()
            .map(|status| status.version.as_str())
    }

    /// The simulator's configuration: the stages and other documents given at creation.
    pub fn simulator_config(&self) -> &Config {
        &self.documents
    }

    /// In the order of starting.
    pub fn components(&self) -> &[Component] {
        &self.config.components
    }

    pub fn component(&self, name: &str) -> Result<&Component> {
        if self.control_plane.provided().contains(&name) {
            self.require_own(&format!("access to {name}"))?;
        }
        self.components()
            .iter()
            .find(|component| component.name == name)
            .ok_or_else(|| {
                let names: Vec<&str> = self
                    .components()
                    .iter()
                    .map(|component| component.name.as_str())
                    .collect();
                unknown("component", name, &names).with_kind(ErrorKind::NotFound)
            })
    }

    /// The administrator's client.
    pub async fn client(&self) -> Result<Client> {
        self.component_set().client().await
    }

    /// A client for the simulator's own port, with the certificate that its guarded routes ask for.
    pub async fn simulator_client(&self) -> Result<Client> {
        let server = format!("https://{}", self.endpoint(SIMULATOR, "http")?);
        let [ca, certificate, key] = ["ca.crt", "kubelet-client.crt", "kubelet-client.key"]
            .map(|file| self.layout.pki(file));
        Client::with_certificate(&server, &ca, (&certificate, &key), "kwokctl")
            .await
            .map_err(Error::from)
    }

    /// Where a host process reaches a component's port, given by name or number.
    pub fn endpoint(&self, component: &str, port: &str) -> Result<SocketAddr> {
        let ports = &self.component(component)?.ports;
        let by_host_port = || {
            ports
                .iter()
                .find(|known| port.parse() == Ok(known.host_port))
        };
        let Some(found) = self.component(component)?.port(port).or_else(by_host_port) else {
            let known: Vec<String> = ports
                .iter()
                .map(|port| format!("{} ({})", port.name, port.port))
                .collect();
            return Err(Error::of(
                ErrorKind::NotFound,
                format!("{component} has no port {port:?}"),
            )
            .hint(format!("its ports are: {}", known.join(", "))));
        };
        host_endpoint(found).ok_or_else(|| {
            Error::of(
                ErrorKind::NotFound,
                format!("the port {port:?} of {component} is not published"),
            )
            .hint("give it a hostPort")
        })
    }

    pub(crate) fn artifacts(&self) -> Result<Artifacts> {
        self.provider.artifacts(&self.layout, self.options())
    }

    /// A whole kubeconfig with its certificates inside. Any user but the administrator gets a new one.
    pub fn kubeconfig_for(&self, access: &Access) -> Result<String> {
        Ok(self
            .control_plane
            .context_for(self.component_set(), access)?
            .to_yaml())
    }

    /// Every component's status, in the order in which they are listed.
    pub async fn status(&self) -> Vec<(&str, Status)> {
        let statuses = join_all(self.components().iter().map(|it| self.status_of(it))).await;
        let statuses = statuses
            .into_iter()
            .map(|status| status.unwrap_or_else(|error| Status::Error(error.to_string())));
        let names = self.components().iter().map(|it| it.name.as_str());
        names.zip(statuses).collect()
    }

    async fn status_of(&self, component: &Component) -> Result<Status> {
        let components = self.component_set();
        if components.state(component).await? == State::Stopped {
            return Ok(Status::Stopped);
        }
        let status = match Probe::new(components, component)?.ask().await {
            Ok(status) => status,
            Err(silence) => return Ok(Status::NotReady(silence.to_string())),
        };
        if components.role(component) == Role::Simulator
            && let Err(error) = Box::pin(self.ask_foreign_api()).await
        {
            return Ok(Status::NotReady(format!(
                "its apiserver cannot be used: {error}"
            )));
        }
        if status != Status::Ready
            && components.role(component) == Role::Store
            && let Some(access) = self.control_plane.etcd(components)
            && space::is_full(&Etcd::new(access)).await
        {
            return Ok(Status::Full);
        }
        Ok(status)
    }

    /// The content of `kwok.yaml`.
    pub(crate) fn rewrite_config(&self) -> Result<()> {
        let rest = self
            .documents
            .documents
            .iter()
            .map(|document: &Document| &document.value);
        files::write_private(
            &self.layout.config_file(),
            crate::plan::config_text(&self.config, &self.additions, rest)?,
        )
    }
}

pub(crate) fn no_such_cluster(layout: &Layout) -> Error {
    let others = layout.work_dir().list().unwrap_or_default();
    let names: Vec<&str> = others.iter().map(|other| other.name().as_str()).collect();
    Error::of(
        ErrorKind::NotFound,
        format!("there is no cluster \"{}\"", layout.name()),
    )
    .hint(match names.is_empty() {
        true => format!("create it with: {}", layout.command("create cluster")),
        false => format!("choose one with --name: {}", names.join(", ")),
    })
}
