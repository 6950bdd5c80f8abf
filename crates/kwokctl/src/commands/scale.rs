//! `kwokctl scale`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use kwok::{Result, Scale, Scaled};
use kwok_api::duration;

use crate::context::Context;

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
    #[arg(long, value_name = "DIGITS", default_value_t = Scale::SERIAL_LENGTH)]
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

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let name = args.name.unwrap_or_else(|| args.resource.clone());
    let scale = Scale::resource(args.resource, args.replicas)
        .name(&name)
        .serial_length(args.serial_length)
        .namespace(args.namespace.unwrap_or_default())
        .wait(args.wait.unwrap_or_default());
    let mut scale = args.param.into_iter().fold(scale, Scale::param);
    if args.direct {
        scale = scale.direct();
    }
    if args.spread {
        scale = scale.spread();
    }
    let external = args
        .kubeconfig
        .map(|path| context.environment.external(path));
    if context.dry_run {
        context.printer.data(match external {
            Some(cluster) => cluster.describe_scale(&scale)?,
            None => context.cluster.describe_scale(&scale)?,
        });
        return Ok(());
    }
    if external.is_none() {
        // First, or components that a recovery starts would inherit the scheduling policy.
        context.settle().await?;
    }
    kwok::internal::work_in_bursts();
    let began = Instant::now();
    let Scaled {
        created,
        deleted,
        kept,
        ..
    } = match external {
        Some(cluster) => cluster.scale(&scale).await?,
        None => context.cluster.scale(&scale).await?,
    };
    context.printer.info(format_args!(
        "Scaled {name} to {} in {:.1?}: {created} created, {deleted} deleted, {kept} kept",
        args.replicas,
        began.elapsed()
    ));
    Ok(())
}
