//! The requirements that make up a selector.

use std::fmt;

use jiff::Timestamp;
use kwok_lang::cel;
use kwok_lang::{Result, bail};
use rand::RngCore;
use serde_json::Value;

use crate::{Subject, jq};

pub(crate) enum Requirement {
    /// `map` is `labels` or `annotations`.
    Pair {
        map: &'static str,
        key: String,
        value: String,
    },
    Jq {
        program: jq::Program,
        operator: Operator,
        values: Vec<String>,
    },
    Cel(cel::Program),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Operator {
    pub(crate) const NAMES: [(&str, Self); 4] = [
        ("In", Self::In),
        ("NotIn", Self::NotIn),
        ("Exists", Self::Exists),
        ("DoesNotExist", Self::DoesNotExist),
    ];

    pub(crate) fn takes_values(self) -> bool {
        matches!(self, Self::In | Self::NotIn)
    }

    fn is_negative(self) -> bool {
        matches!(self, Self::NotIn | Self::DoesNotExist)
    }
}

impl Requirement {
    pub(crate) fn holds(
        &self,
        subject: &Subject,
        now: Timestamp,
        rng: &mut dyn RngCore,
    ) -> Result<bool> {
        match self {
            Self::Pair { map, key, value } => Ok(subject.object()["metadata"][map][key] == **value),
            Self::Jq {
                program,
                operator,
                values,
            } => {
                let mut found = false;
                let outcome = program.for_each(subject, now, &mut |output| {
                    found |= !output.is_null()
                        && (!operator.takes_values()
                            || values.iter().any(|value| equals(output, value)));
                });
                match outcome {
                    Ok(()) => Ok(found != operator.is_negative()),
                    Err(failure) if failure.is_limit() => Err(failure.into()),
                    // Files rely on this: iterating over a list that is absent is such a failure.
                    Err(_) => Ok(operator.is_negative()),
                }
            }
            Self::Cel(program) => match program.evaluate_on(subject.object(), now, rng)? {
                cel::Value::Bool(holds) => Ok(holds),
                other => bail!("gave {} where a bool is needed", other.type_name()),
            },
        }
    }

    /// Whether `other` holds whenever this does, as far as their text shows.
    pub(crate) fn implies(&self, other: &Self) -> bool {
        let (
            Self::Jq {
                program,
                operator,
                values,
            },
            Self::Jq {
                program: theirs,
                operator: wanted,
                values: listed,
            },
        ) = (self, other)
        else {
            return self.to_string() == other.to_string();
        };
        let spelling = |program: &jq::Program| {
            program
                .source()
                .split_whitespace()
                .collect::<String>()
                .replace(".[", "[")
        };
        spelling(program) == spelling(theirs)
            && match (operator, wanted) {
                (Operator::In, Operator::In) => values.iter().all(|value| listed.contains(value)),
                (Operator::NotIn, Operator::NotIn) => {
                    listed.iter().all(|value| values.contains(value))
                }
                (Operator::In | Operator::Exists, Operator::Exists) => true,
                (Operator::DoesNotExist, wanted) => wanted.is_negative(),
                _ => false,
            }
    }
}

/// Booleans and numbers equal their text; lists and maps equal nothing.
fn equals(output: &Value, value: &str) -> bool {
    match output {
        Value::String(text) => text == value,
        Value::Bool(flag) => value.parse() == Ok(*flag),
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            Some(float) => float.to_string() == value || number.to_string() == value,
            None => number.to_string() == value,
        },
        _ => false,
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pair { map, key, value } => {
                write!(f, "{} {key}={value}", map.trim_end_matches('s'))
            }
            Self::Jq {
                program,
                operator,
                values,
            } if values.is_empty() => write!(f, "{program} {operator:?}"),
            Self::Jq {
                program,
                operator,
                values,
            } => write!(f, "{program} {operator:?} {values:?}"),
            Self::Cel(program) => program.fmt(f),
        }
    }
}
