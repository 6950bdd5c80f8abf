//! `kwokctl scale`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::ensure;
use kwok_api::config::expand_home;
use kwok_api::duration;
use kwok_client::Client;
use kwok_cluster::names::CONTROLLER_MANAGER;
use kwok_cluster::{Cluster, Watched};
use kwok_engine::ResourceRef;
use kwok_engine::builtin::Set;
use kwok_load::scale::{
    self, Blueprint, Naming, NodeReadiness, Options, ReadyNodes, Report, SimulatorAddress, Spread,
};

use super::bulk::{self, Meter};
use crate::context::Context;
use crate::simulation::Simulation;

const SERIAL_LENGTH: usize = 6;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// node, pod, or the name of a KwokctlResource in --config
    resource: String,
    /// The name of the set, and the start of its objects' names [default: RESOURCE]
    name: Option<String>,
    /// How many objects the set has afterwards
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    replicas: u64,
    /// Digits in each name; 0 uses the bare name, for one replica
    #[arg(long, value_name = "DIGITS", default_value_t = SERIAL_LENGTH)]
    serial_length: usize,
    /// The namespace [default: the template's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// A jq program that edits the parameters, such as '.allocatable.cpu="8"'
    #[arg(long, value_name = "JQ")]
    param: Vec<String>,
    /// Then wait this long for nodes to be Ready, pods Running, and deleted objects gone
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    wait: Option<Duration>,
    /// Scale the cluster of this kubeconfig's current context, which kwokctl need not have made
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Write new objects straight to etcd, past admission, quota and the audit log
    #[arg(long)]
    direct: bool,
    /// With --direct, bind pods to the nodes in turn, already Running
    #[arg(long)]
    spread: bool,
}

pub(crate) async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    let naming = Naming {
        name: args.name.unwrap_or_else(|| args.resource.clone()),
        serial_length: args.serial_length,
        namespace: args.namespace.filter(|namespace| !namespace.is_empty()),
    };
    let blueprint = Blueprint::new(context.config()?, &args.resource, &args.param, naming)?;
    blueprint
        .warnings()
        .iter()
        .for_each(|warning| context.printer.warn(warning));
    blueprint.check_replicas(args.replicas)?;
    let kubeconfig = args.kubeconfig;
    ensure!(
        !args.spread || args.direct,
        "--spread needs --direct\nhint: without both, the scheduler spreads the pods"
    );
    ensure!(
        !args.spread || blueprint.kind() == ("v1", "Pod"),
        "--spread is for pods"
    );
    ensure!(
        !args.direct || kubeconfig.is_none(),
        "--direct needs the etcd of a cluster that kwokctl made\nhint: use --name in place of --kubeconfig"
    );
    if context.dry_run {
        let (name, replicas) = (blueprint.set_name(), args.replicas);
        context.printer.data(kwok_api::shell::comment(format_args!(
            "Scale resource {name} to {replicas} replicas"
        )));
        return Ok(());
    }

    let mut options = Options {
        replicas: args.replicas,
        wait: args.wait.filter(|wait| !wait.is_zero()),
        ..Options::default()
    };
    let (client, cluster) = match kubeconfig {
        Some(path) => (
            Client::from_kubeconfig(&expand_home(path), "kwokctl").await?,
            None,
        ),
        None => {
            let cluster = context.cluster().await?;
            let client = bulk::connect(&cluster).await?;
            options.spread = args.spread.then_some(Spread::Bound);
            if args.spread || blueprint.kind() == ("v1", "Node") {
                anticipate(&mut options, &cluster, &client, context).await?;
            }
            options.direct = args
                .direct
                .then(|| bulk::direct(&cluster, &context.printer))
                .transpose()?;
            (client, Some(cluster))
        }
    };
    kwok_client::work_in_bursts();
    let began = Instant::now();
    let work = apply(&client, cluster.as_ref(), &blueprint, &options, context);
    let Report {
        kept,
        created,
        deleted,
        ..
    } = match (&cluster, options.wait) {
        (Some(cluster), Some(_)) => cluster.watching(Watched::All, work).await?,
        (Some(cluster), None) => cluster.watching(Watched::Api, work).await?,
        (None, _) => work.await?,
    };
    context.printer.info(format_args!(
        "Scaled {} to {} in {:.1?}: {created} created, {deleted} deleted, {kept} kept",
        blueprint.set_name(),
        args.replicas,
        began.elapsed()
    ));
    Ok(())
}

