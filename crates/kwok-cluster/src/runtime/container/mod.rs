//! Components as containers: Docker through its API, and other engines through their command lines.

mod call;
mod cli;
mod dialect;
mod docker;
mod docker_body;
mod docker_config;
mod engine;
mod images;
mod replies;
mod resources;
mod spec;
#[cfg(test)]
mod tests;

use std::time::Duration;

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use kwok_api::ErrorKind;
use kwok_api::kwokctl::Component;
use kwok_client::Backoff;
use tokio::io::AsyncWrite;
use tokio::sync::{Mutex, OnceCell};

use self::call::Call;
use self::dialect::{DIALECTS, DOCKER, Dialect};
use self::docker_config::{DockerConfig, Endpoint};
use self::engine::{Engine, Streams, Unusable};
use self::replies::{Container, Info, Status};
use self::spec::{REVISION, Restart, Spec};
use super::volumes::{self, Sharing};
use super::{Isolation, LogMode, Program, Runtime, State};
use crate::artifacts::{Artifacts, Need};
use crate::{Error, Layout, Result};

const PROBE_DEADLINE: Duration = Duration::from_secs(60);
const DESTROY_ATTEMPTS: u32 = 20;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(600));
/// Says how the engine sees this machine's files, where its own description misleads.
const SHARING_VARIABLE: &str = "KWOK_ENGINE_FILES";

pub(crate) struct Containers {
    layout: Layout,
    dialect: &'static Dialect,
    engine: Box<dyn Engine>,
    info: OnceCell<Info>,
    /// As [`SHARING_VARIABLE`] has it.
    sharing: Option<Sharing>,
    /// Docker lets two racing requests make two networks of one name.
    network_lock: Mutex<()>,
}

impl Containers {
    /// `None` if `name` is not a container runtime.
    pub(crate) fn open(name: &str, layout: &Layout) -> Result<Option<Self>> {
        let Some(dialect) = DIALECTS.iter().find(|dialect| dialect.name == name) else {
            return Ok(None);
        };
        let sharing = match docker_config::variable(SHARING_VARIABLE).as_deref() {
            None => None,
            Some("local") => Some(Sharing::Local),
            Some("shared") => Some(Sharing::Shared),
            Some("read-only") => Some(Sharing::ReadOnly),
            Some(other) => {
                return Err(Error::of(
                    ErrorKind::Input,
                    format!("{SHARING_VARIABLE} is {other:?}"),
                )
                .hint("set it to local, shared or read-only, or unset it"));
            }
        };
        let mut engine: Box<dyn Engine> = Box::new(cli::Cli(dialect));
        if name == DOCKER.name {
            let config = DockerConfig::from_env();
            let endpoint = config.endpoint(docker_config::variable);
            if !matches!(endpoint, Ok(Endpoint::Other)) {
                engine = Box::new(docker::Docker::new(config, endpoint));
            }
        }
        let (info, network_lock) = Default::default();
        Ok(Some(Self {
            layout: layout.clone(),
            dialect,
            engine,
            info,
            sharing,
            network_lock,
        }))
    }

    /// Every operation asks this first, so that an unusable engine is always reported in the same words.
    async fn info(&self) -> Result<&Info> {
        let ask = || async {
            let late = |_| Unusable::Stopped.error(self.dialect.executable, "it does not answer");
            let info = tokio::time::timeout(PROBE_DEADLINE, self.engine.info()).await;
            let kernel = rustix::system::uname();
            Ok(Info::parse(
                &info.map_err(late)??,
                &kernel.release().to_string_lossy(),
            ))
        };
        self.info.get_or_try_init(ask).await
    }

