//! `kwokctl export`

use std::path::PathBuf;

use kwok::Result;

use crate::context::Context;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Write the configuration and every component's log to DIRECTORY/NAME
    Logs {
        /// [default: export/logs in the cluster's directory]
        directory: Option<PathBuf>,
    },
}

pub(crate) async fn run(Args::Logs { directory }: Args, context: &Context) -> Result<()> {
    let (cluster, printer) = (context.existing().await?, &context.printer);
    let directory = cluster.export_directory(directory);
    if context.dry_run {
        printer.comment(format_args!("Export logs to {}", directory.display()));
        return Ok(());
    }
    cluster.export_logs(&directory).await?;
    printer.info(format_args!("Exported the logs to {}", directory.display()));
    Ok(())
}
