//! `kwokctl create cluster`

use std::ffi::OsString;
use std::time::Instant;

use kwok::{ClusterBuilder, Result};
use kwok_api::flags::Flags;
use kwok_api::kwokctl::{AddedOptions, Options};

use super::start_stop::Limits;
use crate::context::Context;

#[derive(clap::Args)]
#[command(
    about = "Create a cluster and wait until it is ready; if it exists, start whatever is stopped"
)]
pub(crate) struct Args {
    /// Start with this many nodes
    #[arg(long, value_name = "COUNT")]
    nodes: Option<u64>,
    /// The kubeconfig that gets the context; "" edits none [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub(super) kubeconfig: Option<OsString>,
    /// Delete the cluster when this process ends [default: the one that runs kwokctl]
    #[arg(long, value_name = "PID", require_equals = true)]
    pub(super) ephemeral: Option<Option<i32>>,
    /// Pass --KEY=VALUE to a component, in place of a default flag of that name
    #[arg(long, value_name = "COMPONENT=KEY=VALUE", value_parser = parse_extra_arg)]
    extra_args: Vec<ExtraArg>,
    #[command(flatten)]
    pub(super) limits: Limits,
    #[command(flatten)]
    options: Flags<Options>,
    #[command(flatten)]
    added: Flags<AddedOptions>,
}

#[derive(Clone)]
struct ExtraArg {
    component: String,
    key: String,
    value: Option<String>,
}

fn parse_extra_arg(text: &str) -> Result<ExtraArg, &'static str> {
    let mut parts = text.splitn(3, '=').map(str::to_owned);
    match (parts.next(), parts.next(), parts.next()) {
        (Some(component), Some(key), value) if !key.is_empty() => Ok(ExtraArg {
            component,
            key,
            value,
        }),
        _ => Err("write it as COMPONENT=KEY=VALUE, such as kube-scheduler=v=4"),
    }
}

pub(super) fn builder(args: &Args, context: &Context) -> ClusterBuilder {
    let parent = || std::os::unix::process::parent_id().cast_signed();
    let mut builder = context
        .environment
        .builder()
        .name(context.cluster.name())
        .keep()
        .options(
            args.options.over(Options::default()),
            args.added.over(AddedOptions::default()),
        )
        .user_kubeconfig(args.kubeconfig.as_deref())
        .owner(args.ephemeral.map(|pid| pid.unwrap_or_else(parent)))
        .verbosity(context.verbosity)
        .wait(args.limits.wait());
    if let Some(count) = args.nodes {
        builder = builder.nodes(count);
    }
    args.extra_args.iter().fold(builder, |builder, arg| {
        builder.any_extra_arg(&arg.component, &arg.key, arg.value.as_deref())
    })
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let (began, printer) = (Instant::now(), &context.printer);
    let builder = builder(&args, context);
    if context.dry_run {
        printer.data(builder.describe().await?);
        return Ok(());
    }
    let cluster = args.limits.enforce(context, builder.create()).await?;
    let name = cluster.name();
    if !cluster.is_new() {
        printer.info(format_args!(
            "The cluster \"{name}\" already exists, and is ready"
        ));
        return Ok(());
    }
    let first = match args.nodes {
        Some(1..) => "kubectl get nodes",
        _ => "scale node --replicas 3",
    };
    printer.info(format_args!(
        "The cluster \"{name}\" is ready after {:.1?}\n\nNext:\n  {}\n  {}",
        began.elapsed(),
        cluster.command(first),
        cluster.command("kubectl create deployment web --image nginx --replicas 10")
    ));
    Ok(())
}
