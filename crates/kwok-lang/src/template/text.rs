//! Builds text within the limit of size.

use serde_json::Value;

use super::value::Val;
use crate::error::Result;
use crate::limits::{Budget, Cost, check_size};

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

/// The value as JSON, once the indentation of its lines has been paid for.
pub(super) fn to_be_indented(value: &Val, budget: &Budget) -> Result<Value> {
    fn indentation(value: &Value, depth: usize) -> usize {
        let lines = |text: &str| 1 + text.matches('\n').count();
        match value {
            Value::Array(items) => {
                items
                    .iter()
                    .map(|item| indentation(item, depth + 1))
                    .sum::<usize>()
                    + 2 * depth
            }
            Value::Object(fields) => {
                let entry = |(key, field): (&String, _)| {
                    2 * depth * lines(key) + indentation(field, depth + 1)
                };
                fields.iter().map(entry).sum::<usize>() + 2 * depth
            }
            other => 2 * depth * lines(other.as_str().unwrap_or_default()),
        }
    }
    let json = value.to_json();
    budget.pay(Cost::Scan, indentation(&json, 0), 0)?;
    Ok(json)
}
