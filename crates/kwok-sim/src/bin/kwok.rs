//! `kwok`: the simulator alone, for an existing cluster.

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Plays the nodes and pods of an existing cluster from Stage files, with no kubelet.
#[derive(Parser)]
#[command(name = "kwok", version = kwok_sim::version())]
struct Cli {
    #[command(flatten)]
    args: kwok_sim::Args,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    kwok_client::raise_open_file_limit();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            // Scripts written for upstream KWOK expect 1, not clap's 2.
            return ExitCode::from(u8::from(error.use_stderr()));
        }
    };
    match kwok_sim::run(cli.args).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            if let Some(hint) = error.downcast_ref().and_then(kwok_api::Error::way_out) {
                eprintln!("hint: {hint}");
            }
            ExitCode::FAILURE
        }
    }
}
