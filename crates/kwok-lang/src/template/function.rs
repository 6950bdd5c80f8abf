//! How template functions are declared and called.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use rand::RngCore;

use super::value::{Dict, Val};
use crate::error::{Error, Result, bail};
use crate::limits::{Budget, Cost};
use crate::regex::Regexes;

/// For an arity without an upper end.
pub(super) const MANY: usize = usize::MAX;

type Run = for<'a> fn(&mut Call<'a, '_>) -> Result<Val<'a>>;

pub(super) struct Function {
    /// Its name, then any aliases, separated by spaces.
    names: &'static str,
    pub(super) arity: RangeInclusive<usize>,
    /// Paid for the arguments before `run` is called.
    pub(super) cost: Cost,
    pub(super) run: Run,
}

/// The parser has checked the arity, so `run` may index the arguments that it requires.
pub(super) const fn function(
    names: &'static str,
    arity: RangeInclusive<usize>,
    cost: Cost,
    run: Run,
) -> Function {
    Function {
        names,
        arity,
        cost,
        run,
    }
}

pub(super) struct Call<'a, 'c> {
    pub(super) args: &'c [Val<'a>],
    pub(super) now: Timestamp,
    pub(super) rng: &'c mut dyn RngCore,
    pub(super) budget: &'c Budget,
    pub(super) regexes: &'c Regexes,
    pub(super) changed: &'c mut Vec<Dict<'a>>,
}

impl<'c> Call<'_, 'c> {
    pub(super) fn text(&self, index: usize) -> Result<Cow<'c, str>> {
        self.args[index].text()
    }

    pub(super) fn int(&self, index: usize) -> Result<i64> {
        self.args[index].pay(Cost::Parse, self.budget)?;
        match &self.args[index] {
            number if number.as_number().is_some() => Ok(number.to_int()),
            other => bail!("expected an integer, found {}", other.describe()),
        }
    }

    /// Any value as text, for a function that has not paid for looking inside its arguments.
    pub(super) fn printed(&self, value: &Val) -> Result<String> {
        value.pay(Cost::Copy, self.budget)?;
        Ok(value.to_string())
    }

    /// A number of things of `size` each that the function is about to build.
    pub(super) fn count(&self, index: usize, size: usize) -> Result<usize> {
        let count =
            usize::try_from(self.int(index)?).map_err(|_| Error::new("the count is negative"))?;
        self.budget
            .value(count.saturating_mul(size))
            .map(|()| count)
    }
}

impl Function {
    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split(' ')
    }

    pub(super) fn name(&self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    pub(super) fn mutates(&self) -> bool {
        matches!(self.name(), "set" | "unset" | "merge" | "mergeOverwrite")
    }

    pub(super) fn check_arity(&self, given: usize) -> Result<()> {
        let wanted = match (*self.arity.start(), *self.arity.end()) {
            _ if self.arity.contains(&given) => return Ok(()),
            (least, MANY) => format!("at least {least}"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} to {most}"),
        };
        bail!(
            "wrong number of arguments for `{}`: it takes {wanted} and is given {given}",
            self.name()
        )
    }
}
