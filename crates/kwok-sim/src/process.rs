//! The simulator as a process: its threads, its wait for the apiserver, and its signals.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use kwok_client::{Client, Request, Resource};
use kwok_server::Server;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::args::{Args, given};
use crate::clock::Clock;
use crate::startup::Startup;
use crate::{logging, simulation};

/// Upstream KWOK's five tries add up to this.
const APISERVER_PATIENCE: Duration = Duration::from_secs(31);
/// Inside the 30 seconds that Kubernetes gives a pod.
const DRAIN_TIME: Duration = Duration::from_secs(20);
/// Templates and expressions recurse up to their depth limits.
const STAGE_THREAD_STACK: usize = 16 << 20;

/// Runs the simulator until SIGINT or SIGTERM, then lets started stages finish. A second signal ends it at once.
pub async fn run(args: Args) -> Result<()> {
    logging::start(given(&args.v).unwrap_or_default());
    let startup = Startup::new(&args)?;
    kwok_client::work_in_bursts();
    let stop = CancellationToken::new();
    tokio::select! {
        result = simulate(startup, stop.clone()) => result,
        error = obey_signals(&stop) => error,
    }
}

async fn obey_signals(stop: &CancellationToken) -> Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let mut next =
        async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    next().await;
    tracing::info!("Stopping once the stages under way have finished");
    stop.cancel();
    match tokio::time::timeout(DRAIN_TIME, next()).await {
        Ok(()) => bail!("stopped by a second signal"),
        Err(_) => {
            bail!("some stages were still unfinished {DRAIN_TIME:?} after the signal to stop")
        }
    }
}

async fn simulate(startup: Startup, stop: CancellationToken) -> Result<()> {
    let Startup {
        settings,
        stages: fixed,
        stage_objects,
        server,
        credentials,
    } = startup;
    let patience = (!settings.under_kwokctl).then_some(APISERVER_PATIENCE);
    let client = credentials.connect().await?;
    let (handle, stages, keep_leases) = simulation::assemble(
        settings,
        client.clone(),
        Clock::System,
        StdRng::from_os_rng(),
        stop.clone(),
    );
    let server = match server {
        Some(options) => listen(options, credentials.connect().await?, Arc::new(handle)).await?,
        None => None,
    };
    let serve = async {
        match server {
            Some(server) => tokio::spawn(server.serve(stop.clone()))
                .await
                .context("the server failed"),
            None => Ok(()),
        }
    };
    let play = async {
        stop.run_until_cancelled(await_apiserver(&client, patience))
            .await
            .transpose()?;
        // One thread of their own: handing work between threads would cost more than the work,
        // and leases and probes stay on time however busy the stages are.
        let (sender, ended) = oneshot::channel();
        let stop = stop.clone();
        std::thread::Builder::new()
            .name("stages".into())
            .stack_size(STAGE_THREAD_STACK)
            .spawn(move || {
                let play = async {
                    Ok(stages
                        .play(credentials.connect().await?, fixed, stage_objects, stop)
                        .await?)
                };
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build();
                let _ = sender.send(
                    runtime
                        .map_err(Into::into)
                        .and_then(|runtime| runtime.block_on(play)),
                );
            })?;
        ended
            .await
            .unwrap_or_else(|_| Err(anyhow!("the stages' thread failed")))
    };
    let leases = async {
        tokio::spawn(keep_leases)
            .await
            .context("the lease keeper failed")
    };
    tokio::try_join!(serve, play, leases).map(drop)
}

async fn listen(
    options: kwok_server::Options,
    client: Client,
    handle: Arc<simulation::Handle>,
) -> Result<Option<Server>> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let on_host_network = variable("POD_IP").is_some() && variable("POD_IP") == variable("HOST_IP");
    match Server::bind(options, client, handle).await {
        Ok(server) => {
            tracing::info!(address = %server.local_addr()?, "Serving");
            Ok(Some(server))
        }
        // There, several instances on one machine share a port, and the first one's server will do.
        Err(error @ kwok_server::Error::Listen { .. }) if on_host_network => {
            tracing::warn!("{error}; going on without a server");
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

async fn await_apiserver(client: &Client, patience: Option<Duration>) -> Result<()> {
    let began = Instant::now();
    let mut next_report = Duration::from_secs(if patience.is_some() { 0 } else { 10 });
    loop {
        let probe = Request::list(&Resource::nodes(), "")
            .query("limit", 1)
            .timeout(Duration::from_secs(10));
        let Err(error) = client.send_raw(probe).await else {
            return Ok(());
        };
        let waited = began.elapsed();
        if patience.is_some_and(|patience| waited >= patience) {
            bail!(
                "cannot list nodes: {error}; check --kubeconfig, and the RBAC in `kwokctl get manifests`"
            );
        }
        if waited >= next_report {
            tracing::warn!(%error, "Cannot list nodes; trying again");
            next_report = waited + Duration::from_secs(10);
        }
        tokio::time::sleep((waited / 50).clamp(Duration::from_millis(25), Duration::from_secs(1)))
            .await;
    }
}

/// What `--version` prints after the program's name, with platforms named as Go names them.
pub fn version() -> String {
    let os = std::env::consts::OS.replace("macos", "darwin");
    let arch = std::env::consts::ARCH
        .replace("x86_64", "amd64")
        .replace("aarch64", "arm64");
    format!(
        "version v{} kwok-rs ({os}/{arch})",
        env!("CARGO_PKG_VERSION")
    )
}
