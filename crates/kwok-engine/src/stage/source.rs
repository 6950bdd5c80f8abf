//! Expressions that read a weight or a delay from the object.

use std::fmt;
use std::hash::{Hash, Hasher};

use jiff::{SignedDuration, Timestamp};
use kwok_lang::cel;
use rand::RngCore;
use serde_json::Value;

use crate::{Error, Subject, jq};

pub(super) enum Source {
    Jq(jq::Program),
    Cel(cel::Program),
}

/// What a source gave.
pub(crate) enum Reading {
    Absent,
    Text(String),
    /// A jq number. It has no unit, so it can be a weight but not a duration.
    Number(f64),
    /// A CEL number, bool or duration: nanoseconds, when read as a duration.
    Nanoseconds(i128),
    Time(Timestamp),
    /// A value of no useful type, or the reason that there is none.
    Unusable(String),
    /// The program was stopped for looping or growing.
    Limit(Error),
}

impl Source {
    pub(super) fn read(&self, subject: &Subject, now: Timestamp, rng: &mut dyn RngCore) -> Reading {
        match self {
            Self::Jq(program) => {
                let mut first = Reading::Absent;
                let outcome = program.for_each(subject, now, &mut |output| {
                    if matches!(first, Reading::Absent) {
                        first = match output {
                            Value::Null => Reading::Absent,
                            Value::String(text) => Reading::Text(text.clone()),
                            Value::Number(number) => {
                                Reading::Number(number.as_f64().unwrap_or_default())
                            }
                            other => Reading::Unusable(format!("gave {}", jq::type_name(other))),
                        };
                    }
                });
                match outcome {
                    Ok(()) => first,
                    Err(failure) if failure.is_limit() => Reading::Limit(failure.into()),
                    Err(_) => Reading::Absent,
                }
            }
            Self::Cel(program) => match program.evaluate_on(subject.object(), now, rng) {
                Ok(cel::Value::String(text)) => Reading::Text(text.to_string()),
                Ok(cel::Value::Bool(flag)) => Reading::Nanoseconds(flag.into()),
                Ok(cel::Value::Int(number)) => Reading::Nanoseconds(number.into()),
                Ok(cel::Value::Uint(number)) => Reading::Nanoseconds(number.into()),
                Ok(cel::Value::Double(number)) => Reading::Nanoseconds(number as i128),
                Ok(cel::Value::Duration(duration)) => {
                    Reading::Nanoseconds(SignedDuration::as_nanos(&duration))
                }
                Ok(cel::Value::Timestamp(time)) if time == cel::zero_time() => Reading::Absent,
                Ok(cel::Value::Timestamp(time)) => Reading::Time(time),
                Ok(other) => Reading::Unusable(format!("gave {}", other.type_name())),
                Err(error) if error.is_limit() => Reading::Limit(error),
                Err(error) => Reading::Unusable(format!("failed: {error}")),
            },
        }
    }

    pub(super) fn is_cel(&self) -> bool {
        matches!(self, Self::Cel(_))
    }
}

impl Reading {
    pub(crate) fn hash_into(&self, hasher: &mut impl Hasher) {
        std::mem::discriminant(self).hash(hasher);
        match self {
            Self::Absent | Self::Limit(_) => {}
            Self::Text(text) | Self::Unusable(text) => text.hash(hasher),
            Self::Number(number) => number.to_bits().hash(hasher),
            Self::Nanoseconds(nanoseconds) => nanoseconds.hash(hasher),
            Self::Time(time) => time.hash(hasher),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Jq(program) => program.fmt(f),
            Self::Cel(program) => program.fmt(f),
        }
    }
}
