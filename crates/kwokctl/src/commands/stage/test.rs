//! `kwokctl stage test`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use kwok_api::kubelet_step::Wait;
use kwok_api::{Document, config, duration, yaml};
use kwok_engine::timeline::{Ending, Scenario, Timeline};
use kwok_engine::{InForce, ResourceRef};
use serde_json::{Value, json};

use super::{BuiltIn, Format, Planned, counted};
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
    /// Match once, and print what each candidate would write, in the format of upstream KWOK's stage tests
    #[arg(long, conflicts_with_all = ["seed", "delete_after", "until", "start", "job_run_for"])]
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

pub(super) fn run(args: &Args, context: &Context) -> anyhow::Result<()> {
    let mut planned = Planned::new(&args.files, &args.built_in, context)?;
    let documents = config::read(&args.object)?
        .into_iter()
        .flat_map(Document::into_items);
    let (stages, objects): (Vec<_>, Vec<_>) =
        documents.partition(|document| document.kind() == "Stage");
    planned.documents.extend(stages);
    if objects.is_empty() {
        bail!(
            "{} has no object to play; name the object first and the Stage files after it",
            args.object.display()
        );
    }
    let stages = kwok_engine::in_force(&planned.documents, &planned.selection)?;
    stages
        .warnings
        .iter()
        .for_each(|warning| context.printer.warn(warning));
    let objects = playable(&objects, &stages, context)?;
    if args.once {
        return objects
            .iter()
            .try_for_each(|object| print_round(&stages, object, args.output, context));
    }

    let scenario = Scenario {
        start: args.start,
        seed: args.seed.unwrap_or_else(|| rand::random::<u32>().into()),
        delete_after: args.delete_after,
        until: args.until,
        job_run_for: args.job_run_for.unwrap_or(planned.job_run_for),
    };
    let mut failures = 0;
    for object in &objects {
        let stages = stages.of_kind(&ResourceRef::of(object));
        let timeline = kwok_sim::offline::play(&stages, object, &scenario)?;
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
        bail!("{} failed", counted(failures, "stage run"));
    }
    Ok(())
}

/// The objects that have stages, and in place of a workload that has none, one of its pods.
fn playable(
    documents: &[Document],
    stages: &InForce,
    context: &Context,
) -> anyhow::Result<Vec<Value>> {
    let mut objects = Vec::new();
    for document in documents {
        let resource = ResourceRef::of(&document.value);
        if resource.kind.is_empty() {
            bail!(document.error("", "the object has no kind"));
        }
        let has_stages = !stages.of_kind(&resource).stages().is_empty();
        match has_stages
            .then(|| document.value.clone())
            .or_else(|| pod_of(document))
        {
            Some(object) => objects.push(object),
            None => context.printer.warn(format_args!(
                "no stage is for {resource}, so {} is left out",
                document.name()
            )),
        }
    }
    if objects.is_empty() {
        bail!(
            "no object has stages; name a Stage file after the object, or add a set with --stages"
        );
    }
    Ok(objects)
}

fn pod_of(workload: &Document) -> Option<Value> {
    let (template, owner) = match workload.kind() {
        "CronJob" => ("/spec/jobTemplate/spec/template", "Job"),
        "Deployment" => ("/spec/template", "ReplicaSet"),
        kind => ("/spec/template", kind),
    };
    let template = workload
        .value
        .pointer(template)
        .filter(|template| template["spec"]["containers"].is_array())?;
    Some(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": format!("{}-0", workload.name()),
            "namespace": workload.value["metadata"]["namespace"],
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
            "finalizers": template["metadata"]["finalizers"],
            "ownerReferences": [{"apiVersion": workload.api_version(), "kind": owner, "name": workload.name(), "uid": "owner", "controller": true}],
        },
        "spec": template["spec"],
    }))
}

fn print_round(
    stages: &InForce,
    object: &Value,
    format: Format,
    context: &Context,
) -> anyhow::Result<()> {
    let round = kwok_engine::dry_run(stages.stages.iter().map(|stage| stage.document()), object)?;
    match format {
        Format::Text => context
            .printer
            .data(format!("---\n{}", yaml::to_string(&round))),
        Format::Json => context.printer.json(&round),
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
