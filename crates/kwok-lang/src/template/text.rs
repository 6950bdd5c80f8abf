//! Builds text within the limit of size.

use super::value::Val;
use crate::error::Result;
use crate::limits::check_size;

/// Appends, and fails once the text has outgrown the limit.
pub(super) fn append(out: &mut String, text: &str) -> Result<()> {
    out.push_str(text);
    check_size(out.len())
}

pub(super) fn join<'v, 'a: 'v>(
    values: impl IntoIterator<Item = &'v Val<'a>>,
    separator: &str,
) -> Result<String> {
    let mut out = String::new();
    for (index, value) in values.into_iter().enumerate() {
        append(&mut out, if index > 0 { separator } else { "" })?;
        append(&mut out, &value.to_string())?;
    }
    Ok(out)
}
