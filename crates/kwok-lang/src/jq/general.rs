//! Runs any jq program on jaq, within the limits.

use std::panic::{AssertUnwindSafe, catch_unwind};

use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::load::{Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars};
use jaq_json::Val;
use jiff::Timestamp;
use serde_json::Value;

use super::convert::{to_jaq, to_json, without_managed_fields};
use super::meter::{self, Extent};
use super::run::{Data, Run, stack_position};
use super::value::Metered;
use super::{library, rewrite};
use crate::Subject;
use crate::error::{Error, Result, bail, did_you_mean};
use crate::limits::{Cost, MAX_STEPS, STEP, deeper, on_large_stack};

/// What a run may take of stack and of steps.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub(super) stack: usize,
    pub(super) steps: usize,
}

/// Few steps, since each can add a link to a chain that jaq drops by recursion.
const ON_CALLERS_THREAD: Allowance = Allowance {
    stack: 256 << 10,
    steps: 2000,
};
pub(super) const ON_OWN_THREAD: Allowance = Allowance {
    stack: 16 << 20,
    steps: MAX_STEPS,
};

pub(super) struct Filter {
    compiled: jaq_core::Filter<Data>,
    /// It defines functions, so it can recurse, and can build chains of closures that are deep to drop.
    defines_functions: bool,
    reads_managed_fields: bool,
    step_cost: usize,
}

impl Filter {
    pub(super) fn new(mut term: Term<&str>, source: &str) -> Result<Self> {
        let defines_functions = inspect(&mut term, 0)?;
        let mut main = Def {
            name: "_main",
            args: Vec::new(),
            body: term,
        };
        rewrite::assignments(&mut main.body);
        let arena = Arena::default();
        let library = <[Def<&str>]>::iter(&library::DEFINITIONS).cloned();
        let Ok(modules) = Loader::new(library.chain([main])).load(
            &arena,
            File {
                code: "_main",
                path: (),
            },
        ) else {
            bail!("it could not be loaded");
        };
        let compiled = Compiler::default()
            .with_funs(library::natives())
            .compile(modules)
            .map_err(|errors| {
                let first = errors.into_iter().flat_map(|(_, errors)| errors).next();
                first.map_or(Error::new("it could not be compiled"), |(name, kind)| {
                    undefined(name, kind.as_str())
                })
            })?;
        Ok(Self {
            compiled,
            defines_functions,
            reads_managed_fields: source.contains("managedFields"),
            // jaq finds a variable or an argument by walking past all the others.
            step_cost: STEP + 8 * source.matches(['$', ';']).count(),
        })
    }

    pub(super) fn run(&self, subject: &Subject, now: Timestamp) -> Result<Vec<Value>> {
        let input = match self.reads_managed_fields {
            true => to_jaq(subject.object()),
            false => subject.jq_view(without_managed_fields),
        };
        if !self.defines_functions {
            match self.attempt(input.clone(), now, ON_CALLERS_THREAD) {
                Err(error) if error.is_limit() => {}
                result => return result,
            }
        }
        on_large_stack(|| self.attempt(input, now, ON_OWN_THREAD))
    }

    pub(super) fn attempt(
        &self,
        input: Val,
        now: Timestamp,
        allowance: Allowance,
    ) -> Result<Vec<Value>> {
        meter::begin(allowance.steps);
        let run = Run {
            lut: &self.compiled.lut,
            now,
            regexes: Default::default(),
            step_cost: self.step_cost,
            stack_start: stack_position(),
            stack_size: allowance.stack,
        };
        let outputs = catch_unwind(AssertUnwindSafe(|| {
            let mut all = Extent::default();
            let convert = |output: jaq_core::ValX<Metered>| match output {
                Ok(Metered(value)) => {
                    all.add(&value, 0);
                    Extent::of(&value).pay(Cost::Copy);
                    Ok(to_json(&value))
                }
                Err(exception) => Err(Error::new(
                    exception
                        .get_err()
                        .map_or("the program stopped".into(), |error| {
                            error.to_string().chars().take(300).collect::<String>()
                        }),
                )),
            };
            self.compiled
                .id
                .run((Ctx::<Data>::new(&run, Vars::new([])), Metered(input)))
                .map(convert)
                .collect()
        }));
        outputs.unwrap_or_else(|payload| match payload.downcast::<Error>() {
            Ok(limit) => Err(*limit),
            Err(_) => Err(Error::new("the jq interpreter failed")),
        })
    }
}

/// Checks the nesting, and says whether the program has a `def`.
fn inspect(term: &mut Term<&str>, depth: usize) -> Result<bool> {
    let depth = deeper(depth)?;
    match term {
        // jaq recurses for each part of a path.
        Term::Path(_, path) => deeper(path.0.len().saturating_sub(1)).map(drop)?,
        Term::BinOp(_, BinaryOp::Pipe(Some(pattern)), _) | Term::Fold(_, _, pattern, _) => {
            check_nesting(pattern, 0)?
        }
        _ => {}
    }
    let mut result = Ok(matches!(term, Term::Def(..)));
    rewrite::for_each_child(term, &mut |child| {
        result = result
            .clone()
            .and_then(|found| Ok(inspect(child, depth)? || found));
    });
    result
}

fn check_nesting(pattern: &Pattern<&str>, depth: usize) -> Result<()> {
    match pattern {
        Pattern::Var(_) => Ok(()),
        Pattern::Arr(items) => items
            .iter()
            .try_for_each(|item| check_nesting(item, deeper(depth)?)),
        Pattern::Obj(entries) => entries
            .iter()
            .try_for_each(|(_, item)| check_nesting(item, deeper(depth)?)),
    }
}

fn undefined(name: &str, kind: &str) -> Error {
    Error::new(match name {
        "env" | "$ENV" => {
            format!("`{name}` is not available: programs cannot read the simulator's environment")
        }
        "halt" | "halt_error" | "input" | "inputs" => format!("`{name}` is not available"),
        _ => {
            let known: Vec<&str> = library::signatures().map(|(name, _)| name).collect();
            match known.contains(&name) {
                true => format!("`{name}` is given the wrong number of arguments"),
                false if kind == "filter" => {
                    let advice = did_you_mean(name, known);
                    format!(
                        "unknown function `{name}`{advice} (a path starts with a dot, and a key with `-` or `/` is written .[\"key\"])"
                    )
                }
                false => format!("undefined {kind} `{name}`"),
            }
        }
    })
}
