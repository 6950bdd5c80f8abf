//! Finds a template function by its name.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::function::Function;
use super::{builtins, sprig};
use crate::error::{Result, bail, did_you_mean};

pub(super) fn all() -> impl Iterator<Item = &'static Function> {
    [builtins::GO, builtins::KWOK]
        .into_iter()
        .chain(sprig::groups())
        .flatten()
}

static BY_NAME: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
    all()
        .flat_map(|function| function.names().map(move |name| (name, function)))
        .collect()
});

/// `others` are the caller's functions, which may be the nearest name.
pub(super) fn find(name: &str, others: &[&str]) -> Result<&'static Function> {
    // Sprig's `mustFirst` is `first` returning its error, which here every function does.
    let plain = name.strip_prefix("must").and_then(|rest| {
        let (first, rest) = rest.split_at_checked(1)?;
        first
            .starts_with(char::is_uppercase)
            .then(|| first.to_lowercase() + rest)
    });
    let wanted = plain.as_deref().unwrap_or(name);
    if let Some(function) = BY_NAME.get(wanted) {
        return Ok(function);
    }
    if let Some(kinds) = crate::host_functions::kind_offering(name) {
        bail!("function `{name}` is only for {kinds} stages");
    }
    if let Some(reason) = sprig::reason_for_absence(name) {
        bail!("function `{name}` is not available: {reason}");
    }
    bail!(
        "unknown function `{name}`{}",
        // Of `Quote` and `quote`, which are equally near, the last is suggested.
        did_you_mean(name, [&names(), others].concat().into_iter().rev())
    )
}

pub(super) fn names() -> Vec<&'static str> {
    all()
        .flat_map(Function::names)
        .chain(["and", "or"])
        .collect()
}
