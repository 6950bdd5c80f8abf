//! Components as static pods on a kind node.

mod creation;
mod node;

use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use kwok_api::kwokctl::Component;
use kwok_api::shell;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Mutex;

pub(crate) use self::creation::{CONFIG_FILE, Creation, kind_program, log_file, node_image};
pub(crate) use self::node::{DIRECTORY, MANIFESTS, Node, parked_manifest};
use super::volumes::Sharing;
use super::{Isolation, LogMode, Program, Runtime, State};
use crate::artifacts::{Artifacts, Need};
use crate::error::ErrorKind;
use crate::{Error, Result};

pub(crate) struct StaticPods {
    node: Node,
    /// The same engine without kind, which pulls and builds the images.
    engine: Box<dyn Runtime>,
    booting: Mutex<()>,
}

impl StaticPods {
    pub(crate) fn open(node: Node) -> Result<Self> {
        Ok(Self {
            engine: super::open(node.engine.plain, &node.layout)?,
            node,
            booting: Mutex::default(),
        })
    }

    fn describe_renames(&self, components: &[Component], names: fn(&str) -> [String; 2]) -> String {
        let (engine, node) = (self.node.engine.executable, self.node.name());
        let rename = |component: &Component| {
            let [from, to] =
                names(&component.name).map(|file| shell::path(format!("{MANIFESTS}/{file}")));
            format!("{engine} exec {node} mv {from} {to}\n")
        };
        components.iter().map(rename).collect()
    }
}

#[async_trait]
impl Runtime for StaticPods {
    fn isolation(&self) -> Isolation {
        let mut isolation = self.engine.isolation();
        // Data is kept on the node, whatever the engine.
        if let Isolation::Containers { sharing, .. } = &mut isolation {
            *sharing = Sharing::Local;
        }
        isolation
    }

    fn holds_ports(&self) -> bool {
        true
    }

    async fn probe(&self) -> Result<String> {
        self.engine.probe().await
    }

    async fn provide(&self, needs: &[Need], artifacts: &Artifacts) -> Result<Vec<Program>> {
        self.engine.provide(needs, artifacts).await
    }

    async fn preview(
        &self,
        needs: &[Need],
        artifacts: &Artifacts,
    ) -> Result<(Vec<Program>, String)> {
        self.engine.preview(needs, artifacts).await
    }

    async fn start(&self, component: &Component) -> Result<()> {
        let booting = self.booting.lock().await;
        self.node.boot().await?;
        drop(booting);
        self.node.start_pod(&component.name).await
    }

    /// The grace is the one in the pod's manifest.
    async fn stop(&self, component: &Component, _grace: Duration) -> Result<()> {
        match self.node.is_running().await? {
            true => self.node.stop_pod(&component.name).await,
            false => Ok(()),
        }
    }

    async fn state(&self, component: &Component) -> Result<State> {
        match self.node.pod_runs(&component.name).await {
            Ok(true) => Ok(State::Running),
            Ok(false) => Ok(State::Stopped),
            Err(error) if self.node.is_running().await? => Err(error),
            Err(_) => Ok(State::Stopped),
        }
    }

    async fn logs(
        &self,
        component: &Component,
        mode: LogMode,
        out: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        let (node, name) = (self.node.name(), &component.name);
        let containers = match self.node.is_running().await? {
            true => self.node.containers(name, "--all").await?,
            false => Vec::new(),
        };
        let Some(newest) = containers.first() else {
            let message = format!(
                "{name} is stopped, and a kind node shows only the logs of its present pods"
            );
            let start = self.node.layout.command("start cluster");
            return Err(
                Error::of(ErrorKind::NotFound, message).hint(format!("start it with: {start}"))
            );
        };
        let mut args = vec![
            "exec",
            &node,
            "sh",
            "-c",
            r#"exec crictl logs "$@" 2>&1"#,
            "sh",
        ];
        args.extend((mode == LogMode::Follow).then_some("--follow"));
        args.push(newest);
        let mut child = self
            .node
            .command(&args)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        if let Some(mut log) = child.stdout.take() {
            let mut buffer = vec![0; 1 << 16];
            while let count @ 1.. = log.read(&mut buffer).await? {
                out.write_all(&buffer[..count]).await?;
                out.flush().await?;
            }
        }
        match child.wait().await? {
            status if status.success() => Ok(()),
            status => Err(Error::new(format!(
                "cannot read the log of {name}: {status}"
            ))),
        }
    }

    async fn destroy(&self) -> Result<()> {
        self.node.remove().await
    }

    fn describe_start(&self, components: &[Component]) -> String {
        format!(
            "{} start {}\n",
            self.node.engine.executable,
            self.node.name()
        ) + &self.describe_renames(components, |name| {
            [parked_manifest(name), format!("{name}.yaml")]
        })
    }

    fn describe_stop(&self, _: &[Component]) -> String {
        format!(
            "{} stop {}\n",
            self.node.engine.executable,
            self.node.name()
        )
    }

    fn describe_destroy(&self, _: &[Component]) -> String {
        format!(
            "{} rm --force --volumes {}\n",
            self.node.engine.executable,
            self.node.name()
        )
    }
}
