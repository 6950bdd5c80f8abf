//! Paths, `select`, equality and logic, evaluated on borrowed JSON without allocating.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::ops::Cmp;
use jaq_core::path::{Opt, Part};
use serde_json::Value;

use super::{Failure, type_name};
use crate::limits::{Budget, MAX_DEPTH};

type Outcome = Result<(), Failure>;
type Emit<'e> = &'e mut dyn FnMut(&Value) -> Outcome;

pub(super) enum Filter {
    Identity,
    Literal(Value),
    Path(Box<Filter>, Vec<(Step, Opt)>),
    Pipe(Box<[Filter; 2]>),
    Select(Box<Filter>),
    /// `==` if the flag is set, otherwise `!=`.
    Equal(Box<[Filter; 2]>, bool),
    /// `or` if the flag is set, otherwise `and`: the value of the left side that decides.
    Logic(Box<[Filter; 2]>, bool),
    Not,
}

pub(super) enum Step {
    Key(String),
    Index(usize),
    Each,
}

impl Filter {
    /// `None` if the program needs more than this evaluator has.
    pub(super) fn new(term: &Term<&str>) -> Option<Self> {
        // Evaluation nests once for every part, so their number bounds the stack.
        Self::lower(term, &mut { MAX_DEPTH })
    }

    fn lower(term: &Term<&str>, parts_left: &mut usize) -> Option<Self> {
        *parts_left = parts_left.checked_sub(1)?;
        Some(match term {
            Term::Id => Self::Identity,
            Term::Str(None, parts) => Self::Literal(plain_text(parts)?.into()),
            Term::Call(name, args) => match (*name, args.as_slice()) {
                ("true" | "false", []) => Self::Literal((*name == "true").into()),
                ("null", []) => Self::Literal(Value::Null),
                ("not", []) => Self::Not,
                ("select", [condition]) => {
                    Self::Select(Box::new(Self::lower(condition, parts_left)?))
                }
                _ => return None,
            },
            Term::Path(base, path) => {
                *parts_left = parts_left.checked_sub(path.0.len())?;
                let steps = path
                    .0
                    .iter()
                    .map(|(part, opt)| Some((Step::new(part)?, *opt)));
                Self::Path(
                    Box::new(Self::lower(base, parts_left)?),
                    steps.collect::<Option<_>>()?,
                )
            }
            Term::BinOp(left, operator, right) => {
                let sides = Box::new([
                    Self::lower(left, parts_left)?,
                    Self::lower(right, parts_left)?,
                ]);
                // Numbers are left to jaq, for which 1 equals 1.0.
                let against_literal = sides.iter().any(|side| matches!(side, Self::Literal(_)));
                match operator {
                    BinaryOp::Pipe(None) => Self::Pipe(sides),
                    BinaryOp::Cmp(cmp @ (Cmp::Eq | Cmp::Ne)) if against_literal => {
                        Self::Equal(sides, matches!(cmp, Cmp::Eq))
                    }
                    BinaryOp::Or => Self::Logic(sides, true),
                    BinaryOp::And => Self::Logic(sides, false),
                    _ => return None,
                }
            }
            _ => return None,
        })
    }

    pub(super) fn for_each(&self, input: &Value, emit: &mut dyn FnMut(&Value)) -> Outcome {
        self.run(input, &Budget::default(), &mut |output| {
            emit(output);
            Ok(())
        })
    }

    fn run(&self, input: &Value, budget: &Budget, emit: Emit) -> Outcome {
        match self {
            Self::Identity => emit(input),
            Self::Literal(value) => emit(value),
            Self::Not => emit(&Value::Bool(!is_true(input))),
            Self::Path(base, steps) => {
                base.run(input, budget, &mut |value| walk(value, steps, budget, emit))
            }
            Self::Pipe(sides) => sides[0].run(input, budget, &mut |value| {
                sides[1].run(value, budget, emit)
            }),
            Self::Select(condition) => condition.run(input, budget, &mut |value| {
                if is_true(value) { emit(input) } else { Ok(()) }
            }),
            Self::Equal(sides, wanted) => sides[0].run(input, budget, &mut |left| {
                sides[1].run(input, budget, &mut |right| {
                    emit(&Value::Bool((left == right) == *wanted))
                })
            }),
            Self::Logic(sides, deciding) => sides[0].run(input, budget, &mut |left| match is_true(
                left,
            )
                == *deciding
            {
                true => emit(&Value::Bool(*deciding)),
                false => sides[1].run(input, budget, &mut |right| {
                    emit(&Value::Bool(is_true(right)))
                }),
            }),
        }
    }
}

impl Step {
    fn new(part: &Part<Term<&str>>) -> Option<Self> {
        match part {
            Part::Range(None, None) => Some(Self::Each),
            Part::Index(Term::Str(None, parts)) => plain_text(parts).map(Self::Key),
            Part::Index(Term::Num(digits)) => digits.parse().ok().map(Self::Index),
            _ => None,
        }
    }
}

fn walk(value: &Value, steps: &[(Step, Opt)], budget: &Budget, emit: Emit) -> Outcome {
    let Some(((step, opt), rest)) = steps.split_first() else {
        return emit(value);
    };
    let mut descend = |item: &Value| {
        budget.step().map_err(Failure::Other)?;
        walk(item, rest, budget, emit)
    };
    match (step, value) {
        (Step::Key(key), Value::Object(_) | Value::Null) => descend(&value[key]),
        (Step::Index(index), Value::Array(_) | Value::Null) => descend(&value[index]),
        (Step::Each, Value::Array(items)) => items.iter().try_for_each(descend),
        (Step::Each, Value::Object(fields)) => fields.values().try_for_each(descend),
        _ if matches!(opt, Opt::Optional) => Ok(()),
        (Step::Each, _) => Err(Failure::Iterate(type_name(value))),
        _ => Err(Failure::Index(type_name(value))),
    }
}

fn is_true(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

/// A string literal without interpolation.
fn plain_text(parts: &[StrPart<&str, Term<&str>>]) -> Option<String> {
    let text = |part: &StrPart<&str, _>| match part {
        StrPart::Str(text) => Some((*text).to_owned()),
        StrPart::Char(character) => Some(character.to_string()),
        StrPart::Term(_) => None,
    };
    parts.iter().map(text).collect()
}
