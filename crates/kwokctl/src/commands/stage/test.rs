//! `kwokctl stage test`.

use std::path::PathBuf;
use std::time::Duration;

use kwok::internal::stages::Planned;
use kwok::internal::{Ending, Scenario, Timeline};
use kwok::{Error, ErrorKind, Result};
use kwok_api::kubelet_step::Wait;
use kwok_api::{duration, yaml};
use serde_json::{Value, json};

use super::{BuiltIn, Format, counted};
use crate::context::Context;

/// Virtual time starts at a fixed moment, so that a seed repeats the whole output.
const START: &str = "2025-01-01T00:00:00Z";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The objects to play, each by itself; for a Deployment, Job or the like without stages, one of its pods; `-` is stdin
    #[arg(value_name = "OBJECT")]
    object: PathBuf,
    /// Stage files, in addition to those of --config
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    built_in: BuiltIn,
    /// Repeats the draws of an earlier run [default: random, and printed]
    #[arg(long)]
    seed: Option<u64>,
    /// Delete the object this long after its creation
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    delete_after: Option<Duration>,
    /// Stop after this much virtual time
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "1h")]
    until: Duration,
    /// The moment at which virtual time starts
    #[arg(long, value_name = "TIME", default_value = START)]
    start: jiff::Timestamp,
    /// How long the pods of a Job run under the kubelet model [default: 0s]
    #[arg(long, value_name = "DURATION")]
    job_run_for: Option<Wait>,
    /// Play pods as on a strict node that has room for them and all that they need
    #[arg(long)]
    strict: bool,
    /// Match once, and print what each candidate would write, in the format of upstream KWOK's stage tests
    #[arg(long, conflicts_with_all = ["seed", "delete_after", "until", "start", "job_run_for", "strict"])]
    once: bool,
    #[arg(
        short,
        long,
        value_enum,
        default_value = "text",
        help = "json gives one document for each object"
    )]
    output: Format,
}

pub(super) fn run(args: &Args, context: &Context) -> Result<()> {
    let mut planned = Planned::new(&context.environment, &args.files, &args.built_in.stages)?;
    planned.strict |= args.strict;
    let job_run_for = args.job_run_for.unwrap_or(planned.job_run_for);
    let trial = planned.trial(&context.environment, &args.object)?;
    if args.once {
        for object in &trial.objects {
            let round = trial.round(object)?;
            match args.output {
                Format::Text => context
                    .printer
                    .data(format!("---\n{}", yaml::to_string(&round))),
                Format::Json => context.printer.json(&round),
            }
        }
        return Ok(());
    }

    let scenario = Scenario {
        start: args.start,
        seed: args.seed.unwrap_or_else(|| rand::random::<u32>().into()),
        delete_after: args.delete_after,
        until: args.until,
        job_run_for,
    };
    let mut failures = 0;
    for object in &trial.objects {
        let timeline = trial.play(object, &scenario)?;
        failures += timeline
            .entries
            .iter()
            .filter(|entry| entry.error.is_some())
            .count();
        match args.output {
            Format::Text => print_timeline(&timeline, &scenario, context),
            Format::Json => {
                let mut report = json!(timeline);
                report["seed"] = scenario.seed.into();
                context.printer.json(&report);
            }
        }
    }
    if failures > 0 {
        let message = format!("{} failed", counted(failures, "stage run"));
        return Err(Error::of(ErrorKind::Input, message));
    }
    Ok(())
}

fn print_timeline(timeline: &Timeline, scenario: &Scenario, context: &Context) {
    let text = |pointer| {
        timeline
            .object
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    };
    let line = |text: String| context.printer.data(text + "\n");
    line(format!(
        "{} {}, seed {}",
        text("/kind"),
        text("/metadata/name"),
        scenario.seed
    ));

    let mut rows = Vec::new();
    for entry in &timeline.entries {
        let rivals = (!entry.rivals.is_empty())
            .then(|| format!("drawn against {}", entry.rivals.join(", ")));
        let warnings = entry
            .warnings
            .iter()
            .map(|warning| format!("warning: {warning}"));
        let error = entry.error.iter().map(|error| format!("error: {error}"));
        let mut told: Vec<String> = rivals
            .into_iter()
            .chain(entry.actions.iter().cloned())
            .chain(warnings)
            .chain(error)
            .collect();
        told.extend(told.is_empty().then(|| "no action".into()));
        let mut heading = Some([
            duration::format(
                entry.at - Duration::from_nanos((entry.at.subsec_nanos() % 1_000_000).into()),
            ),
            entry.actor.clone(),
        ]);
        rows.extend(told.into_iter().map(|what| {
            let [time, actor] = heading.take().unwrap_or_default();
            [time, actor, what]
        }));
    }
    if !rows.is_empty() {
        context.printer.table(["TIME", "BY", "WHAT"], &rows);
    }

    let phase = Some(text("/status/phase"))
        .filter(|phase| !phase.is_empty())
        .map(|phase| format!(", in phase {phase}"))
        .unwrap_or_default();
    line(match timeline.ending {
        Ending::Gone => "It is gone.".into(),
        Ending::AtRest => format!("It is at rest{phase}."),
        Ending::OutOfTime => format!(
            "It is still waiting after {}{phase}; --until goes further.",
            duration::format(scenario.until)
        ),
        Ending::OutOfTurns => format!("It does not come to rest{phase}; the play stops here."),
    });
    let has_settled = matches!(text("/status/phase"), "Succeeded" | "Failed" | "Bound");
    if timeline.ending == Ending::AtRest && !has_settled {
        timeline
            .stages
            .iter()
            .filter(|report| !report.matches)
            .for_each(|report| line(report.to_string()));
    }
}
