//! Starting components side by side, and waiting until the cluster is ready.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::try_join_all;
use kwok_api::duration;
use kwok_api::kwokctl::Component;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::checkpoint::checkpoint;
use crate::error::ErrorKind;
use crate::health::{Status, host_endpoint, http_client};
use crate::names::{APISERVER, CONTROLLER_MANAGER, ETCD, PROGRAMS};
use crate::plan::ETCD_SOCKET;
use crate::plan::draft::LOOPBACK;
use crate::record::Phase;
use crate::runtime::{LogMode, State};
use crate::{Cluster, Error, Result, files, ports};

const POLL: Duration = Duration::from_millis(20);
/// Asking a container engine costs more than asking a component.
const LIFE_CHECK: Duration = Duration::from_millis(200);
/// How long the controller manager waits for a healthy apiserver.
const MANAGER_PATIENCE: Duration = Duration::from_secs(10);
const LOG_LINES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Waiting,
    /// Connections queue up until it serves, so a dependent that starts now meets no refusal to back off from.
    Listening,
    /// The apiserver serves administrators from here on, and idles for a second before it sets up RBAC.
    Answering,
    Ready,
}

/// How far each component has come, and what it last said.
struct Board<'a>(watch::Sender<BTreeMap<&'a str, (Stage, String)>>);

impl<'a> Board<'a> {
    fn set(&self, name: &'a str, stage: Stage, note: String) {
        self.0
            .send_modify(|board| drop(board.insert(name, (stage, note))));
    }

    fn have_reached(
        board: &BTreeMap<&str, (Stage, String)>,
        names: &[String],
        stage: Stage,
    ) -> bool {
        names.iter().all(|name| {
            board
                .get(name.as_str())
                .is_some_and(|(reached, _)| *reached >= stage)
        })
    }

    async fn wait(&self, names: &[String], stage: Stage) {
        // The sender is ours, so the channel cannot close.
        let _ = self
            .0
            .subscribe()
            .wait_for(|board| Self::have_reached(board, names, stage))
            .await;
    }
}

impl Cluster {
    pub(crate) async fn bring_up(&self, wait: Duration) -> Result<()> {
        let _step = self.progress.begin("Starting the control plane");
        try_join_all(
            self.components()
                .iter()
                .map(|component| self.clear_the_way(component)),
        )
        .await?;
        let board = Board(watch::Sender::new(BTreeMap::new()));
        let names: Vec<String> = self
            .components()
            .iter()
            .map(|component| component.name.clone())
            .collect();
        let ready = async {
            if matches!(self.record.phase, Phase::Creating | Phase::Restoring) {
                board.wait(&[APISERVER.to_owned()], Stage::Answering).await;
                self.install().await?;
            }
            board.wait(&names, Stage::Ready).await;
            self.wait_for_metrics_api().await
        };
        let supervised = self
            .components()
            .iter()
            .map(|component| self.supervise(component, &board));
        tokio::select! {
            Err(error) = try_join_all(supervised) => Err(error),
            result = ready => result,
            () = sleep(wait) => Err(self.too_slow(&board, wait)),
        }
    }

    /// Makes sure that a stopped component will be able to listen.
    async fn clear_the_way(&self, component: &Component) -> Result<()> {
        if self.backends.of(component).state(component).await? == State::Running {
            return Ok(());
        }
        if component.name == ETCD {
            // A killed etcd leaves its socket, and 3.4 will not replace it.
            files::remove(&self.layout.join(ETCD_SOCKET))?;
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

    /// Starts one component and watches over it. Returns only if it fails.
    async fn supervise<'a>(
        &'a self,
        component: &'a Component,
        board: &Board<'a>,
    ) -> Result<Infallible> {
        let runtime = self.backends.of(component);
        let http = http_client(&self.layout, component)?;
        if PROGRAMS.contains(&component.name.as_str()) {
            // The others would only take CPU from the apiserver until it answers.
            let gate = if component.name == APISERVER {
                Stage::Listening
            } else {
                Stage::Answering
            };
            board.wait(&component.links, gate).await;
            if !Board::have_reached(&board.0.borrow(), &component.links, Stage::Ready) {
                runtime.start(component).await?;
                // On a slow machine it may give up on what it links to, so a head start does not count.
                self.watch_until_stopped(component, &http, board).await?;
                board.set(&component.name, Stage::Waiting, String::new());
            }
        }
        board.wait(&component.links, Stage::Ready).await;
        runtime.start(component).await?;
        self.watch_until_stopped(component, &http, board).await?;
        let logs = self.layout.command(&format!("logs {}", component.name));
        let death = self.death(component, "stopped while starting").await;
        Err(death.hint(format!("see all of it with: {logs}")))
    }

    async fn watch_until_stopped<'a>(
        &self,
        component: &'a Component,
        http: &reqwest::Client,
        board: &Board<'a>,
    ) -> Result<()> {
        let stopped = async {
            while self.backends.of(component).state(component).await? == State::Running {
                sleep(LIFE_CHECK).await;
            }
            Ok(())
        };
        tokio::select! {
            result = stopped => result,
            Err(error) = self.await_readiness(component, http, board) => Err(error),
        }
    }

