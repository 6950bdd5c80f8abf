//! `kwokctl delete cluster`

use std::ffi::OsString;

use kwok_cluster::kubeconfig::UserKubeconfig;
use kwok_cluster::{Deletion, Layout};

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

pub(crate) async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    let deletion = Deletion {
        kubeconfig: UserKubeconfig::locate(args.kubeconfig.as_deref()),
        keep_contexts: args.kubeconfig.is_some_and(|path| path.is_empty()),
        force: args.force,
    };
    if !args.all {
        return delete(&context.layout(), &deletion, context).await;
    }
    let mut failed = Vec::new();
    for layout in context.work_dir.list()? {
        if let Err(error) = delete(&layout, &deletion, context).await {
            context.printer.error(&error);
            failed.push(layout.name().to_string());
        }
    }
    anyhow::ensure!(
        failed.is_empty(),
        "these clusters remain: {}",
        failed.join(", ")
    );
    Ok(())
}

async fn delete(layout: &Layout, deletion: &Deletion, context: &Context) -> anyhow::Result<()> {
    let printer = &context.printer;
    if context.dry_run && layout.dir().exists() {
        printer.data(context.provider.inspect(layout)?.describe_delete(deletion));
    } else if !context.dry_run && context.provider.delete(layout, deletion).await? {
        printer.info(format_args!("The cluster \"{}\" is deleted", layout.name()));
    } else {
        printer.warn(format_args!(
            "there is no cluster \"{}\" to delete",
            layout.name()
        ));
    }
    Ok(())
}
