//! `kwokctl stage list` and `show`.

use anyhow::bail;
use kwok_api::{Document, nearest, yaml};
use kwok_engine::builtin::Set;
use kwok_engine::{InForce, Stage};
use serde_json::{Value, json};

use super::{BuiltIn, Format, Planned};
use crate::context::Context;
use crate::simulation::{self, Simulation};

#[derive(clap::Args)]
pub(crate) struct ListArgs {
    #[arg(
        short,
        long,
        value_enum,
        default_value = "text",
        help = "How to print the lists"
    )]
    output: Format,
}

#[derive(clap::Args)]
pub(crate) struct ShowArgs {
    /// Built-in sets, such as `general`, or stages, such as `node-initialize`
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

pub(super) async fn list(args: &ListArgs, context: &Context) -> anyhow::Result<()> {
    let (stages, whose) = current(context).await?;
    let sets = Set::ALL.map(|set| [set.name().to_owned(), set.description().to_owned()]);
    let stages: Vec<_> = stages
        .stages
        .iter()
        .map(|stage| {
            [
                stage.name().to_owned(),
                stage.resource().to_string(),
                source(stage),
            ]
        })
        .collect();
    if args.output == Format::Json {
        context.printer.json(&json!({
            "sets": sets.map(|[name, description]| json!({"name": name, "description": description})),
            "stages": stages.iter().map(|[name, kind, source]| json!({"name": name, "kind": kind, "source": source})).collect::<Value>(),
        }));
        return Ok(());
    }
    context.printer.table(["SET", "WHAT IT DOES"], &sets);
    context.printer.data(format!("\nIn force in {whose}:\n"));
    context.printer.table(["STAGE", "KIND", "SOURCE"], &stages);
    Ok(())
}

pub(super) async fn show(args: &ShowArgs, context: &Context) -> anyhow::Result<()> {
    let only_sets =
        !args.names.is_empty() && args.names.iter().all(|name| name.parse::<Set>().is_ok());
    let in_force = if only_sets {
        InForce::default()
    } else {
        current(context).await?.0
    };
    let in_force: Vec<&Document> = in_force
        .stages
        .iter()
        .map(|stage| stage.document())
        .collect();
    let mut texts: Vec<String> = args
        .names
        .iter()
        .map(|name| named(name, &in_force))
        .collect::<Result<_, _>>()?;
    if args.names.is_empty() {
        texts.extend(in_force.into_iter().map(as_yaml));
    }
    context.printer.data(texts.join("---\n"));
    Ok(())
}

/// A set, else a stage in force, else the first built-in stage of that name.
fn named(name: &str, in_force: &[&Document]) -> anyhow::Result<String> {
    if let Ok(set) = name.parse::<Set>() {
        return Ok(set.text());
    }
    let built_in = Set::ALL
        .into_iter()
        .map(Set::documents)
        .collect::<Result<Vec<_>, _>>()?
        .concat();
    let documents = || in_force.iter().copied().chain(&built_in);
    if let Some(document) = documents().find(|document| document.name() == name) {
        return Ok(as_yaml(document));
    }
    match nearest(
        name,
        documents()
            .map(Document::name)
            .chain(Set::ALL.map(Set::name)),
    ) {
        Some(near) => bail!("there is no set or stage `{name}`; did you mean `{near}`?"),
        None => bail!("there is no set or stage `{name}`; `kwokctl stage list` names them"),
    }
}

/// Without what the API server adds, so that the output can be edited and applied.
fn as_yaml(document: &Document) -> String {
    let metadata = json!({"name": document.name()});
    yaml::to_string(
        &json!({"apiVersion": document.api_version(), "kind": "Stage", "metadata": metadata, "spec": document.value["spec"]}),
    )
}

fn source(stage: &Stage) -> String {
    stage.builtin_set().map_or_else(
        || stage.document().origin.label().to_owned(),
        |set| format!("built-in set {set}"),
    )
}

/// The stages of the cluster, or if it does not exist those that it would be created with.
async fn current(context: &Context) -> anyhow::Result<(InForce, String)> {
    if !context.layout().dir().exists() {
        let planned = Planned::new(&[], &BuiltIn::default(), context)?;
        let whose = format!("a new cluster (there is none named {})", context.name);
        return Ok((
            kwok_engine::in_force(&planned.documents, &planned.selection)?,
            whose,
        ));
    }
    let cluster = context.cluster().await?;
    let (whose, reporter) = (
        format!("cluster {}", context.name),
        context.printer.warnings(),
    );
    let of_files = match Simulation::of(&cluster, &reporter)? {
        Some(simulation) => simulation.configuration.stages()?,
        None => {
            reporter.warn("the cluster has no simulator, so no stage is in force");
            return Ok((InForce::default(), whose));
        }
    };
    let objects = simulation::stage_objects(&cluster.client().await?, &reporter).await;
    let objects = objects.unwrap_or_else(|error| {
        reporter.warn(format_args!(
            "the cluster's Stage objects are left out, because they cannot be read: {error}"
        ));
        Vec::new()
    });
    Ok((of_files.with(objects), whose))
}
