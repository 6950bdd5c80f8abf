//! The simulator's promises about stages, on a real apiserver.

mod cloud;
mod faulty_network;
mod foreign_stages;
mod lifecycle;
mod restarts;
mod rights;
mod sharing;
mod spans;
pub(crate) mod standalone;
mod unreadable;

use std::collections::HashSet;

use kwok_client::{PatchType, Request, Resource};
use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

const PODS: &str = "/api/v1/namespaces/default/pods";
const STAGES: &str = "/apis/kwok.x-k8s.io/v1alpha1/stages";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

fn pod_path(name: &str) -> String {
    format!("{PODS}/{name}")
}

/// A pod that is bound to `node` from the start, with the label `case`.
fn pod(name: &str, node: &str, case: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"case": case}},
        "spec": {
            "nodeName": node,
            "containers": [{"name": "app", "image": "app"}],
            "tolerations": [{"operator": "Exists"}],
        },
    })
}

#[track_caller]
fn create_pod(cluster: &Cluster, pod: &Value) -> Value {
    cluster
        .send(Request::create(&Resource::pods(), "default", pod))
        .unwrap()
}

#[track_caller]
fn patch_pod(cluster: &Cluster, name: &str, subresource: &str, patch: &Value) {
    let request = Request::patch(&Resource::pods(), "default", name, PatchType::Merge, patch);
    cluster.send(request.subresource(subresource)).unwrap();
}

#[track_caller]
fn delete_pod(cluster: &Cluster, name: &str, grace_seconds: u32) {
    let request = Request::delete(&Resource::pods(), "default", name);
    cluster
        .send(request.json(&json!({"gracePeriodSeconds": grace_seconds})))
        .unwrap();
}

/// A node with no status, marked as the in-cluster install expects.
#[track_caller]
fn create_node(cluster: &Cluster, name: &str, labels: &Value) -> Value {
    let metadata =
        json!({"name": name, "labels": labels, "annotations": {"kwok.x-k8s.io/node": "fake"}});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata});
    cluster
        .send(Request::create(&Resource::nodes(), "", &node))
        .unwrap()
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

#[track_caller]
fn wait_node_ready(cluster: &Cluster, name: &str) -> Value {
    cluster.wait_for(&format!("/api/v1/nodes/{name}"), "Ready", |node| {
        condition(node, "Ready")["status"] == "True"
    })
}

/// Waits until a Stage object's condition has this reason, and returns its message.
#[track_caller]
fn wait_stage(cluster: &Cluster, name: &str, reason: &str) -> String {
    let stage = cluster.wait_for(&format!("{STAGES}/{name}"), reason, |stage| {
        condition(stage, "Ready")["reason"] == reason
    });
    condition(&stage, "Ready")["message"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[track_caller]
fn wait_event(cluster: &Cluster, object: &str, reason: &str) -> Value {
    let path =
        format!("/api/v1/events?fieldSelector=involvedObject.name%3D{object},reason%3D{reason}");
    eventually(&format!("a {reason} event on {object}"), || {
        cluster.list(&path).pop()
    })
}

#[track_caller]
fn assert_addresses_are_unique(pods: &[Value]) {
    let mut seen = HashSet::new();
    for pod in pods {
        let address = pod["status"]["podIP"]
            .as_str()
            .expect("every pod has an address");
        assert!(seen.insert(address), "{address} is given twice");
    }
}

/// Runs scenarios side by side, since most of their time is spent waiting.
fn side_by_side(cluster: &Cluster, scenarios: &[fn(&Cluster)]) {
    std::thread::scope(|scope| {
        for scenario in scenarios {
            scope.spawn(move || scenario(cluster));
        }
    });
}
