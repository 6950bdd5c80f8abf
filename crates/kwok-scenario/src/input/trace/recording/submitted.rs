//! Tells what a user wrote from what the cluster added.

use std::collections::HashSet;

use kwok_api::object::{self, remove, text};
use kwok_load::recording::{belongs_to_the_cluster, calls_a_server};
use serde_json::{Value, json};

use super::lives::{Name, named};
use crate::input::objects::JOB_LABEL;
use crate::input::work::edit_pods;

/// Beginnings of the annotations that controllers write.
const OF_CONTROLLERS: [&str; 7] = [
    "batch.kubernetes.io/job-tracking",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.",
    "kubectl.kubernetes.io/last-applied-configuration",
    "pv.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/",
];

/// Whether an object with no controller is the cluster's doing all the same, or means nothing in another.
pub(super) fn is_infrastructure(object: &Value) -> bool {
    let group = text(&object["apiVersion"])
        .rsplit_once('/')
        .unwrap_or_default()
        .0;
    let (kind, name) = (text(&object["kind"]), object::name(object));
    belongs_to_the_cluster(object)
        || calls_a_server(group, kind)
        || match (group, kind) {
            ("", "Node" | "Endpoints")
            | ("storage.k8s.io", "CSINode" | "CSIStorageCapacity" | "VolumeAttachment")
            | ("resource.k8s.io", "ResourceSlice")
            | ("kwok.x-k8s.io", _) => true,
            ("", "Namespace") => matches!(
                name,
                "default" | "kube-node-lease" | "kube-public" | "kube-system"
            ),
            ("", "ServiceAccount") => {
                name == "default" || object::namespace(object) == "kube-system"
            }
            ("", "Secret") => object["type"] == "kubernetes.io/service-account-token",
            ("", "PersistentVolume") => {
                object::annotation(object, "pv.kubernetes.io/provisioned-by").is_some()
            }
            ("apiextensions.k8s.io", _) => object["spec"]["group"] == "kwok.x-k8s.io",
            _ => false,
        }
}

/// The object as it would be sent to a new cluster. `lacking` gets the kinds of what its pods name and the recording lacks.
pub(super) fn form(
    mut object: Value,
    recorded: &HashSet<Name>,
    lacking: &mut HashSet<&'static str>,
) -> Value {
    remove(&mut object, "", "status");
    if let Value::Object(metadata) = &mut object["metadata"] {
        metadata.retain(|key, _| {
            matches!(
                key.as_str(),
                "name" | "namespace" | "labels" | "annotations"
            )
        });
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.retain(|key, _| !OF_CONTROLLERS.iter().any(|it| key.starts_with(it)));
        }
        metadata.retain(|_, value| *value != json!({}));
    }
    // It would tie the object to a job of another workload.
    remove(&mut object, "/metadata/labels", JOB_LABEL);
    let kind = format!("{} {}", text(&object["apiVersion"]), text(&object["kind"]));
    let mut drop_from = |parent: &str, keys: &[&str]| {
        keys.iter()
            .for_each(|key| drop(remove(&mut object, parent, key)))
    };
    match kind.as_str() {
        "v1 PersistentVolumeClaim" => drop_from("/spec", &["volumeName"]),
        "v1 PersistentVolume" => drop_from("/spec/claimRef", &["uid", "resourceVersion"]),
        "v1 Pod" => drop_from("/spec", &["ephemeralContainers", "overhead"]),
        "v1 Service" => without_addresses(&mut object),
        "batch/v1 Job" if object["spec"]["manualSelector"] != true => without_selector(&mut object),
        _ => {}
    }
    let beside = json!({"metadata": {"namespace": object::namespace(&object)}});
    edit_pods(&mut object, &mut |pod| {
        remove(pod, "/metadata/labels", JOB_LABEL);
        for field in ["nodeName", "priority", "preemptionPolicy", "serviceAccount"] {
            remove(pod, "/spec", field);
        }
        let account = text(&pod["spec"]["serviceAccountName"]);
        if object::namespace(&beside) == "kube-system"
            || !recorded.contains(&named("ServiceAccount", &beside, account))
        {
            remove(pod, "/spec", "serviceAccountName");
        }
        for (field, kind) in [
            ("priorityClassName", "PriorityClass"),
            ("runtimeClassName", "RuntimeClass"),
        ] {
            let name = text(&pod["spec"][field]);
            if !name.is_empty()
                && !name.starts_with("system-")
                && !recorded.contains(&named(kind, &Value::Null, name))
            {
                remove(pod, "/spec", field);
                lacking.insert(kind);
            }
        }
    });
    object
}

fn without_addresses(service: &mut Value) {
    if service["spec"]["clusterIP"] != "None" {
        remove(service, "/spec", "clusterIP");
    }
    for field in ["clusterIPs", "ipFamilies", "healthCheckNodePort"] {
        remove(service, "/spec", field);
    }
    let ports = service
        .pointer_mut("/spec/ports")
        .and_then(Value::as_array_mut);
    for port in ports.into_iter().flatten() {
        remove(port, "", "nodePort");
    }
}

fn without_selector(job: &mut Value) {
    remove(job, "/spec", "selector");
    for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
        for label in ["controller-uid", "job-name"] {
            remove(job, labels, label);
            remove(job, labels, &format!("batch.kubernetes.io/{label}"));
        }
    }
}

/// Takes out of a later form what Kubernetes lets no update change, and what a controller under test is to decide.
pub(super) fn keep_decisions(later: &mut Value, earlier: &Value, is_autoscaled: bool) {
    if object::label(earlier, "kueue.x-k8s.io/queue-name").is_some() {
        later.clone_from(earlier);
    } else if earlier["kind"] == "Pod" && earlier["spec"].is_object() {
        let gates = remove(later, "/spec", "schedulingGates");
        later["spec"] = earlier["spec"].clone();
        remove(later, "/spec", "schedulingGates");
        if let Some(gates) = gates {
            later["spec"]["schedulingGates"] = gates;
        }
    } else if is_autoscaled {
        // Left out, it would go back to its default.
        if let (Some(replicas), Some(first)) = (
            later.pointer_mut("/spec/replicas"),
            earlier.pointer("/spec/replicas"),
        ) {
            replicas.clone_from(first);
        }
    }
}
