//! `kwokctl kubectl` and `kwokctl etcdctl`

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use kwok::Result;
use kwok_api::Context as _;

use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Passed on unchanged; kwokctl's own flags go before the command
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub(crate) args: Vec<OsString>,
}

pub(crate) async fn kubectl(args: Args, context: &Context) -> Result<()> {
    let command = match context.dry_run {
        true => context.existing().await?.describe_kubectl(),
        false => context.cluster.kubectl().await?,
    };
    replace_with(command, args, context)
}

pub(crate) async fn etcdctl(args: Args, context: &Context) -> Result<()> {
    let command = match context.dry_run {
        true => context.cluster.describe_etcdctl()?,
        false => context.cluster.etcdctl().await?,
    };
    replace_with(command, args, context)
}

/// This process becomes the program, so the terminal, signals and exit code are all its own.
pub(super) fn replace_with(mut command: Command, args: Args, context: &Context) -> Result<()> {
    command.args(args.args);
    let program = Path::new(command.get_program()).display().to_string();
    if context.dry_run {
        let lines = command
            .get_args()
            .map(|arg| format!(" \\\n  {}", kwok_api::shell::path(arg)));
        context
            .printer
            .data(format!("{program}{}\n", lines.collect::<String>()));
        return Ok(());
    }
    Err(command.exec()).context(format_args!("cannot run {program}"))
}
