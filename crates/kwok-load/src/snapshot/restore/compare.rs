//! Compares a saved object with its namesake in the cluster.

use kwok_api::object::{has_condition, is_deleting, items, phase, text, uid};
use serde_json::Value;

use super::prepare::{self, FROM_CLASSES};
use crate::snapshot::format::type_of;

const WRITABLE_METADATA: [&str; 5] = [
    "labels",
    "annotations",
    "ownerReferences",
    "finalizers",
    "generateName",
];

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.is_empty(),
        Value::Array(items) => items.is_empty(),
        other => other.is_null(),
    }
}

fn is_same(one: &Value, other: &Value) -> bool {
    one == other || (is_empty(one) && is_empty(other))
}

fn keys<'a>(one: &'a Value, other: &'a Value) -> impl Iterator<Item = &'a str> {
    let of = |value: &'a Value| {
        value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key.as_str())
    };
    of(one).chain(of(other).filter(|key| one.get(key).is_none()))
}

/// Whether an update would change nothing. `has_status` says that the status is written apart.
pub(super) fn has_same_body(saved: &Value, live: &Value, has_status: bool) -> bool {
    let is_apart =
        |key| matches!(key, "apiVersion" | "kind" | "metadata") || (key == "status" && has_status);
    keys(saved, live).all(|key| is_apart(key) || saved[key] == live[key])
        && (WRITABLE_METADATA.iter())
            .all(|key| is_same(&saved["metadata"][key], &live["metadata"][key]))
}

/// The status to write to `live`, if it needs another.
pub(super) fn status_to_write(saved: &Value, live: &Value) -> Option<Value> {
    let is_the_servers = matches!(
        type_of(saved),
        ("", "Namespace") | ("apiextensions.k8s.io" | "apiregistration.k8s.io", _)
    );
    let status = prepare::status(saved, &live["metadata"]["generation"]);
    // A manifest with no status has no opinion of it.
    let is_silent = is_empty(&status) && uid(saved).is_empty();
    (!is_the_servers && !is_silent && !is_same(&status, &live["status"])).then_some(status)
}

/// Why no update can make `live` what was saved, where that is known without asking.
pub(super) fn point_of_no_return(saved: &Value, live: &Value) -> Option<&'static str> {
    let has_finished = |object: &Value| match type_of(saved) {
        ("", "Pod") => matches!(phase(object), "Succeeded" | "Failed"),
        ("batch", "Job") => has_condition(object, "Complete") || has_condition(object, "Failed"),
        _ => false,
    };
    if is_deleting(live) {
        Some("it is being deleted")
    } else if has_finished(live) && !has_finished(saved) && !uid(saved).is_empty() {
        Some("it has finished since it was saved")
    } else {
        None
    }
}

/// The fields of a pod's spec in which `live` differs.
pub(super) fn changed_in_spec<'a>(saved: &'a Value, live: &'a Value) -> Vec<&'a str> {
    let (saved, live) = (&saved["spec"], &live["spec"]);
    (keys(saved, live))
        .filter(|&key| key != "ephemeralContainers" && !is_same(&saved[key], &live[key]))
        .collect()
}

/// Takes into `saved` what is the cluster's to decide, and says if that is worth a warning.
pub(super) fn keep_the_clusters_own(saved: &mut Value, live: &Value) -> Option<&'static str> {
    match type_of(saved) {
        ("", "Service") => {
            keep_open_node_ports(saved, live);
            let (was, is) = (
                text(&saved["spec"]["clusterIP"]),
                text(&live["spec"]["clusterIP"]),
            );
            if was == is
                || was == "None"
                || matches!(is, "" | "None")
                || saved["spec"]["type"] == "ExternalName"
            {
                return None;
            }
            let note = (!was.is_empty()).then_some("it keeps the address that it has here");
            copy(saved, live, "/spec", &["clusterIP", "clusterIPs"]);
            note
        }
        ("", "Node") => {
            // A cloud sets it later, and no update may take it off.
            let provider = &live["spec"]["providerID"];
            if saved["spec"]["providerID"].is_null() && !provider.is_null() {
                if saved["spec"].is_null() {
                    saved["spec"] = Value::Object(Default::default());
                }
                copy(saved, live, "/spec", &["providerID"]);
            }
            // Admission gives every new node this taint, and the node controller takes it off.
            let is_others = |taint: &&Value| taint["key"] != "node.kubernetes.io/not-ready";
            let [was, is] =
                [&*saved, live].map(|node| items(&node["spec"]["taints"]).iter().filter(is_others));
            if was.eq(is) {
                copy(saved, live, "/spec", &["taints"]);
            }
            keep_the_kubelets_own(saved, live);
            None
        }
        _ => None,
    }
}

