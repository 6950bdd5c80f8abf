//! CEL expressions.
//!
//! The `cel` crate parses. Checking and evaluation are done here, on the JSON in place, with Go's
//! typed view of Pods and Nodes and within the limits.

mod check;
#[cfg(test)]
mod cost_tests;
mod eval;
mod functions;
mod operators;
#[cfg(test)]
mod tests;
mod value;

use std::fmt;

use ::cel::IdedExpr;
use ::cel::parser::Parser;
use jiff::Timestamp;
use rand::RngCore;

pub use self::value::{Value, zero_time};
use crate::error::{Error, Result, bail, one_line};
use crate::limits::{check_program_length, on_large_stack};
use crate::schema::Schema;

/// Answers calls of the functions named in [`Program::compile`]. A method's receiver comes first.
pub type Functions<'f> = dyn FnMut(&str, &[Value], &mut dyn RngCore) -> Result<f64> + 'f;

pub struct Program {
    source: String,
    tree: IdedExpr,
    variables: Vec<(&'static str, &'static Schema)>,
    result_type: Option<&'static str>,
}

impl Program {
    /// A program whose one variable is `self`, typed if there is a schema.
    pub fn for_stage(source: &str, schema: Option<&'static Schema>) -> Result<Self> {
        Self::compile(source, &[("self", schema.unwrap_or(&Schema::Any))], &[])
    }

    /// `functions` names those that the caller adds, all of which give a double.
    pub fn compile(
        source: &str,
        variables: &[(&'static str, &'static Schema)],
        functions: &[&str],
    ) -> Result<Self> {
        check_program_length(source)?;
        if source.trim().is_empty() {
            bail!("it is empty");
        }
        on_large_stack(|| {
            let tree =
                Parser::new()
                    .parse(source)
                    .map_err(|errors| match errors.errors.first() {
                        Some(error) => {
                            let cause = error.msg.split(" expecting ").next().unwrap_or_default();
                            Error::new(cause)
                                .at_line(usize::try_from(error.pos.0).unwrap_or(1).max(1))
                        }
                        None => Error::new("syntax error"),
                    })?;
            let result_type = check::check(&tree, variables, functions)?;
            Ok(Self {
                source: source.to_owned(),
                tree,
                variables: variables.to_vec(),
                result_type,
            })
        })
    }

    /// The type of the result, where it is known before evaluation.
    pub fn result_type(&self) -> Option<&'static str> {
        self.result_type
    }

    /// May say yes when the name is only part of a string or of another name.
    pub fn reads(&self, variable: &str) -> bool {
        self.source.contains(variable)
    }

    pub fn evaluate_on<'a>(
        &'a self,
        object: &'a serde_json::Value,
        now: Timestamp,
        rng: &mut dyn RngCore,
    ) -> Result<Value<'a>> {
        self.evaluate(
            &[object],
            &mut |name, _, _| bail!("unknown function `{name}`"),
            now,
            rng,
        )
    }

    /// `objects` are the values of the variables, in the order of their declaration.
    pub fn evaluate<'a>(
        &'a self,
        objects: &[&'a serde_json::Value],
        functions: &mut Functions,
        now: Timestamp,
        rng: &mut dyn RngCore,
    ) -> Result<Value<'a>> {
        let variables = self
            .variables
            .iter()
            .zip(objects)
            .map(|((name, schema), object)| (*name, Value::view(object, schema)));
        eval::evaluate(&self.tree, variables.collect(), functions, now, rng)
    }
}

/// On one line.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&one_line(&self.source))
    }
}
