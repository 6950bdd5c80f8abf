//! Turns a saved object into requests that a server accepts.

use kwok_api::object::{self, condition, has_condition, items, remove, text};
use serde_json::Value;

use crate::FIELD_MANAGER;
use crate::snapshot::format::type_of;
use crate::snapshot::uids::{self, Place};

/// What admission works out from a pod's classes.
pub(super) const FROM_CLASSES: [&str; 3] = ["priority", "preemptionPolicy", "overhead"];
const JOB_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];

/// The object without what only the server may set, as an update takes it.
pub(super) fn writable(saved: &Value) -> Value {
    let mut object = saved.clone();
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
pub(super) fn creatable(saved: &Value) -> Value {
    let mut object = writable(saved);
    match type_of(saved) {
        // The server derives the selector from the new UID, and refuses any other.
        ("batch", "Job") if saved["spec"]["manualSelector"] != true => {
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

/// Rewrites the places where `saved` names itself to the UID of `live`.
pub(super) fn adopt_uid(saved: &mut Value, live: &Value) {
    let (old, new) = (object::uid(saved).to_owned(), object::uid(live));
    let keeps_labels = saved["spec"]["manualSelector"] == true;
    uids::visit(saved, &mut |uid, place| {
        if *uid == old && !old.is_empty() && !(keeps_labels && place == Place::JobLabel) {
            new.clone_into(uid);
        }
    });
}

/// Drops a Service's addresses, for the server to choose.
pub(super) fn release_address(service: &mut Value) {
    if service["spec"]["clusterIP"] != "None" {
        remove(service, "/spec", "clusterIP");
        remove(service, "/spec", "clusterIPs");
    }
}

pub(super) fn release_node_ports(service: &mut Value) {
    remove(service, "/spec", "healthCheckNodePort");
    for at in 0..items(&service["spec"]["ports"]).len() {
        remove(service, &format!("/spec/ports/{at}"), "nodePort");
    }
}

/// Versions of `saved` that give up what this cluster may have refused, least first, each with its
/// warning. `is_last` says that the refusal is not for want of time.
pub(super) fn adaptations(
    saved: &Value,
    refusal: &kwok_client::Error,
    is_last: bool,
) -> Vec<(Value, &'static str)> {
    let edited = |edits: &[fn(&mut Value)], warning| {
        let mut object = saved.clone();
        edits.iter().for_each(|edit| edit(&mut object));
        (object, warning)
    };
    let mut versions = match (type_of(saved), refusal.code()) {
        (("", "Service"), Some(422)) => vec![
            edited(
                &[release_address],
                "its address is taken or out of range here, so it has a new one",
            ),
            edited(
                &[release_node_ports],
                "its node port is taken or out of range here, so it has a new one",
            ),
            edited(
                &[release_address, release_node_ports],
                "its address and node port are taken or out of range here, so it has new ones",
            ),
        ],
        (("", "Pod"), Some(403)) if is_last => vec![edited(
            &[|pod| {
                FROM_CLASSES
                    .iter()
                    .for_each(|field| drop(remove(pod, "/spec", field)))
            }],
            "its PriorityClass or RuntimeClass has changed since it was admitted",
        )],
        (("scheduling.k8s.io", "PriorityClass"), Some(403)) if is_last => vec![edited(
            &[|class| drop(remove(class, "", "globalDefault"))],
            "another class is the default here",
        )],
        _ => Vec::new(),
    };
    versions.retain(|(object, _)| object != saved);
    versions.dedup_by(|(later, _), (earlier, _)| later == earlier);
    versions
}

/// From Kubernetes 1.31, a Job's last condition needs one that announces it. Before, that one is refused.
/// Takes it out if `job` has it, and otherwise puts it in.
pub(super) fn job_for_other_version(job: &mut Value) -> Option<&'static str> {
    let (last, announcement) = match has_condition(job, "Failed") {
        true => ("Failed", "FailureTarget"),
        false => ("Complete", "SuccessCriteriaMet"),
    };
    let (mut added, is_announced) = (
        condition(job, last).clone(),
        has_condition(job, announcement),
    );
    let conditions = job.pointer_mut("/status/conditions")?.as_array_mut()?;
    if is_announced {
        conditions.retain(|condition| condition["type"] != announcement);
        return Some(
            "this Kubernetes refuses the condition that announces its end, so that is dropped",
        );
    }
    *added.get_mut("type")? = announcement.into();
    conditions.insert(0, added);
    Some("this Kubernetes needs a condition that announces its end, so that is added")
}

/// The saved status, for an object whose generation is now `generation`. What its controller had
/// seen, it has seen; what it had not, it has not.
pub(super) fn status(saved: &Value, generation: &Value) -> Value {
    let mut status = saved["status"].clone();
    if let (Some(old), Some(new)) = (
        saved["metadata"]["generation"].as_i64(),
        generation.as_i64(),
    ) && old != new
    {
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
pub(super) fn status_manager(saved: &Value) -> &str {
    if kwok_engine::kubelet::written_by_stage(saved) {
        return kwok_engine::kubelet::STAGE_FIELD_MANAGER;
    }
    let writers = items(&saved["metadata"]["managedFields"])
        .iter()
        .filter(|entry| entry["subresource"] == "status");
    let last = writers.max_by_key(|entry| text(&entry["time"]));
    last.and_then(|entry| entry["manager"].as_str())
        .unwrap_or(FIELD_MANAGER)
}

/// Whether server-side apply owns fields, and would conflict with the restore's own manager.
pub(super) fn was_applied(saved: &Value) -> bool {
    items(&saved["metadata"]["managedFields"])
        .iter()
        .any(|entry| entry["operation"] == "Apply")
}
