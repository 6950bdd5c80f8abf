//! `kwokctl logs`

use kwok::internal::LogMode;
use kwok::{ErrorKind, Result};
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

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let cluster = context.existing().await?;
    if context.dry_run {
        context
            .printer
            .comment(format_args!("Print the log of {}", args.component));
        return Ok(());
    }
    let mode = if args.follow {
        LogMode::Follow
    } else {
        LogMode::Current
    };
    let mut stdout = tokio::io::stdout();
    match cluster.copy_logs(&args.component, mode, &mut stdout).await {
        // As when `head` has had enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(error),
        Ok(()) => Ok(stdout.flush().await?),
    }
}