    async fn await_readiness<'a>(
        &self,
        component: &'a Component,
        http: &reqwest::Client,
        board: &Board<'a>,
    ) -> Result<()> {
        let health_port = component
            .health
            .as_ref()
            .and_then(|health| component.port(&health.port));
        match health_port.and_then(host_endpoint) {
            Some(endpoint) => {
                board.set(
                    &component.name,
                    Stage::Waiting,
                    format!("nothing listens on {endpoint}"),
                );
                while tokio::net::TcpStream::connect(endpoint).await.is_err() {
                    sleep(POLL / 2).await;
                }
            }
            // Long enough to see it end over a bad argument.
            None => sleep(LIFE_CHECK * 3).await,
        }
        checkpoint(&format!("{}-listening", component.name), &self.progress).await;
        board.set(
            &component.name,
            Stage::Listening,
            "it has not answered".to_owned(),
        );
        let began = Instant::now();
        loop {
            match self.ask(component, http).await {
                Err(silence) => board.set(&component.name, Stage::Listening, silence.to_string()),
                Ok(Status::NotReady(answer)) => {
                    board.set(&component.name, Stage::Answering, answer)
                }
                Ok(Status::Full) => self.reclaim_etcd_space().await?,
                Ok(_) => break,
            }
            sleep(POLL.max(began.elapsed() / 100)).await;
        }
        if component.name == CONTROLLER_MANAGER {
            board.set(
                &component.name,
                Stage::Answering,
                "its controllers have not started".to_owned(),
            );
            board.wait(&component.links, Stage::Ready).await;
            // It can still fail over a setting of the user's, or because it has waited too long.
            let is_patched = self
                .config
                .components_patches
                .iter()
                .any(|patch| patch.name == component.name);
            let may_fail = is_patched
                || self.options().kube_feature_gates.is_some()
                || began.elapsed() > MANAGER_PATIENCE / 2;
            while may_fail && !Self::controllers_run(component, http).await {
                sleep(POLL * 2).await;
            }
        }
        board.set(&component.name, Stage::Ready, String::new());
        Ok(())
    }

    pub(crate) async fn death(&self, component: &Component, how: &str) -> Error {
        let mut log = Vec::new();
        // The death is worth reporting even without its log.
        let _ = self
            .backends
            .of(component)
            .logs(component, LogMode::Current, &mut log)
            .await;
        let log = String::from_utf8_lossy(&log);
        let tail: String = excerpt(&log)
            .iter()
            .map(|line| format!("\n  | {line:.400}"))
            .collect();
        let message = format!("{} {how}. Its log ends:{tail}", component.name);
        Error::of(ErrorKind::ComponentStopped, message)
    }

    fn too_slow(&self, board: &Board, wait: Duration) -> Error {
        let mut message = format!("the cluster was not ready after {}", duration::format(wait));
        for component in self.components() {
            match board.0.borrow().get(component.name.as_str()) {
                Some((Stage::Ready, _)) => {}
                Some((_, note)) if !note.is_empty() => {
                    message.push_str(&format!("\n  {}: {note}", component.name))
                }
                _ => message.push_str(&format!("\n  {}: not started yet", component.name)),
            }
        }
        if !message.contains('\n') && self.serves_metrics_api() {
            message.push_str("\n  metrics-server: the apiserver has not reached the simulator");
        }
        Error::of(ErrorKind::TimedOut, message).hint("allow more time with --wait")
    }
}

/// The last lines of a log, and the one that says why if pages of usage or stack frames follow it.
fn excerpt(log: &str) -> Vec<&str> {
    let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(LOG_LINES));
    let is_cause = |line: &&str| {
        let is_fatal =
            line.starts_with('F') && line.chars().skip(1).take(4).all(|c| c.is_ascii_digit());
        is_fatal
            || [
                "Error:",
                "error",
                "panic:",
                "flag provided",
                "invalid value",
            ]
            .iter()
            .any(|start| line.starts_with(start))
    };
    match earlier
        .iter()
        .copied()
        .rfind(is_cause)
        .filter(|_| !last.iter().any(is_cause))
    {
        Some(cause) => [&[cause, "..."], &last[last.len() - 3..]].concat(),
        None => last.to_vec(),
    }
}
