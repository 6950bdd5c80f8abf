//! JSON patch, within the limits. Each operation can double an object, or deepen it.

use json_patch::PatchOperation;
use kwok_lang::limits::{Budget, check_size, deeper, json_size};
use kwok_lang::{Error, Result};
use serde_json::Value;

pub(super) fn apply(object: &mut Value, patch: &Value) -> Result<()> {
    let operations: json_patch::Patch = serde_json::from_value(patch.clone())
        .map_err(|error| Error::new(format!("invalid json patch: {error}")))?;
    let (budget, mut placed_size) = (Budget::default(), 0);
    for (index, operation) in operations.iter().enumerate() {
        let (source, value) = match operation {
            PatchOperation::Add(add) => (None, Some(&add.value)),
            PatchOperation::Replace(replace) => (None, Some(&replace.value)),
            PatchOperation::Copy(copy) => (None, object.pointer(copy.from.as_str())),
            PatchOperation::Move(moved) => (Some(&moved.from), object.pointer(moved.from.as_str())),
            PatchOperation::Remove(_) | PatchOperation::Test(_) => (None, None),
        };
        if let Some(value) = value {
            placed_size += json_size(value);
            check_size(placed_size)?;
            check_depth(value, operation.path().count())?;
        }
        // Adding to a list or removing from it shifts the items behind.
        let parents = source
            .into_iter()
            .map(|path| path.parent())
            .chain([operation.path().parent()]);
        for list in parents
            .flatten()
            .filter_map(|parent| object.pointer(parent.as_str())?.as_array())
        {
            budget.spend(size_of_val(list.as_slice()))?;
        }
        json_patch::patch(object, std::slice::from_ref(operation)).map_err(|error| {
            Error::new(format!(
                "operation {} of the json patch fails at {}: {}",
                index + 1,
                error.path,
                error.kind
            ))
        })?;
    }
    Ok(())
}

fn check_depth(value: &Value, depth: usize) -> Result<()> {
    let inner = deeper(depth)?;
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| check_depth(item, inner)),
        Value::Object(fields) => fields
            .values()
            .try_for_each(|field| check_depth(field, inner)),
        _ => Ok(()),
    }
}
