//! `kwokctl` creates and manages simulated Kubernetes clusters.

mod cli;
mod commands;
mod context;
mod printer;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod released_flags;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::Parser;
use kwok::{Error, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use crate::cli::Cli;
use crate::context::Context;
use crate::printer::Printer;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What shells report for Ctrl-C.
const INTERRUPTED: u8 = 130;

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

/// One thread: waking another for every request and reply would cost more than the work.
fn single_thread() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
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
    let context = Context::new(cli.global, printer.clone())?;
    tokio::select! {
        result = cli.command.run(&context, Cli::tree) => return result.map(|()| ExitCode::SUCCESS),
        () = interruption.signalled.notified() => {}
    }
    interruption.is_handled.store(true, Ordering::Relaxed);
    // The command is gone and its lock with it, so this is the same recovery as after a kill -9.
    context.settle().await?;
    Ok(ExitCode::from(INTERRUPTED))
}

/// The first signal cancels the command and cleans up. The second exits at once.
#[derive(Default)]
struct Interruption {
    signalled: Notify,
    is_handled: AtomicBool,
}

impl Interruption {
    fn watch() -> std::io::Result<Arc<Self>> {
        // A thread of its own, so that it hears a signal while the command is busy.
        let runtime = single_thread()?;
        let (mut interrupt, mut terminate) = {
            let _entered = runtime.enter();
            (
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
            )
        };
        let interruption = Arc::new(Self::default());
        let shared = Arc::clone(&interruption);
        let listen = async move {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            shared.signalled.notify_one();
            // A command that is busy computing, or reading a terminal, cannot be cancelled.
            let unheeded = async {
                tokio::time::sleep(Duration::from_secs(3)).await;
                if shared.is_handled.load(Ordering::Relaxed) {
                    std::future::pending::<()>().await;
                }
            };
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, () = unheeded => {} }
            std::process::exit(INTERRUPTED.into());
        };
        std::thread::Builder::new().spawn(move || runtime.block_on(listen))?;
        Ok(interruption)
    }
}
