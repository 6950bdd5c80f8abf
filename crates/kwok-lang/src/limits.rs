//! What one run of a template or expression may use. The limits count work, never time, so a
//! program stops at the same point on every machine.

use std::cell::Cell;

use crate::error::{Error, Result};

pub(crate) const MAX_STEPS: usize = 200_000;
/// The size of one value or of a template's output. etcd refuses objects of less than half this.
pub(crate) const MAX_SIZE: usize = 4 << 20;
/// Nesting of values, of syntax and of template calls.
pub(crate) const MAX_DEPTH: usize = 100;
/// The length of a jq or CEL program, or of a regular expression.
const MAX_PROGRAM_LENGTH: usize = 16 << 10;
/// What a list item or map entry adds to a value's size, besides its content.
pub(crate) const ITEM_SIZE: usize = 16;
/// The digits of one number.
const MAX_DIGITS: usize = 5000;
/// Work is counted in units, of which one is the copying of a byte, and this many are a step.
pub(crate) const STEP: usize = 1024;

/// What a function pays for each byte and each item that it is given. Every function declares one.
/// One that can do more, such as by a count or for each pair, pays for that before it does it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cost {
    /// It compares, or rearranges a list, and does not look inside the items.
    Lookup,
    /// It copies text whole, and builds something for each item.
    Copy,
    /// It reads character by character.
    Scan,
    /// It decodes, encodes or sorts.
    Parse,
    /// It allocates or searches for each character.
    Slow,
}

/// The work left to one run.
pub struct Budget(Cell<usize>);

impl Default for Budget {
    fn default() -> Self {
        Self::of_steps(MAX_STEPS)
    }
}

impl Budget {
    pub(crate) const fn of_steps(steps: usize) -> Self {
        Self(Cell::new(steps * STEP))
    }

    pub(crate) fn reset(&self, steps: usize) {
        self.0.set(steps * STEP);
    }

    pub(crate) fn step(&self) -> Result<()> {
        self.spend(STEP)
    }

    pub fn spend(&self, units: usize) -> Result<()> {
        let left = self.0.get().checked_sub(units);
        #[cfg(test)]
        SPENT.set(SPENT.get() + left.map_or(0, |_| units));
        self.0.set(left.unwrap_or(0));
        left.map(drop)
            .ok_or_else(|| Error::limit(format_args!("{MAX_STEPS} steps")))
    }

    pub(crate) fn pay(&self, cost: Cost, bytes: usize, items: usize) -> Result<()> {
        let (per_byte, per_item) = match cost {
            Cost::Lookup => (1, ITEM_SIZE),
            Cost::Copy => (2, 256),
            Cost::Scan => (8, 256),
            Cost::Parse => (32, 512),
            Cost::Slow => (256, 1024),
        };
        self.spend(
            bytes
                .saturating_mul(per_byte)
                .saturating_add(items.saturating_mul(per_item)),
        )
    }

    /// Pays for one value, which must also be of a permitted size.
    pub(crate) fn value(&self, size: usize) -> Result<()> {
        check_size(size)?;
        self.spend(size)
    }
}

#[cfg(test)]
thread_local! {
    /// All that the budgets of this thread have granted.
    pub(crate) static SPENT: Cell<usize> = const { Cell::new(0) };
}

pub(crate) fn check_digits(digits: usize) -> Result<()> {
    if digits > MAX_DIGITS {
        return Err(Error::limit(format_args!(
            "{MAX_DIGITS} digits for a number"
        )));
    }
    Ok(())
}

pub fn check_size(size: usize) -> Result<()> {
    if size > MAX_SIZE {
        return Err(Error::limit(format_args!(
            "{} MiB for a value or output",
            MAX_SIZE >> 20
        )));
    }
    Ok(())
}

/// The depth of what lies inside something at `depth`.
pub fn deeper(depth: usize) -> Result<usize> {
    if depth >= MAX_DEPTH {
        return Err(Error::limit(format_args!("{MAX_DEPTH} levels of nesting")));
    }
    Ok(depth + 1)
}

pub(crate) fn check_program_length(source: &str) -> Result<()> {
    if source.len() > MAX_PROGRAM_LENGTH {
        return Err(Error::limit(format_args!(
            "{} KiB for a program or pattern",
            MAX_PROGRAM_LENGTH >> 10
        )));
    }
    Ok(())
}

/// The size of a JSON value, as [`check_size`] counts it.
pub fn json_size(value: &serde_json::Value) -> usize {
    use serde_json::Value;
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| ITEM_SIZE + json_size(item)).sum(),
        Value::Object(map) => map
            .iter()
            .map(|(key, item)| ITEM_SIZE + key.len() + json_size(item))
            .sum(),
        _ => 0,
    }
}

/// Runs code that recurses as deeply as its input nests, such as the jq and CEL parsers, where
/// any input within the limits has room. Untouched stack costs no memory.
pub(crate) fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(256 << 20)
            .spawn_scoped(scope, work)
            .map_err(|error| Error::new(format!("cannot start a thread: {error}")))?
            .join()
            .unwrap_or_else(|_| Err(Error::new("the program could not be processed")))
    })
}
