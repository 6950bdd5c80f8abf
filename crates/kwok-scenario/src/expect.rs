//! `expect`: CEL over the results.

use std::collections::{BTreeMap, BTreeSet};

use kwok::Result;
use kwok_lang::cel::{self, Program};
use kwok_lang::schema::Schema;
use rand::SeedableRng;
use serde_json::{Value, json};

use crate::input::Plan;
use crate::results::{Expectation, Results, Run, Summary};

const VARIABLE: &str = "variants";

/// Finds a misspelt variant, measure or resource before the runs, and not after them.
pub(crate) fn check(plan: &Plan) -> Result<()> {
    if plan.expect.is_empty() {
        return Ok(());
    }
    // The checker takes only types that live for ever. This one is small.
    let schema = Box::leak(Box::new(schema_of(
        "variants",
        &json!(sample(plan).variants),
    )));
    for (index, source) in plan.expect.iter().enumerate() {
        let wrong = |message: &str| {
            let hint = "write a condition such as `variants.NAME.waitSeconds.p95 < 600`; a name with a dash goes in brackets, as in variants[\"a-b\"]";
            plan.file
                .mistake(&format!("spec.expect[{index}]"), message, hint)
        };
        let program = Program::compile(source, &[(VARIABLE, schema)], &[]);
        let result_type = program
            .map_err(|error| wrong(error.message()))?
            .result_type();
        if let Some(other) = result_type.filter(|name| *name != "bool") {
            return Err(wrong(&format!(
                "it gives {other}, and must give true or false"
            )));
        }
    }
    Ok(())
}

/// Results with every field that this scenario's can have.
fn sample(plan: &Plan) -> Results {
    let pools = plan.variants.iter().flat_map(|variant| &variant.pools);
    let nodes = pools.flat_map(|pool| (0..pool.replicas().max(1)).map(|index| pool.node(index)));
    let resources_of = |node: Value| node["status"]["allocatable"].as_object().cloned();
    let resources: BTreeSet<String> = nodes
        .filter_map(resources_of)
        .flatten()
        .map(|(name, _)| name)
        .collect();
    let mut run = Run::default();
    let (figures, summary) = (&mut run.figures, Some(Summary::default()));
    figures.measures.utilisation = resources.into_iter().map(|name| (name, 0.0)).collect();
    figures.measures.fragmentation = figures.measures.utilisation.clone();
    (figures.measures.wait_seconds, figures.measures.slowdown) = (summary, summary);
    (figures.step_error_seconds, figures.lag_seconds) = (summary, summary);
    figures.error = figures.measures.clone();
    let runs = plan
        .variants
        .iter()
        .map(|it| (it.name.clone(), vec![run.clone(); 2]));
    Results::new(&plan.name, runs.collect(), false)
}

fn schema_of(name: &'static str, sample: &Value) -> Schema {
    match sample {
        Value::Object(fields) if !fields.is_empty() => {
            let field = |(name, value): (&String, &Value)| {
                let name: &'static str = name.clone().leak();
                (name, schema_of(name, value))
            };
            Schema::Struct(name, fields.iter().map(field).collect::<BTreeMap<_, _>>())
        }
        _ => Schema::Any,
    }
}

pub(crate) fn evaluate(sources: &[String], results: &Results) -> Vec<Expectation> {
    let variants = json!(results.variants);
    let judge = |source: &String| {
        let verdict =
            Program::compile(source, &[(VARIABLE, &Schema::Any)], &[]).and_then(|program| {
                let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(0);
                match program.evaluate_on(&variants, jiff::Timestamp::now(), &mut rng)? {
                    cel::Value::Bool(is_met) => Ok(is_met),
                    other => Err(kwok_lang::Error::new(format!(
                        "it gives {}, not true or false",
                        other.type_name()
                    ))),
                }
            });
        let mut details = figures_read(source, &variants);
        details.extend(
            verdict
                .as_ref()
                .err()
                .map(|error| error.message().to_owned()),
        );
        Expectation {
            expression: source.trim().to_owned(),
            met: verdict.unwrap_or(false),
            detail: details.join(", "),
        }
    };
    sources.iter().map(judge).collect()
}

/// Such as `variants.pack.cost is 12.5`, for each plain path in `source`.
fn figures_read(source: &str, variants: &Value) -> Vec<String> {
    let words = source.split(|c: char| !c.is_alphanumeric() && c != '.' && c != '_');
    let figure = |path: &str| {
        let pointer = path.strip_prefix(VARIABLE)?.replace('.', "/");
        let value = variants
            .pointer(&pointer)
            .filter(|it| !it.is_object() && !it.is_array())?;
        Some(format!("{path} is {value}"))
    };
    words.filter_map(figure).collect()
}
