//! Simulated metrics: Metric and ResourceUsage, compiled and evaluated.

mod metric;
mod scrape;
mod usage;

use kwok_api::object::items;
use kwok_api::{Diagnostic, Document, Quantity, yaml};
use kwok_lang::cel::{Program, Value};
use kwok_lang::schema::{CONTAINER, NODE, POD};
use kwok_lang::{Result, bail};

pub use self::metric::Metric;
#[doc(hidden)]
pub use self::scrape::Meters;
pub use self::scrape::{Exposition, Scrape, Totals};
pub use self::usage::Usage;

/// The Metric that serves what a kubelet's `/metrics/resource` does, and the ClusterResourceUsage
/// that reads a pod's usage from its annotations.
pub fn defaults() -> Result<Vec<Document>, Diagnostic> {
    let text = concat!(
        include_str!("../../../../templates/metrics/resource.yaml"),
        "---\n",
        include_str!("../../../../templates/metrics/usage.yaml")
    );
    yaml::read_documents(text.as_bytes(), "built-in metrics")
}

/// What there is one series for. Each has the variables of those before it, and its own.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Dimension {
    Node = 1,
    Pod = 2,
    Container = 3,
}

/// What an expression must give.
#[derive(Clone, Copy)]
enum Gives {
    Text,
    Number,
}

struct Compiler<'a> {
    document: &'a Document,
    dimension: Dimension,
    functions: &'a [&'a str],
}

impl Compiler<'_> {
    fn program(&self, path: &str, source: &str, gives: Gives) -> Result<Program, Diagnostic> {
        let refuse = |line, message| {
            self.document
                .error_in_text(path, line, message_about(self.document, message))
        };
        let variables = [("node", &*NODE), ("pod", &*POD), ("container", &*CONTAINER)];
        let program = Program::compile(
            source,
            &variables[..self.dimension as usize],
            self.functions,
        )
        .map_err(|error| {
            refuse(
                error.line().unwrap_or(1),
                format!("invalid CEL expression: {}", error.message()),
            )
        })?;
        match (gives, program.result_type()) {
            (_, None) | (Gives::Text, Some("string")) => Ok(program),
            (Gives::Number, Some("int" | "uint" | "double" | "bool" | "Quantity" | "duration")) => {
                Ok(program)
            }
            (Gives::Text, Some(found)) => Err(refuse(
                1,
                format!("the expression gives {found}, but a label needs a string"),
            )),
            (Gives::Number, Some(found)) => Err(refuse(
                1,
                format!("the expression gives {found}, but a number or Quantity is needed"),
            )),
        }
    }
}

fn message_about(document: &Document, message: impl std::fmt::Display) -> String {
    format!("{} {}: {message}", document.kind(), document.name())
}

fn as_number(value: &Value) -> Result<f64> {
    Ok(match value {
        Value::Int(number) => *number as f64,
        Value::Uint(number) => *number as f64,
        Value::Double(number) => *number,
        Value::Bool(flag) => f64::from(*flag),
        Value::Quantity(amount) => Quantity::as_f64(*amount),
        Value::Duration(duration) => duration.as_nanos() as f64,
        other => bail!(
            "it gives {}, but a number or Quantity is needed",
            other.type_name()
        ),
    })
}

/// The app containers of a pod.
pub fn containers(pod: &serde_json::Value) -> &[serde_json::Value] {
    items(&pod["spec"]["containers"])
}
