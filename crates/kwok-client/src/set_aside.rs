//! Changes to a cluster's admission rules that last only while a restore runs.
//!
//! Each is noted on the changed object by the same write, so any later process can undo it.

use kwok_api::object::{annotation, label, name, namespace, remove, text, uid};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Client, Discovery, Error, Request, Resource, wait_for};

/// The label by which such objects are found, and the annotation that lists their changes.
const MARK: &str = "kwok.sim/set-aside";
const STAND_IN: &str = "stand-in";
const MANAGER: &str = "kwokctl-restore";
/// How long the apiserver may go on enforcing a rule that has been set aside.
pub const LAG: std::time::Duration = std::time::Duration::from_secs(3);

/// The groups and kinds that can be set aside. Each may refuse changes to those before it.
pub const KINDS: [(&str, &str); 12] = [
    ("", "Namespace"),
    ("", "LimitRange"),
    ("", "ResourceQuota"),
    ("scheduling.k8s.io", "PriorityClass"),
    ("node.k8s.io", "RuntimeClass"),
    ("storage.k8s.io", "StorageClass"),
    ("networking.k8s.io", "IngressClass"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    (
        "admissionregistration.k8s.io",
        "MutatingWebhookConfiguration",
    ),
    (
        "admissionregistration.k8s.io",
        "ValidatingWebhookConfiguration",
    ),
    ("admissionregistration.k8s.io", "MutatingAdmissionPolicy"),
    ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy"),
];

/// A JSON pointer, and the value that it is to have meanwhile; null for none.
pub type Override = (String, Value);

#[derive(Serialize, Deserialize)]
struct Change {
    path: String,
    was: Value,
    now: Value,
}

/// Those of [`KINDS`] that the cluster serves, in the same order.
pub fn resources(discovery: &Discovery) -> Vec<Resource> {
    let served = |(group, kind): (&str, &str)| {
        (discovery.preferred()).find(|it| it.group() == group && it.kind == kind)
    };
    KINDS.into_iter().filter_map(served).cloned().collect()
}

pub fn is_marked(object: &Value) -> bool {
    label(object, MARK).is_some()
}

/// Marks an object that is about to be created, and that [`put_back`] is to delete.
pub fn mark_as_stand_in(object: &mut Value) {
    object["metadata"]["labels"][MARK] = STAND_IN.into();
}

/// Applies `overrides` to the stored `object`.
pub async fn set_aside(
    client: &Client,
    resource: &Resource,
    object: &Value,
    overrides: &[Override],
) -> Result<(), Error> {
    rewrite(client, resource, object, &|object| apply(object, overrides)).await
}

fn apply(object: &mut Value, overrides: &[Override]) {
    let mut changes = changes(object);
    for (path, now) in overrides.iter().cloned() {
        let was = object.pointer(&path).cloned().unwrap_or_default();
        if was != now {
            set(object, &path, now.clone());
            changes.push(Change { path, was, now });
        }
    }
    object["metadata"]["labels"][MARK] = "true".into();
    object["metadata"]["annotations"][MARK] = json!(changes).to_string().into();
}

fn changes(object: &Value) -> Vec<Change> {
    serde_json::from_str(annotation(object, MARK).unwrap_or_default()).unwrap_or_default()
}

/// Makes `object` what it was, but for fields that someone has set since. False for a stand-in.
pub fn undo(object: &mut Value) -> bool {
    match label(object, MARK) {
        None => return true,
        Some(STAND_IN) => return false,
        Some(_) => {}
    }
    for Change { path, was, now } in changes(object).into_iter().rev() {
        if *object.pointer(&path).unwrap_or(&Value::Null) == now {
            set(object, &path, was);
        }
    }
    for field in ["labels", "annotations"] {
        remove(object, &format!("/metadata/{field}"), MARK);
        if object["metadata"][field] == json!({}) {
            remove(object, "/metadata", field);
        }
    }
    true
}

fn set(object: &mut Value, path: &str, value: Value) {
    let (parent, key) = path.rsplit_once('/').unwrap_or_default();
    let key = key.replace("~1", "/").replace("~0", "~");
    if let Some(Value::Object(fields)) = object.pointer_mut(parent) {
        match value {
            Value::Null => fields.remove(&key),
            value => fields.insert(key, value),
        };
    }
}

/// Undoes whatever any process has set aside, and says how many objects that was.
pub async fn put_back(client: &Client, discovery: &Discovery) -> Result<usize, kwok_api::Error> {
    let resources = resources(discovery);
    let mut lists = Vec::new();
    for resource in &resources {
        lists.push(client.list(Request::list(resource, "").query("labelSelector", MARK)));
    }
    let lists = futures::future::join_all(lists).await;
    let (mut count, mut failure) = (0, None);
    for (resource, list) in resources.iter().zip(lists) {
        let objects = match list {
            // What cannot be listed was not set aside either.
            Err(error) if matches!(error.code(), Some(403 | 404)) => continue,
            list => list?,
        };
        for object in objects {
            count += 1;
            if let Err(error) = put_back_one(client, resource, &object).await {
                let what = format!("cannot put back the {} {}", resource.kind, name(&object));
                let hint = format!("restore again; its annotation {MARK} says what it was");
                failure.get_or_insert(kwok_api::Error::from(error).during(what).hint(hint));
            }
        }
    }
    failure.map_or(Ok(count), Err)
}

async fn put_back_one(client: &Client, resource: &Resource, object: &Value) -> Result<(), Error> {
    let result = if label(object, MARK) == Some(STAND_IN) {
        let delete = Request::delete(resource, "", name(object))
            .json(&json!({"preconditions": {"uid": uid(object)}}));
        client.send_retrying(delete).await.map(drop)
    } else {
        rewrite(client, resource, object, &|object| {
            undo(object);
        })
        .await
    };
    result.or_else(|error| error.is_not_found().then_some(()).ok_or(error))
}

/// Reads, edits and writes, through conflicts and the refusals of rules that were just set aside.
async fn rewrite(
    client: &Client,
    resource: &Resource,
    object: &Value,
    edit: &(dyn Fn(&mut Value) + Sync),
) -> Result<(), Error> {
    let (namespace, name) = (namespace(object), name(object));
    // Admission enforces a quota's status, not its spec.
    let subresource = match text(&object["kind"]) {
        "ResourceQuota" => "status",
        _ => "",
    };
    let attempt = || async move {
        let stored = client.send_retrying(Request::get(resource, namespace, name));
        let mut object: Value = serde_json::from_slice(&stored.await?)?;
        edit(&mut object);
        let update = Request::update(resource, namespace, name, &object).subresource(subresource);
        (client.send_retrying(update.field_manager(MANAGER)).await).map(drop)
    };
    match wait_for(LAG, LAG / 20, attempt).await {
        Ok(()) => Ok(()),
        Err(_) => attempt().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn undoing_gives_back_the_object_but_keeps_what_was_set_since() {
        let original = json!({"metadata": {"labels": {"a/b": "1"}}, "spec": {"limits": [1]}});
        let mut object = original.clone();
        apply(
            &mut object,
            &[("/metadata/labels/a~1b".into(), Value::Null)],
        );
        apply(&mut object, &[("/spec/limits".into(), json!([2]))]);
        assert_eq!(label(&object, "a/b"), None);
        assert_eq!(object["spec"]["limits"], json!([2]));

        let mut edited = object.clone();
        assert!(undo(&mut object));
        assert_eq!(object, original);

        edited["spec"]["limits"] = json!([3]);
        undo(&mut edited);
        assert_eq!(edited["spec"]["limits"], json!([3]));
        assert_eq!(edited["metadata"], original["metadata"]);
    }
}
