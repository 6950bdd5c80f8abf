//! `kwokctl logs`

use kwok_cluster::LogMode;
use tokio::io::AsyncWriteExt;

use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// One of `kwokctl get components`, or `audit`
    component: String,
    /// Keep printing as the log grows
    #[arg(short, long)]
    follow: bool,
}

pub(crate) async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    let cluster = context.cluster().await?;
    if context.dry_run {
        context.printer.data(kwok_api::shell::comment(format_args!(
            "Print the log of {}",
            args.component
        )));
        return Ok(());
    }
    let mode = if args.follow {
        LogMode::Follow
    } else {
        LogMode::Current
    };
    let mut stdout = tokio::io::stdout();
    match cluster.logs(&args.component, mode, &mut stdout).await {
        // As when `head` has had enough.
        Err(error) if error.kind() == kwok_api::ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(error.into()),
        Ok(()) => Ok(stdout.flush().await?),
    }
}
