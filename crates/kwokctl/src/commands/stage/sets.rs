//! `kwokctl stage list` and `show`.

use std::sync::Arc;

use kwok::Result;
use kwok::internal::{Named, Stage, stages};
use serde_json::{Value, json};

use super::Format;
use crate::context::Context;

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

pub(super) async fn list(args: &ListArgs, context: &Context) -> Result<()> {
    let stages = in_force(context).await?;
    let whose = match context.cluster.exists() {
        true => format!("cluster {}", context.cluster.name()),
        false => format!(
            "a new cluster (there is none named {})",
            context.cluster.name()
        ),
    };
    let row = |set: Named| [set.name().to_owned(), set.description().to_owned()];
    let sets: Vec<_> = Named::all().map(row).collect();
    let stages: Vec<_> = stages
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
            "sets": sets.iter().map(|[name, description]| json!({"name": name, "description": description})).collect::<Value>(),
            "stages": stages.iter().map(|[name, kind, source]| json!({"name": name, "kind": kind, "source": source})).collect::<Value>(),
        }));
        return Ok(());
    }
    context.printer.table(["SET", "WHAT IT DOES"], &sets);
    context.printer.data(format!("\nIn force in {whose}:\n"));
    context.printer.table(["STAGE", "KIND", "SOURCE"], &stages);
    Ok(())
}

pub(super) async fn show(args: &ShowArgs, context: &Context) -> Result<()> {
    let only_sets =
        !args.names.is_empty() && args.names.iter().all(|name| name.parse::<Named>().is_ok());
    let in_force = match only_sets {
        true => Vec::new(),
        false => in_force(context).await?,
    };
    let named = args.names.iter().map(|name| stages::named(name, &in_force));
    let mut texts: Vec<String> = named.collect::<Result<_>>()?;
    if args.names.is_empty() {
        texts.extend(
            in_force
                .iter()
                .map(|stage| stages::as_yaml(stage.document())),
        );
    }
    context.printer.data(texts.join("---\n"));
    Ok(())
}

fn source(stage: &Stage) -> String {
    stage.builtin_set().map_or_else(
        || stage.document().origin.label().to_owned(),
        |set| format!("built-in set {set}"),
    )
}

async fn in_force(context: &Context) -> Result<Vec<Arc<Stage>>> {
    context.settle().await?;
    stages::in_force(&context.cluster).await
}
