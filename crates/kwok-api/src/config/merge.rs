//! Merges one configuration document into another.

use serde_json::Value;

const MERGED_BY_NAME: [&str; 2] = ["components", "componentsPatches"];

pub(super) fn configuration(base: &mut Value, later: &Value) {
    for (key, value) in later.as_object().into_iter().flatten() {
        match (&mut base[key], value) {
            (Value::Array(items), Value::Array(more)) if MERGED_BY_NAME.contains(&&**key) => {
                for item in more {
                    match items.iter_mut().find(|old| old["name"] == item["name"]) {
                        Some(old) => overlay(old, item),
                        None => items.push(item.clone()),
                    }
                }
            }
            (old, _) => overlay(old, value),
        }
    }
}

/// A key with nothing under it, such as a bare `options:`, changes nothing.
fn overlay(base: &mut Value, later: &Value) {
    match (base, later) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(later)) => {
            for (key, value) in later {
                overlay(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, _) => *base = later.clone(),
    }
}
