//! The common fields of an untyped object. What is absent, or of another type, reads as empty.

use std::cmp::Ordering;

use serde_json::Value;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Takes `key` out of the mapping at the JSON pointer `parent`.
pub fn remove(object: &mut Value, parent: &str, key: &str) -> Option<Value> {
    object.pointer_mut(parent)?.as_object_mut()?.remove(key)
}

/// A metadata field that holds text.
pub fn meta<'a>(object: &'a Value, field: &str) -> &'a str {
    text(&object["metadata"][field])
}

pub fn name(object: &Value) -> &str {
    meta(object, "name")
}

pub fn namespace(object: &Value) -> &str {
    meta(object, "namespace")
}

pub fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn uid(object: &Value) -> &str {
    meta(object, "uid")
}

pub fn version(object: &Value) -> &str {
    meta(object, "resourceVersion")
}

/// `namespace/name`, or the name alone.
pub fn key(object: &Value) -> String {
    join_key(namespace(object), name(object))
}

pub fn join_key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() {
        name.to_owned()
    } else {
        format!("{namespace}/{name}")
    }
}

pub fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

pub fn finalizers(object: &Value) -> Vec<String> {
    items(&object["metadata"]["finalizers"])
        .iter()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}

pub fn phase(object: &Value) -> &str {
    text(&object["status"]["phase"])
}

/// The status condition of this type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// Whether the condition of this type is `True`.
pub fn has_condition(object: &Value, kind: &str) -> bool {
    condition(object, kind)["status"] == "True"
}

pub fn is_ready(object: &Value) -> bool {
    has_condition(object, "Ready")
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Deleted with no grace left: only finalizers keep it, and another delete would change nothing.
pub fn is_past_grace(object: &Value) -> bool {
    is_deleting(object)
        && object["metadata"]["deletionGracePeriodSeconds"]
            .as_i64()
            .unwrap_or(0)
            == 0
}

/// Orders two versions of one kind. An aggregated API's may not be numbers; then a change counts as newer.
pub fn compare_versions(seen: &str, known: &str) -> Ordering {
    match (seen.parse::<u128>(), known.parse::<u128>()) {
        (Ok(seen), Ok(known)) => seen.cmp(&known),
        _ if seen == known => Ordering::Equal,
        _ => Ordering::Greater,
    }
}

pub fn created(object: &Value) -> jiff::Timestamp {
    meta(object, "creationTimestamp")
        .parse()
        .unwrap_or_default()
}

/// The last state of an object that the server has removed, or is removing this moment.
pub fn is_removed(object: &Value) -> bool {
    is_past_grace(object) && items(&object["metadata"]["finalizers"]).is_empty()
}
