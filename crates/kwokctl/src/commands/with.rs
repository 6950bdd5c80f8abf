//! `kwokctl with`

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use kwok::{Error, ErrorKind, Result};
use kwok_api::shell;

use super::create;
use crate::context::Context;
use crate::forwarding::Forwarding;

#[derive(clap::Args)]
#[group(skip)]
#[command(mut_arg("kubeconfig", |it| it.hide(true)), mut_arg("ephemeral", |it| it.hide(true)))]
#[command(mut_arg("timeout", |it| it.help("A deadline for creating the cluster [default: none]")))]
pub(crate) struct Args {
    #[command(flatten)]
    cluster: create::Args,
    /// The program and its arguments; it gets KUBECONFIG, and kwokctl in it acts on this cluster
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let (flags, printer) = (&args.cluster, &context.printer);
    let refuse =
        |message: &str| Err(Error::of(ErrorKind::Input, message).hint("leave the flag out"));
    if flags
        .kubeconfig
        .as_ref()
        .is_some_and(|file| !file.is_empty())
    {
        return refuse(
            "`with` takes no --kubeconfig: it edits none, and gives the command its own",
        );
    } else if flags.ephemeral.is_some() {
        return refuse("`with` takes no --ephemeral: its cluster always ends with the command");
    }
    let random = || format!("with-{:08x}", rand::random::<u32>());
    let name = context.chosen_name().map_or_else(random, str::to_owned);
    let builder = create::builder(flags, context)
        .name(&name)
        .user_kubeconfig(Some("".as_ref()));
    if context.dry_run {
        printer.data(builder.temporary().describe().await?);
        let words: Vec<_> = args.command.iter().map(shell::path).collect();
        printer.data(words.join(" ") + "\n");
        printer.comment("Delete the cluster");
        return Ok(());
    }
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    let cluster = flags
        .limits
        .enforce(context, builder.create_for(&command))
        .await?;
    printer.info(format_args!(
        "Running the command on the cluster \"{name}\""
    ));
    let forward = |recipient| {
        let forwarding = Forwarding::to(recipient)?;
        context.interruption.stand_down();
        Ok(forwarding)
    };
    let ran = cluster.run_and_delete(command, forward).await?;
    // As a shell reports a signal.
    let code = (ran.status.code()).unwrap_or_else(|| 128 + ran.status.signal().unwrap_or_default());
    if let Some(logs) = ran.logs {
        printer.warn(format_args!(
            "the command ended with {}; the cluster's logs are in {}",
            ran.status,
            logs.display()
        ));
    }
    std::process::exit(code)
}
