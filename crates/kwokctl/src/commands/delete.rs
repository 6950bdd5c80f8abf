//! `kwokctl delete cluster`

use std::ffi::OsString;

use kwok::{Cluster, Error, ErrorKind, Result};

use crate::context::Context;

#[derive(clap::Args)]
#[command(about = "Stop a cluster, and remove its files, containers and kubeconfig context")]
pub(crate) struct Args {
    /// A kubeconfig to remove the context from, besides the one that got it; "" edits none [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<OsString>,
    /// Delete every cluster
    #[arg(long)]
    all: bool,
    /// Go on when the runtime is unavailable
    #[arg(long)]
    force: bool,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    if !args.all {
        return delete(&context.cluster, &args, context).await;
    }
    let mut failed = Vec::new();
    for name in context.environment.directory_names()? {
        if let Err(error) = delete(&context.environment.handle(&name)?, &args, context).await {
            context.printer.error(&error);
            failed.push(name);
        }
    }
    if !failed.is_empty() {
        let message = format!("these clusters remain: {}", failed.join(", "));
        return Err(Error::of(ErrorKind::Incomplete, message));
    }
    Ok(())
}

async fn delete(cluster: &Cluster, args: &Args, context: &Context) -> Result<()> {
    let (printer, name, kubeconfig) =
        (&context.printer, cluster.name(), args.kubeconfig.as_deref());
    if context.dry_run && cluster.exists() {
        printer.data(cluster.describe_delete(kubeconfig, args.force)?);
    } else if !context.dry_run && cluster.delete_with(kubeconfig, args.force).await? {
        printer.info(format_args!("The cluster \"{name}\" is deleted"));
    } else {
        printer.warn(format_args!("there is no cluster \"{name}\" to delete"));
    }
    Ok(())
}
