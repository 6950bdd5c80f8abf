//! `kwokctl kubectl` and `kwokctl etcdctl`

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Context as _;

use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Passed on unchanged; kwokctl's own flags go before the command
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub(crate) args: Vec<OsString>,
}

pub(crate) async fn kubectl(args: Args, context: &Context) -> anyhow::Result<()> {
    let cluster = context.cluster().await?;
    let mut command = Command::new(if context.dry_run {
        "kubectl".into()
    } else {
        cluster.kubectl().await?
    });
    // A variable, since kubectl finds its plugins only when no flag comes before their name.
    command.env("KUBECONFIG", cluster.layout().kubeconfig());
    if context.dry_run
        || cluster
            .layout()
            .kubeconfig()
            .to_string_lossy()
            .contains(':')
    {
        command
            .arg("--kubeconfig")
            .arg(cluster.layout().kubeconfig());
    }
    replace_with(command, args, context)
}

pub(crate) async fn etcdctl(args: Args, context: &Context) -> anyhow::Result<()> {
    let cluster = context.cluster().await?;
    let mut command = if context.dry_run {
        Command::new("etcdctl")
    } else {
        cluster.etcdctl().await?
    };
    command.args(
        cluster
            .etcd()?
            .etcdctl_args()
            .into_iter()
            .filter(|_| context.dry_run),
    );
    replace_with(command, args, context)
}

pub(crate) fn kectl() -> anyhow::Result<()> {
    Err(kwok_cluster::Error::new("kectl is not part of this kwokctl")
        .hint("use `kwokctl etcdctl` to read etcd, and `scale --direct` or `snapshot restore --direct` to fill it")
        .into())
}

/// This process becomes the program, so the terminal, signals and exit code are all its own.
fn replace_with(mut command: Command, args: Args, context: &Context) -> anyhow::Result<()> {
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
    Err(command.exec()).with_context(|| format!("cannot run {program}"))
}
