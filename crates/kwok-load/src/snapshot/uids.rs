//! The places where one object names another by UID.
//!
//! Besides owner references there are `claimRef`, `targetRef`, a CronJob's active Jobs, the
//! `controller-uid` labels and their like in custom resources. All have a key that ends in "uid".

use serde_json::Value;

/// Where a UID stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    JobLabel,
    Reference,
}

pub(super) fn mentioned(object: &mut Value) -> Vec<String> {
    let mut uids = Vec::new();
    visit(object, &mut |uid, _| {
        if !uids.contains(uid) {
            uids.push(uid.clone());
        }
    });
    uids
}

/// Calls `visitor` with each UID in `value`, its own included.
pub(super) fn visit(value: &mut Value, visitor: &mut dyn FnMut(&mut String, Place)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, visitor)),
        Value::Object(fields) => {
            for (key, field) in fields {
                match (key.as_str(), field) {
                    ("data" | "stringData" | "binaryData" | "managedFields", _) => {}
                    ("uncountedTerminatedPods", Value::Object(lists)) => {
                        for uid in lists.values_mut().filter_map(Value::as_array_mut).flatten() {
                            if let Value::String(uid) = uid {
                                visitor(uid, Place::Reference);
                            }
                        }
                    }
                    (key, Value::String(uid)) if key.ends_with("controller-uid") => {
                        visitor(uid, Place::JobLabel)
                    }
                    (key, Value::String(uid))
                        if ["uid", "Uid", "UID"].iter().any(|end| key.ends_with(end)) =>
                    {
                        visitor(uid, Place::Reference);
                    }
                    (_, field) => visit(field, visitor),
                }
            }
        }
        _ => {}
    }
}
