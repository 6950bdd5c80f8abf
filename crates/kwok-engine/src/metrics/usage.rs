//! One entry of a ResourceUsage or ClusterResourceUsage.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kwok_api::metrics::ContainerUsage;
use kwok_api::object::{name, namespace};
use kwok_api::{Diagnostic, Document, Quantity};
use kwok_lang::cel::{Program, Value};
use kwok_lang::{Result, bail};
use rand::RngCore;
use serde_json::Value as Json;

use super::{Compiler, Dimension, Gives, as_number, message_about};

/// How much of each resource some containers use. Cheap to clone.
#[derive(Clone)]
pub struct Usage(Arc<Entry>);

struct Entry {
    /// The kind and name of its document.
    origin: String,
    containers: Vec<String>,
    resources: BTreeMap<String, Amount>,
}

enum Amount {
    Fixed(Quantity),
    Computed(Program),
}

impl Usage {
    /// `index` is the entry's place in the document's `spec.usages`.
    pub fn compile(
        entry: ContainerUsage,
        index: usize,
        document: &Document,
    ) -> Result<Self, Diagnostic> {
        let compiler = Compiler {
            document,
            dimension: Dimension::Container,
            functions: &[],
        };
        let mut resources = BTreeMap::new();
        for (resource, given) in entry.usage {
            let path = format!("spec.usages[{index}].usage.{resource}");
            let amount = match (given.value, given.expression) {
                (Some(value), _) if value >= Quantity::ZERO => Amount::Fixed(value),
                (None, Some(source)) => Amount::Computed(compiler.program(
                    &format!("{path}.expression"),
                    &source,
                    Gives::Number,
                )?),
                _ => return Err(document.error(
                    path,
                    message_about(
                        document,
                        format!(
                            "{resource} needs an `expression`, or a `value` that is not negative"
                        ),
                    ),
                )),
            };
            resources.insert(resource, amount);
        }
        let origin = format!("{} {}", document.kind(), document.name());
        Ok(Self(Arc::new(Entry {
            origin,
            containers: entry.containers,
            resources,
        })))
    }

    /// Empty for an entry that serves every container which no other one names.
    pub fn containers(&self) -> &[String] {
        &self.0.containers
    }

    /// Whether [`Self::of`] may look at the node. If not, it need not be fetched.
    pub fn reads_node(&self) -> bool {
        self.0
            .resources
            .values()
            .any(|amount| matches!(amount, Amount::Computed(program) if program.reads("node")))
    }

    /// What a container uses of a resource now: CPU in cores, memory in bytes, and 0 if unlisted.
    pub fn of(
        &self,
        resource: &str,
        [node, pod, container]: [&Json; 3],
        now: Timestamp,
        rng: &mut dyn RngCore,
    ) -> Result<Quantity> {
        let program = match self.0.resources.get(resource) {
            None => return Ok(Quantity::ZERO),
            Some(Amount::Fixed(amount)) => return Ok(*amount),
            Some(Amount::Computed(program)) => program,
        };
        let value = program.evaluate(
            &[node, pod, container],
            &mut |name, _, _| bail!("unknown function `{name}`"),
            now,
            rng,
        );
        let amount = value.and_then(|value| match (as_number(&value)?, value) {
            (number, _) if !(number >= 0.0 && number.is_finite()) => {
                bail!("it gives {number}, which is not an amount")
            }
            (_, Value::Quantity(amount)) => Ok(amount),
            (number, _) => Ok(Quantity::from_f64(number)),
        });
        let namespace = namespace(pod);
        amount.map_err(|error| {
            error.within(format_args!(
                "{}: the {resource} of pod {namespace}/{} counts as 0",
                self.0.origin,
                name(pod)
            ))
        })
    }
}
