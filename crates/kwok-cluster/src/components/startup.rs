//! Starting components side by side, each as early as its policy allows, and waiting until all are ready.

use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use futures::future::try_join_all;
use kwok_api::kwokctl::Component;
use kwok_api::kwokctl::policy::{Milestone, Role};
use kwok_client::Client;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::Components;
use super::health::{self, Probe, Status, host_endpoint};
use super::install::Installer;
use super::milestones::Milestones;
use crate::checkpoint::checkpoint;
use crate::names::APISERVER;
use crate::plan::manifests::Batch;
use crate::plan::network::LOOPBACK;
use crate::record::Phase;
use crate::runtime::State;
use crate::{Result, files, ports};

const POLL: Duration = Duration::from_millis(20);
/// Asking a container engine costs more than asking a component.
const LIFE_CHECK: Duration = Duration::from_millis(200);
/// How long the controller manager waits for a healthy apiserver.
const MANAGER_PATIENCE: Duration = Duration::from_secs(10);
/// The cluster's own batch of objects, among the milestones. No component's name has a space.
const MANIFESTS: &str = "the manifests";

pub(crate) struct Startup<'a> {
    pub(crate) components: Components<'a>,
    /// The control plane reports the API under the name [`APISERVER`], whoever runs it.
    pub(crate) milestones: Milestones,
    phase: Phase,
    client: OnceCell<Client>,
}

impl<'a> Startup<'a> {
    pub(crate) fn new(components: Components<'a>, phase: Phase, limit: Duration) -> Self {
        let mut names: Vec<String> = components.all().iter().map(|it| it.name.clone()).collect();
        if !names.iter().any(|name| name == APISERVER) {
            names.insert(0, APISERVER.to_owned());
        }
        names.extend(has_new_data(phase).then(|| MANIFESTS.to_owned()));
        Self {
            components,
            milestones: Milestones::new(names, limit),
            phase,
            client: OnceCell::new(),
        }
    }

    /// Starts `others` beside the `control_plane`, and returns once everything is ready.
    pub(crate) async fn run(
        &self,
        control_plane: impl Future<Output = Result<()>>,
        others: Vec<&Component>,
    ) -> Result<()> {
        try_join_all(self.components.all().iter().map(|it| self.prepare(it))).await?;
        let work =
            async { tokio::try_join!(control_plane, self.supervise(others), self.install()) };
        tokio::select! {
            Err(error) = work => Err(error),
            () = self.milestones.all_ready() => Ok(()),
            () = sleep(self.milestones.limit) => Err(self.milestones.too_slow()),
        }
    }

    /// Starts these, and watches over them. While there is one, it returns only if one fails.
    pub(crate) async fn supervise(&self, components: Vec<&Component>) -> Result<()> {
        let each = try_join_all(components.into_iter().map(|it| self.supervise_one(it)));
        each.await.map(drop)
    }

    /// Makes sure that a stopped component will be able to listen.
    async fn prepare(&self, component: &Component) -> Result<()> {
        let holds_ports = self.components.backends.of(component).holds_ports();
        if holds_ports || self.components.state(component).await? == State::Running {
            return Ok(());
        }
        for socket in self.components.policy(component).sockets {
            let path = self.components.layout.join(socket);
            if path
                .symlink_metadata()
                .is_ok_and(|file| file.file_type().is_socket())
            {
                files::remove(&path)?;
            }
        }
        let mut published = component.ports.iter().filter(|port| port.host_port != 0);
        published.try_for_each(|port| {
            ports::check_free(
                port.host_ip.unwrap_or(LOOPBACK),
                port.host_port,
                &component.name,
            )
        })
    }

    async fn installer<'b>(&'b self, part: &'b str) -> Result<Installer<'b>> {
        let milestones = &self.milestones;
        milestones
            .wait(&[APISERVER.to_owned()], Milestone::Answering)
            .await;
        Ok(Installer {
            client: self
                .client
                .get_or_try_init(|| self.components.client())
                .await?,
            milestones,
            part,
        })
    }

    async fn install(&self) -> Result<()> {
        if !has_new_data(self.phase) {
            return Ok(());
        }
        let installer = self.installer(MANIFESTS).await?;
        installer.system_namespaces().await?;
        let account = async {
            match self.components.first(Role::ControllerManager) {
                Some(_) => installer.default_account().await,
                None => Ok(()),
            }
        };
        let batch = Batch::Cluster.path(self.components.layout);
        tokio::try_join!(installer.batch(&batch), account)?;
        self.milestones.set(MANIFESTS, Some(Milestone::Ready), "");
        Ok(())
    }

    async fn install_for(&self, component: &Component, batch: Batch<'_>) -> Result<()> {
        let path = batch.path(self.components.layout);
        if !has_new_data(self.phase) || !path.exists() {
            return Ok(());
        }
        // Restored data may hold this component's webhook, which the cluster's own batch then waits for.
        if self.phase == Phase::Creating {
            self.milestones
                .wait(&[MANIFESTS.to_owned()], Milestone::Ready)
                .await;
        }
        self.installer(&component.name).await?.batch(&path).await
    }

