//! Runs any jq program on jaq, within the limits.
//!
//! jaq has no limits of its own, but it asks its context for the program at every step. That is
//! where the budget is charged, and where a run that has spent it is unwound.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::LazyLock;

use jaq_core::box_iter::box_once;
use jaq_core::data::HasLut;
use jaq_core::load::parse::{Def, Term};
use jaq_core::load::{Arena, File, Loader};
use jaq_core::native::{self, Fun, bome, v};
use jaq_core::{Compiler, Ctx, DataT, Lut, RunPtr, Vars};
use jaq_json::{Num, Val};
use jiff::Timestamp;
use serde_json::Value;

use super::convert::{to_jaq, to_json, without_managed_fields};
use super::rewrite::{self, Author};
use crate::Subject;
use crate::error::{Error, Result, bail, did_you_mean};
use crate::limits::{Budget, ITEM_SIZE, check_size, deeper, on_large_stack};

/// How much stack a run may take: on the caller's thread, and on one of its own.
const SHARED_STACK: usize = 256 << 10;
const OWN_STACK: usize = 16 << 20;
/// Natives that reach outside the program, or that loop without taking steps.
const REPLACED: [&str; 5] = ["env", "halt", "now", "range", "input"];

pub(super) struct Filter {
    compiled: jaq_core::Filter<Metered>,
    /// It defines functions, so it can recurse, and can build chains of closures that are deep to drop.
    defines_functions: bool,
    reads_managed_fields: bool,
}

struct Metered;

struct Run<'a> {
    lut: &'a Lut<Metered>,
    now: Timestamp,
    budget: Budget,
    stack_start: usize,
    stack_size: usize,
}

/// Why a run was unwound.
enum Stop {
    Limit(Error),
    OutOfStack,
}

impl DataT for Metered {
    type V<'a> = Val;
    type Data<'a> = &'a Run<'a>;
}

impl<'a> HasLut<'a, Metered> for &'a Run<'a> {
    fn lut(&self) -> &'a Lut<Metered> {
        enforce(self.budget.step());
        if self.stack_start.abs_diff(stack_position()) > self.stack_size {
            resume_unwind(Box::new(Stop::OutOfStack));
        }
        self.lut
    }
}

fn stack_position() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Unwinds rather than returns, so that the program's `try` cannot catch it.
fn enforce<T>(check: Result<T>) -> T {
    check.unwrap_or_else(|error| resume_unwind(Box::new(Stop::Limit(error))))
}

static LIBRARY: LazyLock<Vec<Def>> = LazyLock::new(|| {
    let parse = |code| {
        jaq_core::load::parse(code, |parser| parser.defs()).expect("the prelude is valid jq")
    };
    let range = parse(
        "def range($from; $to; $by): def go: if ($by > 0 and . < $to) or ($by < 0 and . > $to) then ., (. + $by | go) else [][] end; $from | go;",
    );
    let jaq = jaq_core::defs()
        .chain(jaq_std::defs())
        .chain(jaq_json::defs())
        .filter(|def| !def.name.starts_with("halt"));
    let mut library: Vec<Def> = range
        .into_iter()
        .chain(jaq)
        .chain(parse(include_str!("prelude.jq")))
        .collect();
    library
        .iter_mut()
        .for_each(|def| rewrite::definition(def, Author::Library));
    library
});

fn natives() -> impl Iterator<Item = Fun<Metered>> {
    let own: [native::Filter<RunPtr<Metered>>; 4] = [
        ("now", v(0), |cv| {
            box_once(Ok(Val::from(cv.0.data().now.as_duration().as_secs_f64())))
        }),
        ("_measure", v(0), |cv| {
            enforce(size(&cv.1).and_then(|size| cv.0.data().budget.spend(size)));
            box_once(Ok(cv.1))
        }),
        ("_multiply", v(2), |mut cv| {
            let (right, left) = (cv.0.pop_var(), cv.0.pop_var());
            if let (Val::TStr(text) | Val::BStr(text), Val::Num(times))
            | (Val::Num(times), Val::TStr(text) | Val::BStr(text)) = (&left, &right)
            {
                let times = times.to_string().parse::<f64>().unwrap_or(0.0);
                enforce(check_size((text.len() as f64 * times) as usize));
            }
            bome(left * right)
        }),
        ("_make_path", v(1), |mut cv| {
            if let Val::Arr(path) = cv.0.pop_var() {
                enforce(deeper(path.len()));
                make_path(&mut cv.1, &path);
            }
            box_once(Ok(cv.1))
        }),
    ];
    let jaq = jaq_core::funs()
        .chain(jaq_std::funs())
        .chain(jaq_json::funs());
    jaq.filter(|(name, ..)| !REPLACED.contains(name))
        .chain(own.into_iter().map(native::run::<Metered>))
}

