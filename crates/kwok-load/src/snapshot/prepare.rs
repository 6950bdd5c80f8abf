//! Turns a stored object into requests that a server accepts.

use serde_json::Value;

use super::type_of;
use crate::{FIELD_MANAGER, items, remove, text};

const JOB_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];

/// The object without what only the server may set, as an update takes it.
pub(super) fn writable(stored: &Value) -> Value {
    let mut object = stored.clone();
    for field in [
        "uid",
        "creationTimestamp",
        "generation",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "managedFields",
    ] {
        remove(&mut object, "/metadata", field);
    }
    object
}

/// The object as a create takes it.
pub(super) fn creatable(stored: &Value) -> Value {
    let mut object = writable(stored);
    match type_of(stored) {
        // The server derives the selector from the new UID, and refuses any other.
        ("batch", "Job") if stored["spec"]["manualSelector"] != true => {
            for parent in [
                "/metadata/labels",
                "/spec/selector/matchLabels",
                "/spec/template/metadata/labels",
            ] {
                for label in JOB_LABELS {
                    remove(&mut object, parent, label);
                }
            }
        }
        ("", "Pod") => {
            remove(&mut object, "", "status");
            remove(&mut object, "/spec", "ephemeralContainers");
            for field in ["/spec/affinity", "/spec/topologySpreadConstraints"] {
                if let Some(rules) = object.pointer_mut(field) {
                    unmerge_label_keys(rules);
                }
            }
        }
        // The old cluster signed the token; the new one's controller issues another.
        ("", "Secret") if stored["type"] == "kubernetes.io/service-account-token" => {
            remove(&mut object, "", "data");
        }
        _ => {}
    }
    object
}

/// At creation the server adds a requirement for each of `matchLabelKeys`, and refuses a pod that
/// has it already.
fn unmerge_label_keys(value: &mut Value) {
    let keys = [
        items(&value["matchLabelKeys"]),
        items(&value["mismatchLabelKeys"]),
    ]
    .concat();
    if let Some(Value::Array(requirements)) = value.pointer_mut("/labelSelector/matchExpressions") {
        requirements.retain(|requirement| !keys.contains(&requirement["key"]));
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(unmerge_label_keys),
        Value::Array(items) => items.iter_mut().for_each(unmerge_label_keys),
        _ => {}
    }
}

/// Takes the quotes off the numbers or booleans that the server's `complaint` is about. Only the
/// server knows each field's type. False if that changes nothing.
pub(super) fn unquote(object: &mut Value, complaint: &str) -> bool {
    // Such as: cannot unmarshal string into Go struct field DeploymentSpec.spec.replicas of type int32
    let field = complaint.split_once("cannot unmarshal string into Go struct field ");
    let Some((path, go_type)) = field.and_then(|(_, rest)| rest.split_once(" of type ")) else {
        return false;
    };
    let path: Vec<&str> = path.split('.').collect();
    ["int", "bool", "float"]
        .iter()
        .any(|name| go_type.starts_with(name))
        && unquote_at(object, &path)
}

fn unquote_at(value: &mut Value, path: &[&str]) -> bool {
    match (&mut *value, path) {
        (Value::Array(items), _) => {
            items
                .iter_mut()
                .map(|item| unquote_at(item, path))
                .filter(|&changed| changed)
                .count()
                > 0
        }
        (Value::String(text), []) => match serde_json::from_str(text) {
            Ok(parsed @ (Value::Number(_) | Value::Bool(_))) => {
                *value = parsed;
                true
            }
            _ => false,
        },
        // Go's own type names are mixed in with the keys.
        (Value::Object(_), [step, rest @ ..]) if step.starts_with(char::is_uppercase) => {
            unquote_at(value, rest)
        }
        (Value::Object(fields), [key, rest @ ..]) => fields
            .get_mut(*key)
            .is_some_and(|field| unquote_at(field, rest)),
        _ => false,
    }
}

/// Drops a Service's addresses and node ports, for the server to choose. False if it had none.
pub(super) fn release_allocations(service: &mut Value) -> bool {
    let before = service["spec"].clone();
    if before["clusterIP"] != "None" {
        remove(service, "/spec", "clusterIP");
        remove(service, "/spec", "clusterIPs");
    }
    remove(service, "/spec", "healthCheckNodePort");
    for at in 0..items(&before["ports"]).len() {
        remove(service, &format!("/spec/ports/{at}"), "nodePort");
    }
    service["spec"] != before
}

/// The stored status, for an object whose generation is now `generation`. What its controller had
/// seen, it has seen; what it had not, it has not.
pub(super) fn status(stored: &Value, generation: &Value) -> Value {
    let mut status = stored["status"].clone();
    if let (Some(old), Some(new)) = (
        stored["metadata"]["generation"].as_i64(),
        generation.as_i64(),
    ) {
        let renumber = |holder: &mut Value| {
            if let Some(observed) = holder.get_mut("observedGeneration") {
                *observed = if *observed == old { new } else { new - 1 }.into();
            }
        };
        renumber(&mut status);
        if let Some(Value::Array(conditions)) = status.get_mut("conditions") {
            conditions.iter_mut().for_each(renumber);
        }
    }
    status
}

/// Who last wrote the status. The kubelet model leaves a pod to the stages if it was one of them.
pub(super) fn status_manager(stored: &Value) -> &str {
    if kwok_engine::kubelet::written_by_stage(stored) {
        return kwok_engine::kubelet::STAGE_FIELD_MANAGER;
    }
    let writers = items(&stored["metadata"]["managedFields"])
        .iter()
        .filter(|entry| entry["subresource"] == "status");
    let last = writers.max_by_key(|entry| text(&entry["time"]));
    last.and_then(|entry| entry["manager"].as_str())
        .unwrap_or(FIELD_MANAGER)
}

/// Whether server-side apply owns fields, and would conflict with the restore's own manager.
pub(super) fn was_applied(stored: &Value) -> bool {
    items(&stored["metadata"]["managedFields"])
        .iter()
        .any(|entry| entry["operation"] == "Apply")
}