    async fn supervise_one(&self, component: &Component) -> Result<()> {
        let Component { name, links, .. } = component;
        let (components, milestones) = (self.components, &self.milestones);
        let probe = Probe::new(components, component)?;
        milestones
            .wait(links, components.policy(component).start_when_links_are)
            .await;
        self.install_for(component, Batch::BeforeStartOf(name))
            .await?;
        if !milestones.have_reached(links, Milestone::Ready) {
            // On a slow machine it may give up on what it links to, so a head start does not count.
            self.run_until_stopped(component, &probe).await?;
            milestones.set(name, None, "");
            milestones.wait(links, Milestone::Ready).await;
        }
        self.run_until_stopped(component, &probe).await?;
        let logs = components.layout.command(&format!("logs {name}"));
        let report = components
            .stop_report(component, "stopped while starting")
            .await;
        Err(report.hint(format!("see all of it with: {logs}")))
    }

    async fn run_until_stopped(&self, component: &Component, probe: &Probe<'_>) -> Result<()> {
        self.components.start(component).await?;
        let stopped = async {
            while self.components.state(component).await? == State::Running {
                sleep(LIFE_CHECK).await;
            }
            Ok(())
        };
        tokio::select! {
            result = stopped => result,
            Err(error) = self.await_readiness(component, probe) => Err(error),
        }
    }

    async fn await_readiness(&self, component: &Component, probe: &Probe<'_>) -> Result<()> {
        let (name, policy) = (&component.name, self.components.policy(component));
        self.await_listening(component).await?;
        let began = Instant::now();
        self.await_health(name, probe).await;
        for service in &policy.services {
            // Some report that they are ready before their webhooks listen.
            if let Some(endpoint) = component.port(&service.port).and_then(host_endpoint) {
                let ask = || health::serves_tls(endpoint);
                self.milestones.poll(name, POLL * 2, ask).await?;
            }
        }
        if policy.role == Role::ControllerManager {
            self.await_controllers(component, probe, began).await?;
        }
        self.install_for(component, Batch::AfterStartOf(name))
            .await?;
        for api in &policy.readiness.apis {
            self.installer(name).await?.served(api).await?;
        }
        self.milestones.set(name, Some(Milestone::Ready), "");
        Ok(())
    }

    async fn await_listening(&self, component: &Component) -> Result<()> {
        let name = &component.name;
        let port = component
            .health
            .as_ref()
            .and_then(|health| component.port(&health.port));
        match port.and_then(host_endpoint) {
            Some(endpoint) => {
                let connect = || async move {
                    let connected = tokio::net::TcpStream::connect(endpoint).await;
                    connected
                        .map(drop)
                        .map_err(|_| format!("nothing listens on {endpoint}"))
                };
                self.milestones.poll(name, POLL / 2, connect).await?;
            }
            // Long enough to see it end over a bad argument.
            None => sleep(LIFE_CHECK * 3).await,
        }
        checkpoint(&format!("{name}-listening"), self.components.reporter).await;
        self.milestones
            .set(name, Some(Milestone::Listening), "it has not answered");
        Ok(())
    }

    async fn await_health(&self, name: &str, probe: &Probe<'_>) {
        let began = Instant::now();
        loop {
            match probe.ask().await {
                Err(silence) => self
                    .milestones
                    .set(name, Some(Milestone::Listening), silence),
                Ok(Status::NotReady(answer)) => {
                    self.milestones
                        .set(name, Some(Milestone::Answering), answer)
                }
                Ok(_) => break,
            }
            sleep(POLL.max(began.elapsed() / 100)).await;
        }
        self.milestones.set(
            name,
            Some(Milestone::Answering),
            "it is healthy, and waits for the rest",
        );
    }

    /// A healthy controller manager can still fail over a setting of the user's, or because it has waited
    /// too long. Only then is it worth waiting for its controllers.
    async fn await_controllers(
        &self,
        manager: &Component,
        probe: &Probe<'_>,
        began: Instant,
    ) -> Result<()> {
        self.milestones.wait(&manager.links, Milestone::Ready).await;
        let config = self.components.config;
        let may_fail = config
            .components_patches
            .iter()
            .any(|patch| patch.name == manager.name)
            || config.options.kube_feature_gates.is_some()
            || began.elapsed() > MANAGER_PATIENCE / 2;
        let check = || async {
            match !may_fail || probe.controllers_run().await {
                true => Ok(()),
                false => Err("its controllers have not started".to_owned()),
            }
        };
        self.milestones.poll(&manager.name, POLL * 2, check).await
    }
}

/// Then the manifests are applied.
fn has_new_data(phase: Phase) -> bool {
    matches!(phase, Phase::Creating | Phase::Restoring)
}
