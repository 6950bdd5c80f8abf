//! The few fields of an object that the simulator itself reads.

use std::cmp::Ordering;

use serde_json::Value;

/// A metadata field that holds text; empty if absent.
pub(crate) fn meta<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

pub(crate) fn uid(object: &Value) -> &str {
    meta(object, "uid")
}

pub(crate) fn version(object: &Value) -> &str {
    meta(object, "resourceVersion")
}

/// `namespace/name`, or the name alone.
pub(crate) fn key(object: &Value) -> String {
    join_key(meta(object, "namespace"), meta(object, "name"))
}

pub(crate) fn join_key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() {
        name.to_owned()
    } else {
        format!("{namespace}/{name}")
    }
}

pub(crate) fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn finalizers(object: &Value) -> Vec<String> {
    items(&object["metadata"]["finalizers"])
        .iter()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}

pub(crate) fn phase(object: &Value) -> &Value {
    &object["status"]["phase"]
}

pub(crate) fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Deleted with no grace left: only finalizers keep it, and another delete would change nothing.
pub(crate) fn is_past_grace(object: &Value) -> bool {
    is_deleting(object)
        && object["metadata"]["deletionGracePeriodSeconds"]
            .as_i64()
            .unwrap_or(0)
            == 0
}

/// Orders two versions of one kind. An aggregated API's may not be numbers; then a change counts as newer.
pub(crate) fn compare_versions(seen: &str, known: &str) -> Ordering {
    match (seen.parse::<u128>(), known.parse::<u128>()) {
        (Ok(seen), Ok(known)) => seen.cmp(&known),
        _ if seen == known => Ordering::Equal,
        _ => Ordering::Greater,
    }
}

pub(crate) fn created(object: &Value) -> jiff::Timestamp {
    meta(object, "creationTimestamp")
        .parse()
        .unwrap_or_default()
}

/// The last state of an object that the server has removed, or is removing this moment.
pub(crate) fn is_removed(object: &Value) -> bool {
    is_past_grace(object) && items(&object["metadata"]["finalizers"]).is_empty()
}
