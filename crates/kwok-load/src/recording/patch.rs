//! Strategic merge patches for kinds whose merge keys we do not know.
//!
//! Kubernetes' generator writes a `$setElementOrder` beside each list that it merges, which gives
//! the key away. Ours replaces the mapping around a list that changed, which needs no key.

use kwok_engine::patch::merge_key;
use serde_json::{Map, Value};

use crate::snapshot::format::type_of;

const DIRECTIVE: &str = "$patch";
const RETAIN: &str = "$retainKeys";
const ORDER: &str = "$setElementOrder/";
const DELETE_FROM: &str = "$deleteFromPrimitiveList/";

/// The patch from one object to the other. `None` if none does it, as when a key reads like a directive.
pub(super) fn diff(old: &Value, new: &Value) -> Option<Value> {
    let patch = diff_fields(old.as_object()?, new.as_object()?);
    let mut patched = old.clone();
    apply(&mut patched, &patch);
    (patched == *new).then_some(patch)
}

fn diff_fields(old: &Map<String, Value>, new: &Map<String, Value>) -> Value {
    let gone = old.keys().filter(|key| !new.contains_key(*key));
    let mut patch: Map<_, _> = gone.map(|key| (key.clone(), Value::Null)).collect();
    for (key, value) in new {
        let change = match (old.get(key), value) {
            (Some(earlier), _) if earlier == value => continue,
            (Some(Value::Object(earlier)), Value::Object(fields)) => diff_fields(earlier, fields),
            (None | Some(Value::String(_) | Value::Number(_) | Value::Bool(_)), _)
                if !has_null(value) =>
            {
                value.clone()
            }
            _ => {
                let mut whole = new.clone();
                whole.insert(DIRECTIVE.to_owned(), "replace".into());
                return whole.into();
            }
        };
        patch.insert(key.clone(), change);
    }
    patch.into()
}

/// In a patch, a null would delete its field.
fn has_null(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Object(fields) => fields.values().any(has_null),
        Value::Array(items) => items.iter().any(has_null),
        _ => false,
    }
}

pub(super) fn apply(object: &mut Value, patch: &Value) {
    let is_built_in = is_built_in(type_of(object).0);
    if let Value::Object(patch) = patch {
        merge_fields(object, patch, "", is_built_in);
    }
}

/// A guess, for a reader with no cluster to ask.
pub(super) fn is_built_in(group: &str) -> bool {
    !group.contains('.')
        || group
            .strip_suffix(".k8s.io")
            .is_some_and(|name| !name.contains('.') || name == "rbac.authorization")
}

fn merge_fields(target: &mut Value, patch: &Map<String, Value>, name: &str, is_built_in: bool) {
    let mut fields = match target.take() {
        Value::Object(fields) => fields,
        _ => Map::new(),
    };
    match patch.get(DIRECTIVE).and_then(Value::as_str) {
        Some("replace") => {
            fields.clone_from(patch);
            fields.remove(DIRECTIVE);
        }
        Some("delete") => fields.clear(),
        _ => merge_into(&mut fields, patch, name, is_built_in),
    }
    *target = fields.into();
}

fn merge_into(
    fields: &mut Map<String, Value>,
    patch: &Map<String, Value>,
    name: &str,
    is_built_in: bool,
) {
    if let Some(Value::Array(retained)) = patch.get(RETAIN) {
        fields.retain(|key, _| retained.iter().any(|kept| kept == key));
    }
    for (key, value) in patch {
        if let Some(list) = key.strip_prefix(DELETE_FROM) {
            if let (Some(Value::Array(items)), Value::Array(unwanted)) =
                (fields.get_mut(list), value)
            {
                items.retain(|item| !unwanted.contains(item));
            }
            continue;
        }
        match value {
            _ if key == DIRECTIVE || key == RETAIN || key.starts_with(ORDER) => {}
            Value::Null => drop(fields.remove(key)),
            Value::Object(inner) => merge_fields(
                fields.entry(key).or_insert(Value::Null),
                inner,
                key,
                is_built_in,
            ),
            Value::Array(updates) => {
                let order = patch.get(&format!("{ORDER}{key}"));
                let deletion = updates.iter().find(|item| item[DIRECTIVE] == "delete");
                let shown = order.map(|order| &order[0]).or(deletion).map(key_of);
                // A patch that someone wrote has no directives.
                let usual = merge_key(name, key).filter(|_| is_built_in || name == "metadata");
                let items = match (fields.remove(key), shown.or(usual)) {
                    (Some(Value::Array(items)), Some(by))
                        if !items.is_empty() && !updates.iter().any(replaces) =>
                    {
                        merge_items(items, updates, by, key, is_built_in)
                    }
                    _ => updates
                        .iter()
                        .filter(|it| it[DIRECTIVE].is_null())
                        .cloned()
                        .collect(),
                };
                fields.insert(key.clone(), items.into());
            }
            scalar => drop(fields.insert(key.clone(), scalar.clone())),
        }
    }
    for (key, order) in patch {
        if let (Some(list), Value::Array(wanted)) = (key.strip_prefix(ORDER), order)
            && let Some(Value::Array(items)) = fields.get_mut(list)
        {
            let by = key_of(&order[0]);
            items.sort_by_cached_key(|item| {
                wanted
                    .iter()
                    .position(|it| same(it, item, by))
                    .unwrap_or(usize::MAX)
            });
        }
    }
}