    async fn copy_log(
        &self,
        component: &Component,
        (mode, streams): (LogMode, Streams),
        out: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        if self.container(&component.name).await?.is_none() {
            let start = self.layout.command("start cluster");
            return Err(Error::of(
                ErrorKind::NotFound,
                format!("{} has no container", component.name),
            )
            .hint(format!("make one with: {start}")));
        }
        let name = self.layout.container(&component.name);
        self.engine.logs(&name, mode, streams, out).await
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
        let info = self.info.get();
        let reported = info.map_or(Sharing::Local, |info| info.sharing);
        Isolation::Containers {
            sharing: self.sharing.unwrap_or(reported.max(self.dialect.sharing)),
            memory: info.and_then(|info| info.memory),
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
            return Err(Error::of(
                ErrorKind::Unsupported,
                format!("{engine} is set to run Windows containers"),
            )
            .hint("switch it to Linux containers"));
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
        // What the engine says shapes the plan, though a dry run can do without.
        let _ = self.info().await;
        let previews = needs
            .iter()
            .map(|need| images::preview(self.dialect.executable, need, artifacts));
        Ok(try_join_all(previews).await?.into_iter().unzip())
    }

    async fn start(&self, component: &Component) -> Result<()> {
        let spec = Spec::new(&self.layout, component, self.dialect, self.info().await?);
        let existing = self.named_like(&component.name).await?;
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
            self.prepare(component, &spec).await?;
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
            self.engine.run(&spec, Restart::UnlessStopped).await
        };
        started
            .await
            .map_err(|error| error.during(format_args!("cannot start {}", component.name)))
    }

    async fn stop(&self, component: &Component, grace: Duration) -> Result<()> {
        match self.container(&component.name).await? {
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
            .container(&component.name)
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
        self.copy_log(component, (mode, Streams::Both), out).await
    }

    async fn stdout(
        &self,
        component: &Component,
        mode: LogMode,
        out: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        self.copy_log(component, (mode, Streams::Stdout), out).await
    }

    async fn discard(&self, component: &str) -> Result<()> {
        match self.container(component).await? {
            Some(_) => self.engine.remove(&self.layout.container(component)).await,
            None => Ok(()),
        }
    }

    async fn run_once(&self, component: &Component) -> Result<Result<(), Vec<u8>>> {
        let spec = Spec::new(&self.layout, component, self.dialect, self.info().await?);
        self.prepare(component, &spec).await?;
        self.engine.run(&spec, Restart::Never).await?;
        let mut looks = 0;
        let exit_code = loop {
            match self.container(&component.name).await? {
                Some(container) if container.status == Status::Running => looks += 1,
                ended => break ended.and_then(|container| container.exit_code),
            }
            tokio::time::sleep(BACKOFF.pause(looks)).await;
        };
        let mut outcome = Ok(());
        if exit_code != Some(0) {
            let mut output = Vec::new();
            self.logs(component, LogMode::Current, &mut output).await?;
            outcome = Err(output);
        }
        self.engine.remove(&spec.name).await.map(|()| outcome)
    }

    async fn prune_volumes(&self, components: &[Component]) -> Result<()> {
        let mounts = components.iter().flat_map(|component| &component.volumes);
        let mut unused = self.volumes().await?;
        for kept in mounts.filter(|volume| volumes::is_in_engine(volume)) {
            unused.retain(|name| *name != kept.name);
        }
        let removals = unused.iter().map(|name| self.engine.remove_volume(name));
        join_all(removals).await.into_iter().collect()
    }

    async fn destroy(&self) -> Result<()> {
        self.info().await?;
        // The engine may still be carrying out requests of a command that was interrupted.
        let mut failure = Error::new("containers keep appearing");
        for attempt in 1..=DESTROY_ATTEMPTS {
            match self.sweep().await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) => {
                    failure = error;
                    tokio::time::sleep(BACKOFF.pause(attempt)).await;
                }
            }
        }
        Err(failure)
    }

    fn describe_start(&self, components: &[Component]) -> String {
        let labels = spec::cluster_labels(&self.layout, self.dialect);
        let run = |spec: &Spec| {
            let volumes = spec.volumes().map(|name| Call::CreateVolume(name, &labels));
            let calls = volumes.chain([Call::Run(spec, Restart::UnlessStopped)]);
            calls.map(|call| self.dialect.describe(&call)).collect()
        };
        self.dialect
            .describe(&Call::CreateNetwork(&self.layout.project(), &labels))
            + &self.describe_each(components, run)
    }

    fn describe_stop(&self, components: &[Component]) -> String {
        let stop = |spec: &Spec| format!("{} stop {}\n", self.dialect.executable, spec.name);
        self.describe_each(components, stop)
    }

    fn describe_destroy(&self, components: &[Component]) -> String {
        let remove = |spec: &Spec| {
            let calls = [Call::Remove(&spec.name)].into_iter();
            let calls = calls.chain(spec.volumes().map(Call::RemoveVolume));
            calls.map(|call| self.dialect.describe(&call)).collect()
        };
        self.describe_each(components, remove)
            + &self
                .dialect
                .describe(&Call::RemoveNetwork(&self.layout.project()))
    }
}
