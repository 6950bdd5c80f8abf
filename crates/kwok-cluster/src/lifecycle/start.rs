//! Starting components side by side, and waiting until the cluster is ready.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::try_join_all;
use kwok_api::duration;
use kwok_api::kwokctl::Component;
use kwok_client::{Client, PatchType, Request, Resource};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::checkpoint::checkpoint;
use crate::error::Context;
use crate::health::{Status, host_endpoint, http_client};
use crate::names::{APISERVER, CONTROLLER_MANAGER, PROGRAMS};
use crate::plan::MANIFESTS;
use crate::plan::draft::LOOPBACK;
use crate::record::Phase;
use crate::runtime::{LogMode, State};
use crate::{Cluster, Error, Result, ports};

const POLL: Duration = Duration::from_millis(20);
/// Asking a container engine costs more than asking a component.
const LIFE_CHECK: Duration = Duration::from_millis(200);
const LOG_LINES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Waiting,
    /// Connections queue up until it serves, so a dependent that starts now meets no refusal to back off from.
    Listening,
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
                .map(|component| self.check_ports(component)),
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
                board.wait(&[APISERVER.to_owned()], Stage::Ready).await;
                self.install().await?;
            }
            board.wait(&names, Stage::Ready).await;
            Ok(())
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

    async fn check_ports(&self, component: &Component) -> Result<()> {
        if self.backends.of(component).state(component).await? == State::Running {
            return Ok(());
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
            board.wait(&component.links, Stage::Listening).await;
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
        Err(self.death(component).await)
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
        checkpoint(&format!("{}-listening", component.name), &*self.progress).await;
        board.set(
            &component.name,
            Stage::Listening,
            "it has not answered".to_owned(),
        );
        let began = Instant::now();
        loop {
            match self.ask(component, http).await {
                Status::NotReady(answer) => board.set(&component.name, Stage::Listening, answer),
                Status::Full => self.reclaim_etcd_space().await?,
                _ => break,
            }
            sleep(POLL.max(began.elapsed() / 100)).await;
        }
        board.set(&component.name, Stage::Ready, String::new());
        Ok(())
    }

    async fn death(&self, component: &Component) -> Error {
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
        Error::new(format!(
            "{} stopped while starting. Its log ends:{tail}",
            component.name
        ))
        .hint(format!(
            "see all of it with: {}",
            self.layout.command(&format!("logs {}", component.name))
        ))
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
        Error::new(message).hint("allow more time with --wait")
    }

    /// Creates the cluster's own objects.
    async fn install(&self) -> Result<()> {
        let client = self.client().await?;
        let path = self.layout.join(MANIFESTS);
        let manifests: Vec<Value> = serde_json::from_slice(&fs_err::read(&path)?)
            .context(format_args!("{} is damaged", path.display()))?;
        let (crds, others): (Vec<_>, Vec<_>) = manifests
            .iter()
            .partition(|object| object["kind"] == Resource::crds().kind);
        let objects = async {
            try_join_all(crds.into_iter().map(|crd| install_crd(&client, crd))).await?;
            for object in others {
                install_object(&client, object).await?;
            }
            Ok(())
        };
        tokio::try_join!(objects, self.admit_pods(&client)).map(drop)
    }

    /// Pods need the default ServiceAccount. The controller manager would create it, only later.
    async fn admit_pods(&self, client: &Client) -> Result<()> {
        if self.component(CONTROLLER_MANAGER).is_err() {
            return Ok(());
        }
        let accounts = Resource::namespaced("v1", "ServiceAccount", "serviceaccounts");
        let request = Request::create(
            &accounts,
            "default",
            &json!({"metadata": {"name": "default"}}),
        );
        loop {
            match client.send_retrying(request.clone()).await {
                // The apiserver creates the namespace in the background.
                Err(error) if error.is_not_found() => sleep(POLL).await,
                Err(error) if !error.is_already_exists() => {
                    return Err(error).context("cannot create the default ServiceAccount");
                }
                _ => return Ok(()),
            }
        }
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

async fn apply(client: &Client, resource: &Resource, object: &Value) -> Result<()> {
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let namespace = object["metadata"]["namespace"]
        .as_str()
        .unwrap_or("default");
    let request = Request::patch(resource, namespace, name, PatchType::Apply, object);
    let applied = client
        .send_retrying(request.field_manager("kwokctl").query("force", true))
        .await;
    applied
        .map(drop)
        .context(format_args!("cannot install the {} {name}", resource.kind))
}

async fn install_crd(client: &Client, crd: &Value) -> Result<()> {
    apply(client, &Resource::crds(), crd).await?;
    let request = Request::get(
        &Resource::crds(),
        "",
        crd["metadata"]["name"].as_str().unwrap_or_default(),
    );
    let is_established =
        |condition: &Value| condition["type"] == "Established" && condition["status"] == "True";
    loop {
        let current = client.send(request.clone()).await.unwrap_or_default();
        if current["status"]["conditions"]
            .as_array()
            .is_some_and(|conditions| conditions.iter().any(is_established))
        {
            return Ok(());
        }
        sleep(POLL).await;
    }
}

async fn install_object(client: &Client, object: &Value) -> Result<()> {
    let [version, kind] =
        ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
    // Discovery lags a little behind a new CRD.
    for _ in 0..50 {
        if let Ok(Some(resource)) = client.resolve(version, kind).await {
            return apply(client, &resource, object).await;
        }
        sleep(POLL * 10).await;
    }
    Err(Error::new(format!(
        "cannot install a {kind}: the cluster serves no such kind in {version}"
    )))
}