fn replaces(item: &Value) -> bool {
    item[DIRECTIVE] == "replace"
}

/// The one field of an item that only names another; empty for a scalar.
fn key_of(item: &Value) -> &str {
    let mut keys = item.as_object().into_iter().flat_map(Map::keys);
    keys.find(|key| *key != DIRECTIVE)
        .map_or("", String::as_str)
}

fn same(a: &Value, b: &Value, by: &str) -> bool {
    match by {
        "" => a == b,
        key => a[key] == b[key],
    }
}

fn merge_items(
    mut items: Vec<Value>,
    updates: &[Value],
    by: &str,
    name: &str,
    is_built_in: bool,
) -> Vec<Value> {
    let (deletions, updates): (Vec<_>, Vec<_>) =
        updates.iter().partition(|it| it[DIRECTIVE] == "delete");
    items.retain(|item| !deletions.iter().any(|deleted| same(deleted, item, by)));
    for update in updates {
        match (items.iter_mut().find(|item| same(item, update, by)), update) {
            (Some(item), Value::Object(patch)) => merge_fields(item, patch, name, is_built_in),
            (Some(_), _) => {}
            (None, _) => items.push(update.clone()),
        }
    }
    items
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn directives_give_the_merge_key_of_an_unknown_list() {
        let mut object = json!({"apiVersion": "v1", "metadata": {"finalizers": ["a", "b"]}, "spec": {
            "ports": [{"port": 1, "name": "a"}, {"port": 2, "name": "b"}, {"port": 3}],
            "externalIPs": ["x", "y"],
            "strategy": {"type": "A", "a": 1},
        }});
        let patch = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": ["a"]}, "spec": {
            "$setElementOrder/ports": [{"port": 4}, {"port": 2}, {"port": 1}],
            "ports": [{"port": 4}, {"port": 1, "name": null, "targetPort": 8}, {"$patch": "delete", "port": 3}],
            "externalIPs": ["z"],
            "strategy": {"$retainKeys": ["type"], "type": "B"},
        }});
        apply(&mut object, &patch);
        let expected = json!({"apiVersion": "v1", "metadata": {"finalizers": ["b"]}, "spec": {
            "ports": [{"port": 4}, {"port": 2, "name": "b"}, {"port": 1, "targetPort": 8}],
            "externalIPs": ["z"],
            "strategy": {"type": "B"},
        }});
        assert_eq!(object, expected);
    }

    #[test]
    fn conditions_are_merged_for_built_in_kinds_alone() {
        for (api_version, count) in [("apps/v1", 2), ("example.com/v1", 1)] {
            let mut object =
                json!({"apiVersion": api_version, "status": {"conditions": [{"type": "A"}]}});
            apply(
                &mut object,
                &json!({"status": {"conditions": [{"type": "B"}]}}),
            );
            assert_eq!(
                object["status"]["conditions"].as_array().unwrap().len(),
                count
            );
        }
    }

    #[test]
    fn a_patch_holds_only_the_mappings_that_changed() {
        let old = json!({"spec": {"a": 1, "b": 1, "c": 1}, "status": {"list": [1, 2], "d": 1}});
        let new = json!({"spec": {"a": 2, "b": 1}, "status": {"list": [1], "d": 1}});
        let patch = json!({"spec": {"a": 2, "c": null}, "status": {"$patch": "replace", "list": [1], "d": 1}});
        assert_eq!(diff(&old, &new), Some(patch));
        assert_eq!(diff(&old, &json!({"spec": {"$patch": "delete"}})), None);
    }

    fn mapping() -> impl Strategy<Value = Value> {
        let key = || prop::sample::select(vec!["status", "conditions", "type"]);
        let leaf = prop::sample::select(vec![json!(null), json!(1), json!("a"), json!({})]);
        let value = leaf.prop_recursive(3, 16, 3, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec((key(), inner), 0..3).prop_map(Value::from_iter),
            ]
        });
        prop::collection::vec((key(), value), 0..3).prop_map(Value::from_iter)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn some_patch_leads_from_any_object_to_any_other(old in mapping(), new in mapping()) {
            prop_assert!(diff(&old, &new).is_some());
        }
    }
}
