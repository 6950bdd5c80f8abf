//! `kwok`: the simulator alone, for an existing cluster.

use std::process::ExitCode;

use clap::Parser;

/// Plays the nodes and pods of an existing cluster from Stage files, with no kubelet.
#[derive(Parser)]
#[command(name = "kwok", version = version())]
struct Cli {
    #[command(flatten)]
    args: kwok_sim::Args,
}

fn version() -> String {
    let os = std::env::consts::OS.replace("macos", "darwin");
    let arch = std::env::consts::ARCH
        .replace("x86_64", "amd64")
        .replace("aarch64", "arm64");
    format!("version v{} rust ({os}/{arch})", env!("CARGO_PKG_VERSION"))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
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
            ExitCode::FAILURE
        }
    }
}
