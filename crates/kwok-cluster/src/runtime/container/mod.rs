//! Components as containers: Docker through its API, and other engines through their command lines.

mod cli;
mod dialect;
mod docker;
mod docker_config;
mod engine;
mod images;
mod spec;
#[cfg(test)]
mod tests;

use std::time::Duration;

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use kwok_api::kwokctl::Component;
use tokio::io::AsyncWrite;
use tokio::sync::{Mutex, OnceCell};

use self::dialect::{Call, DIALECTS, DOCKER, Dialect};
use self::docker_config::{DockerConfig, Endpoint};
use self::engine::{Container, Engine, Info, Labels, Status, Unusable};
use self::spec::{OWNER, REVISION, Spec};
use super::{Isolation, LogMode, Program, Runtime, State};
use crate::artifacts::{Artifacts, Need};
use crate::{Error, Layout, Result};

const PROBE_DEADLINE: Duration = Duration::from_secs(60);
const DESTROY_ATTEMPTS: u32 = 20;

pub(crate) struct Containers {
    layout: Layout,
    dialect: &'static Dialect,
    engine: Box<dyn Engine>,
    info: OnceCell<Info>,
    /// Docker lets two racing requests make two networks of one name.
    network_lock: Mutex<()>,
}

impl Containers {
    /// `None` if `name` is not a container runtime.
    pub(crate) fn open(name: &str, layout: &Layout) -> Option<Self> {
        let dialect = DIALECTS.iter().find(|dialect| dialect.name == name)?;
        let mut engine: Box<dyn Engine> = Box::new(cli::Cli(dialect));
        if name == DOCKER.name {
            let config = DockerConfig::from_env();
            let endpoint = config.endpoint(docker_config::variable);
            if !matches!(endpoint, Ok(Endpoint::Other)) {
                engine = Box::new(docker::Docker::new(config, endpoint));
            }
        }
        let (info, network_lock) = Default::default();
        Some(Self {
            layout: layout.clone(),
            dialect,
            engine,
            info,
            network_lock,
        })
    }

    /// Every operation asks this first, so that an unusable engine is always reported in the same words.
    async fn info(&self) -> Result<&Info> {
        let ask = || async {
            let late = |_| Unusable::Stopped.error(self.dialect.executable, "it does not answer");
            Ok(Info::parse(
                &tokio::time::timeout(PROBE_DEADLINE, self.engine.info())
                    .await
                    .map_err(late)??,
            ))
        };
        self.info.get_or_try_init(ask).await
    }

    fn owns(&self, labels: &Labels) -> bool {
        labels.get(OWNER) == Some(&spec::owner(&self.layout))
    }

    /// The container that has the component's name, whoever made it.
    async fn namesake(&self, component: &Component) -> Result<Option<Container>> {
        self.info().await?;
        let container = self
            .engine
            .inspect(&self.layout.container(&component.name))
            .await?;
        Ok(container.map(|container| Container::parse(&container, jiff::Timestamp::now())))
    }

    async fn container(&self, component: &Component) -> Result<Option<Container>> {
        Ok(self
            .namesake(component)
            .await?
            .filter(|container| self.owns(&container.labels)))
    }

    async fn ensure_network(&self) -> Result<()> {
        let _lock = self.network_lock.lock().await;
        let name = self.layout.project();
        match self.engine.network_labels(&name).await? {
            None => {
                self.engine
                    .create_network(&name, &spec::cluster_labels(&self.layout, self.dialect))
                    .await
            }
            Some(labels) if labels.contains_key(OWNER) && !self.owns(&labels) => {
                Err(self.name_is_taken("network", &name))
            }
            // One that the user made beforehand is used, and left.
            Some(_) => Ok(()),
        }
    }

    fn name_is_taken(&self, kind: &str, name: &str) -> Error {
        Error::new(format!(
            "the {kind} {name} exists and does not belong to the cluster in {}",
            self.layout.dir().display()
        ))
        .hint(format!(
            "choose another --name, or remove it with `{} {kind} rm {name}`",
            self.dialect.executable
        ))
    }

    /// Returns whether there was nothing to remove.
    async fn sweep(&self) -> Result<bool> {
        let containers = self
            .engine
            .list(&format!("{OWNER}={}", spec::owner(&self.layout)))
            .await?;
        join_all(containers.iter().map(|id| self.engine.remove(id)))
            .await
            .into_iter()
            .collect::<Result<()>>()?;
        let network = self.layout.project();
        let has_network = self
            .engine
            .network_labels(&network)
            .await?
            .is_some_and(|labels| self.owns(&labels));
        if has_network {
            self.engine.remove_network(&network).await?;
        }
        Ok(containers.is_empty() && !has_network)
    }

