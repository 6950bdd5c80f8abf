//! `kwokctl explore`

use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches};
use kwok::{Cluster, Error, ErrorKind, Result};
use kwok_api::{duration, shell};
use kwok_faults::Explore;

use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The program and its arguments, quoted as one. It gets KUBECONFIG, and that path for {kubeconfig}
    #[arg(long, value_name = "COMMAND")]
    controller: String,
    /// Objects that are in place before the controller starts, such as CRDs
    #[arg(long, value_name = "FILE")]
    setup: Vec<PathBuf>,
    #[command(flatten)]
    steps: Steps,
    /// Stop after this much real time
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    budget: Duration,
    /// Stop after this many runs with faults
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    max_runs: Option<u32>,
    /// Stop at this many findings
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    max_findings: Option<u32>,
    /// Try only these: kill, lose, hide, stale, restart
    #[arg(long, value_name = "FAMILIES", value_delimiter = ',')]
    only: Vec<String>,
    /// After each fault alone, make this many runs with several
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    combinations: u32,
    /// Chooses the combinations
    #[arg(long, value_name = "NUMBER", default_value_t = 1)]
    seed: u64,
    /// Make only the run with a finding's faults, and print the controller's log
    #[arg(long, value_name = "FAULTS")]
    replay: Option<String>,
    /// Do not compare this kind, or this field of it
    #[arg(long, value_name = "KIND[:PATH]")]
    ignore: Vec<String>,
    /// A step is over when the cluster has been as expected for this long [default: 30s; 2s on the real clock]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    settle: Option<Duration>,
    /// How long a cluster that is not as expected gets to mend [default: 10m; 30s on the real clock]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    patience: Option<Duration>,
    /// Use a temporary cluster even if the one of --name exists
    #[arg(long)]
    temporary: bool,
    /// Use a temporary cluster with this many nodes [default: 3]
    #[arg(long, value_name = "COUNT")]
    nodes: Option<u64>,
    /// Use a temporary cluster on this clock [default: virtual, where it can be had]
    #[arg(long, value_parser = ["virtual", "real"])]
    clock: Option<String>,
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
}

/// `--apply` and `--delete` in the order in which they were given, each with whether it deletes.
struct Steps(Vec<(bool, PathBuf)>);

impl clap::Args for Steps {
    fn augment_args(command: clap::Command) -> clap::Command {
        let step = |name: &'static str, help: &'static str| {
            let arg = Arg::new(name).long(name).value_name("FILE").help(help);
            arg.action(ArgAction::Append)
                .value_parser(clap::value_parser!(PathBuf))
        };
        let apply = step(
            "apply",
            "A step that applies these objects; the cluster comes to rest after each",
        );
        let delete = step(
            "delete",
            "A step that deletes them [default: at the end delete all, and repeat the first step]",
        );
        command.arg(apply.required(true)).arg(delete)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Steps {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut steps = std::collections::BTreeMap::new();
        for (name, deletes) in [("apply", false), ("delete", true)] {
            let files = matches.get_many::<PathBuf>(name).into_iter().flatten();
            let places = matches.indices_of(name).into_iter().flatten();
            steps.extend(places.zip(files.map(|file| (deletes, file.clone()))));
        }
        Ok(Self(steps.into_values().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn exploration(args: &Args, context: &Context) -> Result<Explore> {
    let mut explore = Explore::of_command_line(&args.controller)?
        .budget(args.budget)
        .combinations(args.combinations as usize, args.seed)
        .max_runs(args.max_runs.map_or(usize::MAX, |count| count as usize))
        .max_findings(args.max_findings.map_or(usize::MAX, |count| count as usize))
        .reporter(context.printer.reporter());
    explore = args.setup.iter().try_fold(explore, Explore::setup)?;
    for (deletes, file) in &args.steps.0 {
        explore = if *deletes {
            explore.delete(file)?
        } else {
            explore.apply(file)?
        };
    }
    explore = args.only.iter().fold(explore, Explore::only);
    explore = args.ignore.iter().fold(explore, Explore::ignore);
    explore = args.replay.iter().fold(explore, Explore::replay);
    explore = args.settle.into_iter().fold(explore, Explore::settle);
    Ok(args.patience.into_iter().fold(explore, Explore::patience))
}

async fn temporary_cluster(args: &Args, context: &Context) -> Result<Cluster> {
    let environment = &context.environment;
    let is_virtual = match args.clock.as_deref() {
        Some(clock) => clock == "virtual",
        None => match environment.check_virtual_clock().await {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                context
                    .printer
                    .warn(format_args!("{error}, so every wait takes real time"));
                false
            }
            checked => checked.map(|()| true)?,
        },
    };
    let builder = Explore::cluster(environment, is_virtual).nodes(args.nodes.unwrap_or(3));
    builder.create().await
}

/// The line that this process was started with, up to any `--replay`.
fn own_command() -> String {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        if word == "--replay" {
            words.next();
        } else if !word.starts_with("--replay=") {
            kept.push(shell::quote(&word).into_owned());
        }
    }
    kept.join(" ")
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let (printer, name) = (&context.printer, context.cluster.name());
    let explore = exploration(&args, context)?;
    let steps = explore.check()?;
    let is_temporary = args.temporary
        || args.nodes.is_some()
        || args.clock.is_some()
        || (name == kwok::internal::DEFAULT_NAME && !context.cluster.exists());
    let mut plan = match is_temporary {
        true => format!("Exploring {} on a temporary cluster", args.controller),
        false => {
            if context.existing().await?.clock().is_err() {
                printer.warn(format_args!("the cluster \"{name}\" is on the real clock, so every wait takes real time\nhint: --temporary uses one on a virtual clock"));
            }
            format!(
                "Exploring {} on the cluster \"{name}\", which is reset after each run",
                args.controller
            )
        }
    };
    plan.extend(
        (1..)
            .zip(&steps)
            .map(|(number, step)| format!("\n  step {number}: {step}")),
    );
    if context.dry_run {
        printer.comment(plan);
        return Ok(());
    }
    printer.info(plan);
    let temporary = match is_temporary {
        true => Some(Box::pin(temporary_cluster(&args, context)).await?),
        false => None,
    };
    let cluster = temporary.as_ref().unwrap_or(&context.cluster);
    let outcome = Box::pin(explore.run(cluster, context.interruption.take_over())).await?;
    if args.output == "json" {
        printer.json(&serde_json::json!(outcome));
    } else {
        for finding in outcome.findings.iter().filter(|_| args.replay.is_some()) {
            printer.data(format!("{}\n", finding.log));
        }
        printer.data(outcome.describe(&own_command()));
    }
    match outcome.findings.is_empty() {
        true => Ok(()),
        false => Err(Error::new(
            "the controller does not always end up where it should",
        )),
    }
}
