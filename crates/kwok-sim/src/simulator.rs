//! Runs the simulator from a configuration and a client: its threads, and its wait for the apiserver.

use std::sync::Arc;
use std::time::Duration;

use kwok_api::{Context as _, Diagnostic, Error};
use kwok_client::spans::Tracer;
use kwok_client::{Client, Request, Resource};
use kwok_server::Server;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::clock::Clock;
use crate::configuration::Configuration;
use crate::simulation;

/// As upstream KWOK names itself in traces.
const SERVICE_NAME: &str = "kwok-controller";

/// Plays the cluster until `stop`, then lets started stages finish. Each thread calls `connect`, so
/// that it can have connections of its own.
pub async fn simulate<F>(
    configuration: Configuration,
    connect: impl Fn() -> F + Clone + Send + 'static,
    stop: CancellationToken,
) -> Result<(), Error>
where
    F: Future<Output = Result<Client, Error>>,
{
    let settings = &configuration.tracing;
    let Some(collector) = &settings.collector else {
        return Box::pin(run(configuration, connect, stop)).await;
    };
    let (tracer, exporter) = Tracer::new(collector, SERVICE_NAME, settings.rate_per_million);
    let connect = move || {
        let (connecting, tracer) = (connect(), tracer.clone());
        async move { Ok(connecting.await?.traced(tracer)) }
    };
    let work = Box::pin(run(configuration, connect, stop));
    exporter
        .beside(work, |message| tracing::warn!("{message}"))
        .await
}

async fn run<F>(
    configuration: Configuration,
    connect: impl Fn() -> F + Clone + Send + 'static,
    stop: CancellationToken,
) -> Result<(), Error>
where
    F: Future<Output = Result<Client, Error>>,
{
    configuration.documents.warnings.iter().for_each(warn);
    configuration.check_live_kinds()?;
    let fixed = configuration.stages()?;
    configuration.lint(&fixed).iter().for_each(warn);
    let Configuration {
        settings,
        watch_stage_objects,
        server,
        apiserver_wait,
        ..
    } = configuration;
    let client = connect().await?;
    let (handle, stages, keep_leases) = simulation::assemble(
        settings,
        client.clone(),
        Clock::System,
        StdRng::from_os_rng(),
        stop.clone(),
    );
    let server = match server {
        Some(options) => listen(options, connect().await?, Arc::new(handle)).await?,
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
        stop.run_until_cancelled(await_apiserver(&client, apiserver_wait))
            .await
            .transpose()?;
        // One thread of their own: handing work between threads would cost more than the work,
        // and leases and probes stay on time however busy the stages are.
        let (sender, ended) = oneshot::channel();
        let stop = stop.clone();
        std::thread::Builder::new()
            .name("stages".into())
            .stack_size(crate::controller::STACK_SIZE)
            .spawn(move || {
                let play = async {
                    stages
                        .play(connect().await?, fixed, watch_stage_objects, stop)
                        .await
                        .context("a controller failed")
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
            .unwrap_or_else(|_| Err(Error::new("the stages' thread failed")))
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
) -> Result<Option<Server>, Error> {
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
        Err(kwok_server::Error::Rule(mistake)) => Err(mistake.into()),
        Err(error) => Err(Error::from_cause(&error)),
    }
}

async fn await_apiserver(client: &Client, limit: Option<Duration>) -> Result<(), Error> {
    let began = Instant::now();
    let mut next_report = Duration::from_secs(if limit.is_some() { 0 } else { 10 });
    loop {
        let probe = Request::list(&Resource::nodes(), "")
            .query("limit", 1)
            .timeout(Duration::from_secs(10));
        let Err(error) = client.send_raw(probe).await else {
            return Ok(());
        };
        let waited = began.elapsed();
        if limit.is_some_and(|limit| waited >= limit) {
            return Err(Error::from(error)
                .during("cannot list nodes")
                .hint("check --kubeconfig, and the RBAC in `kwokctl get manifests`"));
        }
        if waited >= next_report {
            tracing::warn!(%error, "Cannot list nodes; trying again");
            next_report = waited + Duration::from_secs(10);
        }
        tokio::time::sleep((waited / 50).clamp(Duration::from_millis(25), Duration::from_secs(1)))
            .await;
    }
}

fn warn(warning: &Diagnostic) {
    tracing::warn!(hint = warning.hint_text(), "{}", warning.summary());
}