impl Filter {
    pub(super) fn new(mut term: Term<&str>, source: &str) -> Result<Self> {
        let defines_functions = inspect(&mut term, 0)?;
        let mut main = Def {
            name: "_main",
            args: Vec::new(),
            body: term,
        };
        rewrite::definition(&mut main, Author::User);
        let arena = Arena::default();
        let library = <[Def<&str>]>::iter(&LIBRARY).cloned();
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
            .with_funs(natives())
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
        })
    }

    pub(super) fn run(&self, subject: &Subject, now: Timestamp) -> Result<Vec<Value>> {
        let input = match self.reads_managed_fields {
            true => to_jaq(subject.object()),
            false => subject.jq_view(without_managed_fields),
        };
        if !self.defines_functions
            && let Some(result) = self.attempt(input.clone(), now, SHARED_STACK)
        {
            return result;
        }
        on_large_stack(|| {
            self.attempt(input, now, OWN_STACK)
                .unwrap_or_else(|| Err(Error::limit("16 MiB of recursion")))
        })
    }

    /// `None` if the stack ran out.
    fn attempt(&self, input: Val, now: Timestamp, stack_size: usize) -> Option<Result<Vec<Value>>> {
        let run = Run {
            lut: &self.compiled.lut,
            now,
            budget: Budget::new(),
            stack_start: stack_position(),
            stack_size,
        };
        let outputs = catch_unwind(AssertUnwindSafe(|| {
            let mut total = 0;
            let convert = |output: jaq_core::ValX<Val>| match output {
                Ok(value) => {
                    total += size(&value)?;
                    check_size(total).map(|()| to_json(&value))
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
                .run((Ctx::<Metered>::new(&run, Vars::new([])), input))
                .map(convert)
                .collect()
        }));
        match outputs.map_err(|payload| payload.downcast::<Stop>().map(|stop| *stop)) {
            Ok(result) => Some(result),
            Err(Ok(Stop::OutOfStack)) => None,
            Err(Ok(Stop::Limit(error))) => Some(Err(error)),
            Err(Err(_)) => Some(Err(Error::new("the jq interpreter failed"))),
        }
    }
}

/// Checks the nesting, and says whether the program has a `def`.
fn inspect(term: &mut Term<&str>, depth: usize) -> Result<bool> {
    let depth = deeper(depth)?;
    let mut result = Ok(matches!(term, Term::Def(..)));
    rewrite::for_each_child(term, &mut |child| {
        result = result
            .clone()
            .and_then(|found| Ok(inspect(child, depth)? || found));
    });
    result
}

fn undefined(name: &str, kind: &str) -> Error {
    Error::new(match name {
        "env" | "$ENV" => {
            format!("`{name}` is not available: programs cannot read the simulator's environment")
        }
        "halt" | "halt_error" | "input" | "inputs" => format!("`{name}` is not available"),
        _ => {
            let known: Vec<&str> = LIBRARY
                .iter()
                .map(|def| def.name)
                .chain(natives().map(|(name, ..)| name))
                .collect();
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

fn size(value: &Val) -> Result<usize> {
    fn add(value: &Val, total: &mut usize, depth: usize) -> Result<()> {
        *total += ITEM_SIZE;
        match value {
            Val::TStr(text) | Val::BStr(text) => *total += text.len(),
            // Multiplying and printing big numbers takes far more than linear time.
            Val::Num(Num::BigInt(number)) => {
                *total += usize::try_from(number.bits()).unwrap_or(usize::MAX / 1024) * 256
            }
            Val::Arr(items) => items
                .iter()
                .try_for_each(|item| add(item, total, deeper(depth)?))?,
            Val::Obj(entries) => entries
                .iter()
                .flat_map(|(key, item)| [key, item])
                .try_for_each(|item| add(item, total, deeper(depth)?))?,
            _ => {}
        }
        check_size(*total)
    }
    let mut total = 0;
    add(value, &mut total, 0).map(|()| total)
}

fn make_path(value: &mut Val, path: &[Val]) {
    let Some((key, rest)) = path.split_first() else {
        return;
    };
    let index = if let Val::Num(number) = key {
        number
            .as_isize()
            .and_then(|index| usize::try_from(index).ok())
    } else {
        None
    };
    match (&*value, key) {
        (Val::Null, Val::TStr(_)) => *value = Val::obj(Default::default()),
        (Val::Null, Val::Num(_)) => *value = Val::Arr(Default::default()),
        _ => {}
    }
    match (value, index) {
        (Val::Obj(entries), None) if !rest.is_empty() => make_path(
            jaq_json::Rc::make_mut(entries)
                .entry(key.clone())
                .or_default(),
            rest,
        ),
        (Val::Arr(items), Some(index)) => {
            enforce(check_size(index.saturating_mul(ITEM_SIZE)));
            let items = jaq_json::Rc::make_mut(items);
            items.resize(items.len().max(index + 1), Val::Null);
            make_path(&mut items[index], rest);
        }
        _ => {}
    }
}
