//! `cargo xtask bench`: each target against a baseline from the same run.

mod bulk;
mod clock;
mod endurance;
mod meter;
mod operators;
mod release;
mod report;
mod scenario;
mod startup;
mod throughput;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::report::Report;

const BIN_DIR: &str = "KWOK_TEST_BIN_DIR";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only these, and keep the other results that are in --out
    #[arg(long, value_delimiter = ',')]
    only: Vec<Benchmark>,
    /// How long the endurance run holds its cluster
    #[arg(long, default_value_t = 10)]
    minutes: u64,
    /// Where results.json, results.md and chart.svg go
    #[arg(long, default_value = "docs/performance")]
    out: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Benchmark {
    Startup,
    Throughput,
    Release,
    Clock,
    Requests,
    Endurance,
    Snapshot,
    Direct,
    Huge,
    Scenario,
    Openb,
    Reset,
    Status,
}

pub(crate) fn run(args: Args) -> Result<()> {
    if std::env::var_os(BIN_DIR).is_none() {
        return rerun_on_release_build();
    }
    let mut report = Report::open(&kwok_tests::repository("").join(&args.out))?;
    let chosen = if args.only.is_empty() {
        Benchmark::value_variants()
    } else {
        &args.only
    };
    for benchmark in chosen {
        eprintln!("Measuring: {benchmark:?}");
        let rows = match benchmark {
            Benchmark::Startup => startup::measure(),
            Benchmark::Throughput => throughput::measure(),
            Benchmark::Release => release::measure(),
            Benchmark::Clock => clock::measure(),
            Benchmark::Requests => throughput::count_requests(),
            Benchmark::Endurance => endurance::measure(Duration::from_secs(60 * args.minutes)),
            Benchmark::Snapshot => bulk::snapshot(),
            Benchmark::Direct => bulk::direct(),
            Benchmark::Huge => bulk::huge(),
            Benchmark::Scenario => scenario::generated_day(),
            Benchmark::Openb => scenario::openb_day(),
            Benchmark::Reset => operators::reset(),
            Benchmark::Status => operators::status(),
        }?;
        // Saved as it goes, since a whole run takes an hour.
        report.replace(*benchmark as usize, rows)?;
    }
    print!("{}", report.table());
    Ok(())
}

/// The harness takes the programs' directory from the environment.
fn rerun_on_release_build() -> Result<()> {
    let built = kwok_tests::cargo()
        .args(["build", "--release", "--package", "kwokctl"])
        .status()?;
    ensure!(built.success(), "the release build failed");
    let xtask = std::env::current_exe()?;
    let release = xtask.ancestors().nth(2).unwrap_or(&xtask).join("release");
    let ran = Command::new(&xtask)
        .args(std::env::args_os().skip(1))
        .env(BIN_DIR, release)
        .status()?;
    ensure!(ran.success(), "the benchmarks did not finish");
    Ok(())
}
