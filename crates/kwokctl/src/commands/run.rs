//! `kwokctl run`

use std::path::PathBuf;

use kwok::{Error, Result};
use kwok_api::config::expand_home;
use kwok_scenario::{Options, Scenario};

use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The scenario's file
    scenario: PathBuf,
    /// Where results.json, jobs.csv and report.html go
    #[arg(long, value_name = "DIRECTORY", default_value = "results")]
    out: PathBuf,
    /// Replace the results in a directory that is not empty
    #[arg(long)]
    force: bool,
    /// Run each variant with this many seeds, and give intervals
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    repeat: u64,
    /// Also write JUnit XML to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let printer = &context.printer;
    let mut options = Options::new(expand_home(args.out));
    (options.force, options.repeat) = (args.force, args.repeat);
    options.junit = args.junit.map(expand_home);
    options.reporter = printer.reporter();
    options.cluster_name = context.chosen_name().map(str::to_owned);
    let scenario = Scenario::load(expand_home(args.scenario), &context.environment).await?;
    if context.dry_run {
        scenario
            .describe(&options)?
            .iter()
            .for_each(|line| printer.comment(line));
        return Ok(());
    }
    let outcome = scenario
        .run(&options, context.interruption.take_over())
        .await?;
    printer.data(&outcome.table);
    let which = if outcome.was_stopped {
        "partial results"
    } else {
        "results"
    };
    printer.info(format_args!(
        "\nThe {which} are in {}; open report.html",
        options.out.display()
    ));
    match outcome.failures.is_empty() {
        true => Ok(()),
        false => Err(Error::new(outcome.failures.join("\n"))),
    }
}