/// `create cluster --nodes`: the same set as `scale node` manages.
pub(crate) async fn add_nodes(
    cluster: &Cluster,
    count: u64,
    wait: Duration,
    context: &Context,
) -> anyhow::Result<()> {
    let naming = Naming {
        name: "node".into(),
        serial_length: SERIAL_LENGTH,
        namespace: None,
    };
    let blueprint = Blueprint::new(context.config()?, "node", &[], naming)?;
    let client = cluster.client().await?;
    let mut options = Options {
        replicas: count,
        ..Options::default()
    };
    anticipate(&mut options, cluster, &client, context).await?;
    // Under the user's own stages, or none, a node may never turn Ready, and that is no failure.
    options.wait = options.ready_nodes.is_some().then_some(wait);
    apply(&client, Some(cluster), &blueprint, &options, context)
        .await
        .map(drop)
}

/// Lets new objects start as the simulator would leave them, where that is certain.
async fn anticipate(
    options: &mut Options,
    cluster: &Cluster,
    client: &Client,
    context: &Context,
) -> anyhow::Result<()> {
    options.node_readiness = match cluster.component(CONTROLLER_MANAGER) {
        Ok(_) => NodeReadiness::Schedulable,
        Err(_) => NodeReadiness::Ready,
    };
    let simulation = Simulation::of(cluster, &context.printer.warnings())?;
    let Some(simulation) = simulation.filter(Simulation::is_predictable) else {
        return Ok(());
    };
    let (stages, own) = (
        simulation.stages(client).await?,
        simulation.configuration.options(),
    );
    let [of_nodes, of_pods] =
        ["Node", "Pod"].map(|kind| stages.of_kind(&ResourceRef::new("v1", kind)));
    if !of_nodes.stages().is_empty() {
        let address = SimulatorAddress {
            name: own.node_name.clone(),
            ip: own.node_ip.clone(),
            port: own.node_port,
        };
        options.ready_nodes = ReadyNodes::new(&stages, address);
    }
    let sets = || of_pods.stages().iter().map(|stage| stage.builtin_set());
    if sets().next().is_some() && sets().all(|set| set == Some(Set::Kubelet)) {
        options.spread = options.spread.take().map(|_| Spread::Running);
    }
    Ok(())
}

/// Why objects of this kind may never settle, if the cluster's simulator shows a reason.
async fn obstacle(cluster: &Cluster, client: &Client, kind: &str) -> Option<kwok_api::Error> {
    let simulation = Simulation::of(cluster, &Default::default()).ok()??;
    let lack = simulation.lack_of_stages(kind, client, cluster.layout());
    lack.await.ok()?
}

async fn apply(
    client: &Client,
    cluster: Option<&Cluster>,
    blueprint: &Blueprint,
    options: &Options,
    context: &Context,
) -> anyhow::Result<Report> {
    let report = scale::scale(client, blueprint, options, &Meter::new(&context.printer)).await?;
    let Report {
        created,
        deleted,
        failed,
        not_attempted,
        unready,
        ..
    } = &report;
    let name = blueprint.set_name();
    let rest = match not_attempted {
        0 => String::new(),
        count => format!(", {count} not attempted"),
    };
    ensure!(
        failed.count() == 0,
        "cannot scale {name}: {created} created, {deleted} deleted, {} failed{rest}{failed}",
        failed.count()
    );
    if unready.count() == 0 {
        return Ok(report);
    }
    let message = format!(
        "{} of the set {name} did not settle within {}:{unready}",
        unready.count(),
        duration::format(options.wait.unwrap_or_default())
    );
    let obstacle = match (cluster, blueprint.kind()) {
        (Some(cluster), ("v1", kind @ ("Node" | "Pod"))) => obstacle(cluster, client, kind).await,
        _ => None,
    };
    match obstacle {
        Some(obstacle) => Err(kwok_api::Error::new(format!("{message}\n{obstacle}"))
            .hint(obstacle.way_out().unwrap_or_default())
            .into()),
        None => anyhow::bail!(message),
    }
}
