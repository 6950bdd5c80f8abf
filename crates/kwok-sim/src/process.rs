//! The simulator as a program: its flags, its log and its signals.

use std::time::Duration;

use anyhow::{Result, bail};
use kwok_api::flags::given;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::args::Args;
use crate::credentials::Credentials;
use crate::logging;
use crate::simulator::simulate;

/// Inside the 30 seconds that Kubernetes gives a pod.
const DRAIN_TIME: Duration = Duration::from_secs(20);

/// Runs the simulator until SIGINT or SIGTERM, then lets started stages finish. A second signal ends it at once.
pub async fn run(args: Args) -> Result<()> {
    logging::start(given(&args.v).unwrap_or_default());
    let configuration = args.load()?;
    let credentials = Credentials::find(args.kubeconfig.as_deref(), given(&args.master));
    kwok_client::work_in_bursts();
    let stop = CancellationToken::new();
    tokio::select! {
        result = simulate(configuration, move || credentials.clone().connect(), stop.clone()) => Ok(result?),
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
