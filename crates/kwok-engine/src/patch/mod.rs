//! Applies patches locally, as the API server would.

mod json;
mod strategic;

use kwok_lang::Result;
use serde_json::Value;

#[doc(hidden)]
pub use self::strategic::merge_key;
use crate::{Patch, PatchType, ResourceRef};

/// The object after the patch. A patch to the `status` subresource changes only the status and
/// metadata, and a patch to a Pod or Node itself leaves the status alone.
///
/// Pods and Nodes are recognised by their `kind`, and come back without the zero values that the
/// server drops. Strategic patches use the merge keys of those two kinds and of `metadata`.
pub fn apply(object: &Value, patch: &Patch) -> Result<Value> {
    let schema = ResourceRef::of(object).schema();
    let mut result = object.clone();
    merge_into(&mut result, patch)?;
    let kept = match patch.subresource.as_deref() {
        Some("status") => Some("spec"),
        None if schema.is_some() => Some("status"),
        _ => None,
    };
    if let (Some(field), Some(fields)) = (kept, result.as_object_mut()) {
        match object.get(field) {
            Some(original) if fields.get(field) == Some(original) => {}
            Some(original) => drop(fields.insert(field.to_owned(), original.clone())),
            None => drop(fields.remove(field)),
        }
    }
    if let Some(schema) = schema {
        schema.normalise(&mut result);
    }
    Ok(result)
}

/// Whether the patch must be sent. When that cannot be known here, the answer is yes.
///
/// A patch that cannot be applied, such as a JSON patch whose path is absent, is an error.
pub fn changes(object: &Value, patch: &Patch) -> Result<bool> {
    let schema = ResourceRef::of(object).schema();
    let unknown_merge_keys =
        patch.r#type == PatchType::Strategic && schema.is_none() && has_list(&patch.body);
    // Other subresources, such as `scale`, have a shape of their own.
    if unknown_merge_keys
        || patch
            .subresource
            .as_deref()
            .is_some_and(|name| name != "status")
    {
        return Ok(true);
    }
    // Copying only what the patch names skips the spec and managedFields of a status patch.
    let mut before = match &patch.body {
        Value::Object(fields) if !fields.keys().any(|key| key.starts_with('$')) => fields
            .keys()
            .filter_map(|key| Some((key.clone(), object.get(key)?.clone())))
            .collect(),
        _ => object.clone(),
    };
    let mut after = before.clone();
    match merge_into(&mut after, patch) {
        // Lists that are too long to merge here are left to the server.
        Err(error) if error.is_limit() && patch.r#type == PatchType::Strategic => return Ok(true),
        result => result?,
    }
    if let Some(schema) = schema {
        schema.normalise(&mut before);
        schema.normalise(&mut after);
    }
    Ok(before != after)
}

fn merge_into(object: &mut Value, patch: &Patch) -> Result<()> {
    match patch.r#type {
        PatchType::Json => json::apply(object, &patch.body),
        PatchType::Merge => {
            json_patch::merge(object, &patch.body);
            Ok(())
        }
        PatchType::Strategic | PatchType::Apply => strategic::merge(object, &patch.body),
    }
}

fn has_list(value: &Value) -> bool {
    value.is_array()
        || value
            .as_object()
            .is_some_and(|fields| fields.values().any(has_list))
}
