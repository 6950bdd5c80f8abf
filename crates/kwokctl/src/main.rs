//! `kwokctl` creates and manages simulated Kubernetes clusters.

mod cli;
mod commands;
mod context;
mod forwarding;
mod help;
mod interruption;
mod keyboard;
mod printer;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod released_flags;
mod router;

use std::process::ExitCode;

use clap::Parser;
use kwok::{Error, Result};

use crate::cli::Cli;
use crate::context::Context;
use crate::interruption::{INTERRUPTED, Interruption, single_thread};
use crate::printer::Printer;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().collect();
    // It forks, so it comes before any thread.
    if args
        .get(1)
        .is_some_and(|first| first == kwok::internal::JOIN_COMMAND)
    {
        return kwok::internal::join(&args[2..]);
    }
    kwok::internal::raise_open_file_limit();
    if args
        .get(1)
        .is_some_and(|first| first == kwok::internal::SIMULATOR)
    {
        let simulator = Simulator::parse_from(&args[1..]);
        return block_on(&Printer::new(0), async {
            let ended = kwok_sim::run(simulator.args).await;
            let own = ended.map_err(|error| {
                error
                    .downcast()
                    .unwrap_or_else(|other| Error::new(format!("{other:#}")))
            });
            own.map(|()| ExitCode::SUCCESS)
        });
    }
    if args
        .get(1)
        .is_some_and(|first| first == kwok::internal::RELAY_COMMAND)
    {
        let words = args[2..].iter().map(|it| it.to_string_lossy().into_owned());
        return block_on(&Printer::new(0), async {
            let words: Vec<_> = words.collect();
            let ended = kwok::internal::relay(&words, |message| eprintln!("{message}")).await;
            ended.map(|()| ExitCode::SUCCESS)
        });
    }
    if args.get(1).is_some_and(|it| it == kwok::internal::ROUTER) {
        let printer = Printer::new(0);
        return block_on(&printer, router::run(&args[1..], &printer));
    }
    let cli = match Cli::from_args(args) {
        Ok(cli) => cli,
        Err(code) => return code,
    };
    let printer = Printer::new(cli.global.verbosity);
    block_on(&printer, run(cli, &printer))
}

/// The simulator component of a cluster, which is this executable under a first argument of that name
#[derive(clap::Parser)]
struct Simulator {
    #[command(flatten)]
    args: kwok_sim::Args,
}

fn block_on(printer: &Printer, work: impl Future<Output = Result<ExitCode>>) -> ExitCode {
    let result = single_thread().map_err(Error::from).and_then(|runtime| {
        let result = runtime.block_on(work);
        // A read of standard input, or a download's last write, must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| {
        printer.error(&error);
        ExitCode::FAILURE
    })
}

async fn run(cli: Cli, printer: &Printer) -> Result<ExitCode> {
    let interruption = Interruption::watch()?;
    let context = Context::new(cli.global, printer.clone(), interruption.clone())?;
    tokio::select! {
        result = cli.command.run(&context, Cli::tree) => if !interruption.is_handled() {
            return result.map(|()| ExitCode::SUCCESS);
        } else if let Err(error) = result {
            printer.error(&error);
        },
        () = interruption.cancellation() => {}
    }
    // The command is gone and its lock with it, so this is the same recovery as after a kill -9.
    context.settle().await?;
    Ok(ExitCode::from(INTERRUPTED))
}
