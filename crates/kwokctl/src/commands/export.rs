//! `kwokctl export`

use std::path::PathBuf;

use crate::context::Context;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Write the configuration and every component's log to DIRECTORY/NAME
    Logs {
        /// [default: export/logs in the cluster's directory]
        directory: Option<PathBuf>,
    },
}

pub(crate) async fn run(Args::Logs { directory }: Args, context: &Context) -> anyhow::Result<()> {
    let cluster = context.cluster().await?;
    let directory = match directory {
        Some(parent) => kwok_api::config::expand_home(parent).join(context.name.as_str()),
        None => cluster.layout().dir().join("export/logs"),
    };
    if context.dry_run {
        context.printer.data(kwok_api::shell::comment(format_args!(
            "Export logs to {}",
            directory.display()
        )));
        return Ok(());
    }
    cluster.export_logs(&directory).await?;
    context
        .printer
        .info(format_args!("Exported the logs to {}", directory.display()));
    Ok(())
}
