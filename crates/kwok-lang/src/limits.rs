//! What one run of a template or expression may use. The limits count work, never time, so a
//! program stops at the same point on every machine.

use std::cell::Cell;

use crate::error::{Error, Result};

pub(crate) const MAX_STEPS: usize = 200_000;
/// The size of one value or of a template's output. etcd refuses objects of less than half this.
pub(crate) const MAX_SIZE: usize = 4 << 20;
/// Nesting of values, of syntax and of template calls.
pub(crate) const MAX_DEPTH: usize = 100;
/// The length of a jq or CEL program.
const MAX_PROGRAM_LENGTH: usize = 16 << 10;
/// What a list item or map entry adds to a value's size, besides its content.
pub(crate) const ITEM_SIZE: usize = 16;
const BYTES_PER_STEP: usize = 1024;

/// The work left to one run.
pub(crate) struct Budget(Cell<usize>);

impl Budget {
    pub(crate) fn new() -> Self {
        Self(Cell::new(MAX_STEPS * BYTES_PER_STEP))
    }

    pub(crate) fn step(&self) -> Result<()> {
        self.spend(BYTES_PER_STEP)
    }

    /// Pays for reading or building so many bytes.
    pub(crate) fn spend(&self, bytes: usize) -> Result<()> {
        let left = self.0.get().checked_sub(bytes);
        self.0.set(left.unwrap_or(0));
        left.map(drop)
            .ok_or_else(|| Error::limit(format_args!("{MAX_STEPS} steps")))
    }

    /// Pays for one value, which must also be of a permitted size.
    pub(crate) fn value(&self, size: usize) -> Result<()> {
        check_size(size)?;
        self.spend(size)
    }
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
pub(crate) fn deeper(depth: usize) -> Result<usize> {
    if depth >= MAX_DEPTH {
        return Err(Error::limit(format_args!("{MAX_DEPTH} levels of nesting")));
    }
    Ok(depth + 1)
}

pub(crate) fn check_program_length(source: &str) -> Result<()> {
    if source.len() > MAX_PROGRAM_LENGTH {
        return Err(Error::limit(format_args!(
            "{} KiB for a program",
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

/// Compiles a regular expression whose pattern a user's program chose, and pays for it.
pub(crate) fn regex(pattern: &str, budget: &Budget) -> Result<regex::Regex> {
    budget.spend(100 * BYTES_PER_STEP + pattern.len() * 64)?;
    regex::RegexBuilder::new(pattern)
        .size_limit(1 << 20)
        .build()
        .map_err(|error| {
            let text = error.to_string();
            let cause = text
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            Error::new(format!("invalid regular expression {pattern:?}: {cause}"))
        })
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