/// The server leaves a node port as it is if an update names none.
fn keep_open_node_ports(saved: &mut Value, live: &Value) {
    if saved["spec"]["type"] != live["spec"]["type"] {
        return;
    }
    let ports = saved
        .pointer_mut("/spec/ports")
        .and_then(Value::as_array_mut);
    for port in ports
        .into_iter()
        .flatten()
        .filter(|port| port["nodePort"].is_null())
    {
        let mut live_ports = items(&live["spec"]["ports"]).iter();
        if let Some(namesake) = live_ports.find(|it| it["name"] == port["name"]) {
            copy(port, namesake, "", &["nodePort"]);
        }
    }
}

/// A node's pulse, and the way to whatever plays it here.
fn keep_the_kubelets_own(saved: &mut Value, live: &Value) {
    if is_empty(&saved["status"]) {
        return;
    }
    copy(saved, live, "/status", &["daemonEndpoints"]);
    for (list, field, only) in [
        ("conditions", "lastHeartbeatTime", None),
        ("addresses", "address", Some("Hostname")),
    ] {
        let saved_list = saved
            .pointer_mut(&format!("/status/{list}"))
            .and_then(Value::as_array_mut);
        for entry in saved_list.into_iter().flatten() {
            let namesake = items(&live["status"][list])
                .iter()
                .find(|it| it["type"] == entry["type"]);
            if let Some(namesake) = namesake.filter(|it| only.is_none_or(|kind| it["type"] == kind))
            {
                copy(entry, namesake, "", &[field]);
            }
        }
    }
}

fn copy(saved: &mut Value, live: &Value, parent: &str, keys: &[&str]) {
    if let (Some(Value::Object(fields)), Some(live)) =
        (saved.pointer_mut(parent), live.pointer(parent))
    {
        for &key in keys {
            match live.get(key) {
                Some(value) => fields.insert(key.to_owned(), value.clone()),
                None => fields.remove(key),
            };
        }
    }
}

/// `saved` with what the cluster added to the spec when it admitted the object, which no update may
/// take out. `None` if there is no such thing.
pub(super) fn with_additions(saved: &Value, live: &Value) -> Option<Value> {
    let is_manifest = uid(saved).is_empty();
    if !is_manifest && type_of(saved) != ("", "Pod") {
        return None;
    }
    // These are added in the course of a pod's life.
    let came_later = |key| {
        matches!(
            key,
            "nodeName" | "tolerations" | "ephemeralContainers" | "activeDeadlineSeconds"
        )
    };
    let kept: Vec<&str> = (changed_in_spec(saved, live).into_iter())
        .filter(|&key| is_manifest || !came_later(key))
        .filter(|&key| {
            FROM_CLASSES.contains(&key) || contains(&live["spec"][key], &saved["spec"][key])
        })
        .collect();
    let mut object = saved.clone();
    copy(&mut object, live, "/spec", &kept);
    (object != *saved).then_some(object)
}

fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Null => true,
        Value::Object(fields) => fields
            .iter()
            .all(|(key, field)| contains(&whole[key], field)),
        Value::Array(parts) => {
            (parts.iter()).all(|part| items(whole).iter().any(|item| contains(item, part)))
        }
        scalar => whole == scalar,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(uid: &str, spec: Value) -> Value {
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"uid": uid}, "spec": spec})
    }

    #[test]
    fn only_a_manifest_may_take_the_node_that_its_pod_has_now() {
        let live = pod(
            "1",
            json!({"nodeName": "n", "volumes": [{"name": "token"}, {"name": "a"}]}),
        );
        let spec = json!({"volumes": [{"name": "a"}]});
        let kept = |saved: Value| with_additions(&saved, &live).map(|it| it["spec"].clone());
        assert_eq!(kept(pod("", spec.clone())), Some(live["spec"].clone()));
        assert_eq!(
            kept(pod("1", spec)),
            Some(json!({"volumes": live["spec"]["volumes"]}))
        );
        assert_eq!(kept(pod("1", json!({"volumes": [{"name": "b"}]}))), None);
    }

    #[test]
    fn a_field_on_either_side_alone_is_a_difference() {
        let (bare, full) = (
            json!({"metadata": {"labels": {}}}),
            json!({"metadata": {}, "data": {"a": "1"}}),
        );
        assert!(!has_same_body(&bare, &full, false) && !has_same_body(&full, &bare, false));
        assert!(has_same_body(
            &bare,
            &json!({"metadata": {"uid": "1"}, "status": 1}),
            true
        ));
        assert!(!has_same_body(&bare, &json!({"status": 1}), false));
    }
}
