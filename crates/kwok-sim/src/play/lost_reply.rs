//! Tells from an object whether a write landed whose answer was lost.

use jiff::Timestamp;
use kwok_api::object;
use serde_json::Value;

/// Whether `fresh` has any part of the change from `before` to `expected`.
///
/// Any part is enough, since the server prunes unknown fields and others may have edited since.
pub(super) fn shows_change(before: &Value, expected: &Value, fresh: &Value) -> bool {
    if alike(before, expected) {
        return false;
    }
    match expected {
        Value::Object(fields) => {
            let removed = before
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(key, _)| !fields.contains_key(*key));
            fields
                .iter()
                .chain(removed)
                .any(|(key, _)| shows_change(&before[key], &expected[key], &fresh[key]))
        }
        Value::Array(items) => {
            // Counted, since a JSON patch can append what the list has already.
            let count = |list: &Value, item| {
                let same = |other: &&Value| alike(item, other);
                object::items(list).iter().filter(same).count()
            };
            let grew = |list, item| count(list, item) > count(before, item);
            let shrank = |list, item| count(list, item) < count(before, item);
            let mut added = items.iter().filter(|item| grew(expected, item)).peekable();
            if added.peek().is_some() {
                return added.any(|item| grew(fresh, item));
            }
            let mut earlier = object::items(before).iter();
            alike(expected, fresh)
                || earlier.any(|item| shrank(expected, item) && shrank(fresh, item))
        }
        _ => alike(expected, fresh),
    }
}

/// Equal but for what the server does to a value: it drops empty ones and cuts times to seconds.
fn alike(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Object(ours), Value::Object(theirs)) => ours
            .keys()
            .chain(theirs.keys())
            .all(|key| alike(&left[key], &right[key])),
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len()
                && ours
                    .iter()
                    .zip(theirs)
                    .all(|(ours, theirs)| alike(ours, theirs))
        }
        (Value::String(ours), Value::String(theirs)) if ours != theirs => {
            let second = |text: &str| text.parse::<Timestamp>().ok().map(Timestamp::as_second);
            second(ours).is_some_and(|ours| Some(ours) == second(theirs))
        }
        _ => left == right || is_empty(left) && is_empty(right),
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// The object after a delete with no grace.
pub(super) fn as_deleted(before: &Value) -> Value {
    let mut deleted = before.clone();
    if !object::is_deleting(before) {
        deleted["metadata"]["deletionTimestamp"] = Timestamp::UNIX_EPOCH.to_string().into();
    }
    deleted["metadata"]["deletionGracePeriodSeconds"] = 0.into();
    deleted
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_write_is_recognised_through_pruning_rounding_and_other_edits() {
        let before = json!({"labels": {"a": "1"}, "list": ["x"]});
        let expected = json!({"labels": {"a": "1"}, "list": ["x"], "at": "2026-01-01T00:00:00.7Z", "unknown": 1});
        let landed = json!({"labels": {"a": "2"}, "list": ["x"], "at": "2026-01-01T00:00:00Z"});
        let missed =
            json!({"labels": {"a": "2"}, "list": ["x", "y"], "at": "2026-01-01T00:00:09Z"});
        assert!(shows_change(&before, &expected, &landed));
        assert!(!shows_change(&before, &expected, &missed));
    }

    #[test]
    fn list_items_count_by_value() {
        let list = |items: &[&str]| json!({"finalizers": items});
        assert!(shows_change(
            &list(&["a", "b"]),
            &list(&["b"]),
            &list(&["b", "c"])
        ));
        assert!(shows_change(&list(&["a"]), &list(&[]), &json!({})));
        assert!(!shows_change(
            &list(&["a", "b"]),
            &list(&["b"]),
            &list(&["a"])
        ));
        assert!(shows_change(&json!({}), &list(&["a"]), &list(&["c", "a"])));
        assert!(!shows_change(&json!({}), &list(&["a"]), &list(&["c"])));
        let (once, twice) = (list(&["a"]), list(&["a", "a"]));
        assert!(shows_change(&once, &twice, &list(&["a", "a", "c"])));
        assert!(!shows_change(&once, &twice, &list(&["a", "c"])));
    }
}
