//! The router component of a cluster, which is this executable under a first argument of that name.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use kwok::Result;
use kwok::internal::{RouterSettings, run_router};

use crate::printer::Printer;

#[derive(Parser)]
struct Args {
    #[arg(long)]
    routes: PathBuf,
    #[arg(long)]
    relay_from: Option<PathBuf>,
    #[arg(long)]
    listen: Option<SocketAddr>,
    #[arg(long)]
    health: Option<SocketAddr>,
    #[arg(long)]
    kubeconfig: Option<PathBuf>,
    #[arg(long)]
    authority: Option<PathBuf>,
    #[arg(long)]
    relay: Option<PathBuf>,
    #[arg(long)]
    host_name: Option<String>,
}

pub(crate) async fn run(args: &[OsString], printer: &Printer) -> Result<ExitCode> {
    let args = Args::parse_from(args);
    let settings = RouterSettings {
        routes: args.routes,
        relay_from: args.relay_from,
        listen: args.listen,
        health: args.health,
        kubeconfig: args.kubeconfig.unwrap_or_default(),
        authority: args.authority.unwrap_or_default(),
        relay: args.relay,
        host_name: args.host_name,
    };
    run_router(settings, printer.reporter()).await?;
    Ok(ExitCode::SUCCESS)
}