    fn describe_each(
        &self,
        components: &[Component],
        describe: impl Fn(&Spec) -> String,
    ) -> String {
        let info = self.info.get().cloned().unwrap_or_default();
        components
            .iter()
            .map(|component| describe(&Spec::new(&self.layout, component, self.dialect, &info)))
            .collect()
    }
}

#[async_trait]
impl Runtime for Containers {
    fn isolation(&self) -> Isolation {
        Isolation::Containers {
            host_name: self.dialect.host_name.to_owned(),
            runs_own_executable: cfg!(target_os = "linux"),
        }
    }

    async fn probe(&self) -> Result<String> {
        let Info {
            version,
            rootless,
            selinux,
            runs_linux,
            ..
        } = self.info().await?;
        let engine = self.dialect.executable;
        if !runs_linux {
            return Err(
                Error::new(format!("{engine} is set to run Windows containers"))
                    .hint("switch it to Linux containers"),
            );
        }
        Ok(format!(
            "{engine} {version}, rootless: {rootless}, SELinux: {selinux}"
        ))
    }

    async fn provide(&self, needs: &[Need], artifacts: &Artifacts) -> Result<Vec<Program>> {
        self.info().await?;
        try_join_all(
            needs
                .iter()
                .map(|need| images::provide(&*self.engine, need, artifacts)),
        )
        .await
    }

    async fn preview(
        &self,
        needs: &[Need],
        artifacts: &Artifacts,
    ) -> Result<(Vec<Program>, String)> {
        let previews = needs
            .iter()
            .map(|need| images::preview(self.dialect.executable, need, artifacts));
        Ok(try_join_all(previews).await?.into_iter().unzip())
    }

    async fn start(&self, component: &Component) -> Result<()> {
        let spec = Spec::new(&self.layout, component, self.dialect, self.info().await?);
        let existing = self.namesake(component).await?;
        let is_current =
            |container: &Container| container.labels.get(REVISION) == spec.labels.get(REVISION);
        match &existing {
            Some(container) if !self.owns(&container.labels) => {
                return Err(self.name_is_taken("container", &spec.name));
            }
            Some(container) if container.status == Status::Running && is_current(container) => {
                return Ok(());
            }
            _ => {}
        }
        let started = async {
            self.ensure_network().await?;
            if let Some(container) = existing {
                // A container that will not start, as after `network prune`, is made anew. Our data is in volumes.
                if is_current(&container)
                    && container.status == Status::Stopped
                    && self.engine.start(&spec.name).await.is_ok()
                {
                    return Ok(());
                }
                self.engine.remove(&spec.name).await?;
            }
            self.engine.run(&spec).await
        };
        started
            .await
            .map_err(|error| error.during(format_args!("cannot start {}", component.name)))
    }

    async fn stop(&self, component: &Component, grace: Duration) -> Result<()> {
        match self.container(component).await? {
            Some(_) => {
                self.engine
                    .stop(&self.layout.container(&component.name), grace)
                    .await
            }
            None => Ok(()),
        }
    }

    async fn state(&self, component: &Component) -> Result<State> {
        let is_running = self
            .container(component)
            .await?
            .is_some_and(|container| container.status == Status::Running);
        Ok(if is_running {
            State::Running
        } else {
            State::Stopped
        })
    }

    async fn logs(
        &self,
        component: &Component,
        mode: LogMode,
        out: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        match self.container(component).await? {
            Some(_) => {
                self.engine
                    .logs(&self.layout.container(&component.name), mode, out)
                    .await
            }
            None => Err(Error::new(format!("{} has no container", component.name))
                .hint("run `kwokctl start cluster`")),
        }
    }

    async fn destroy(&self) -> Result<()> {
        self.info().await?;
        // The engine may still be carrying out requests of a command that was interrupted.
        let mut failure = Error::new("containers keep appearing");
        for _ in 0..DESTROY_ATTEMPTS {
            match self.sweep().await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) => {
                    failure = error;
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            }
        }
        Err(failure)
    }

    fn describe_start(&self, components: &[Component]) -> String {
        let labels = spec::cluster_labels(&self.layout, self.dialect);
        let run = |spec: &Spec| self.dialect.describe(&Call::Run(spec));
        self.dialect
            .describe(&Call::CreateNetwork(&self.layout.project(), &labels))
            + &self.describe_each(components, run)
    }

    fn describe_stop(&self, components: &[Component]) -> String {
        let stop = |spec: &Spec| format!("{} stop {}\n", self.dialect.executable, spec.name);
        self.describe_each(components, stop)
    }

    fn describe_destroy(&self, components: &[Component]) -> String {
        let remove = |spec: &Spec| self.dialect.describe(&Call::Remove(&spec.name));
        self.describe_each(components, remove)
            + &self
                .dialect
                .describe(&Call::RemoveNetwork(&self.layout.project()))
    }
}
