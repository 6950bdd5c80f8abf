//! Stopped kubelets and drains.

use std::collections::HashSet;

use kwok_tests::{Cluster, eventually};
use serde_json::json;

use super::recording::condition;
use super::{Scene, add_node, is_ready, is_terminating, name, plain_node};

pub(super) fn outage_example(cluster: &Cluster) {
    let scene = Scene::new(cluster, "outage");
    scene.apply_example("node-outage/web.yaml");
    let pods = scene.ready_pods(3);
    let victim = name(
        pods.iter()
            .find(|pod| pod["spec"]["nodeName"] == "node-000000")
            .unwrap(),
    );

    cluster.kwokctl("fail node node-000000").ok();
    scene.first(victim, "its eviction", |seen| is_terminating(&seen.pod));
    assert!(
        scene
            .ready_pods(3)
            .iter()
            .all(|pod| pod["spec"]["nodeName"] != "node-000000")
    );
    let stranded = scene.history(victim).pop().unwrap();
    assert!(
        !stranded.is_deleted && stranded.pod["status"]["phase"] == "Running",
        "{stranded:?}"
    );

    cluster.kwokctl("heal node node-000000").ok();
    let status = &scene
        .first(victim, "its removal", |seen| seen.is_deleted)
        .pod["status"];
    assert_eq!(status["phase"], "Failed");
    assert_eq!(
        condition(status, "DisruptionTarget")["reason"],
        "DeletionByTaintManager"
    );
    cluster.wait_for("/api/v1/nodes/node-000000", "Ready", is_ready);
}

pub(super) fn pods_of_a_returning_node_turn_ready_again(cluster: &Cluster) {
    add_node(cluster, "returning", plain_node("returning"));
    let scene = Scene::new(cluster, "returning");
    let pod = |name| json!({"metadata": {"name": name}, "spec": {"nodeName": "returning", "containers": [{"name": "app", "image": "app"}]}});
    scene.create(&pod("old"));
    let before = scene.ready_pods(1).remove(0);

    scene
        .kubectl("annotate node returning kwok.sim/kubelet=stopped")
        .ok();
    cluster.wait_for("/api/v1/nodes/returning", "Unknown", |node| {
        condition(&node["status"], "Ready")["status"] == "Unknown"
    });
    scene.create(&pod("new"));
    scene.ready_pods(0);
    assert!(
        scene
            .history("new")
            .iter()
            .all(|seen| seen.pod["status"]["startTime"].is_null())
    );

    scene
        .kubectl("annotate node returning kwok.sim/kubelet-")
        .ok();
    cluster.wait_for("/api/v1/nodes/returning", "Ready", is_ready);
    let after = scene
        .ready_pods(2)
        .into_iter()
        .find(|pod| name(pod) == "old")
        .unwrap();
    assert_eq!(after["status"], before["status"]);
}

pub(super) fn drain_respects_a_disruption_budget(cluster: &Cluster) {
    add_node(cluster, "drain", plain_node("drained"));
    let scene = Scene::new(cluster, "drain");
    scene.apply(
        "
apiVersion: apps/v1
kind: Deployment
metadata: {name: guarded}
spec:
  replicas: 2
  selector: {matchLabels: {app: guarded}}
  template:
    metadata:
      labels: {app: guarded}
      annotations: {kwok.sim/ready-after: 2s, kwok.sim/stop-after: 1s, kwok.sim/stop-exit-code: '0'}
    spec:
      nodeSelector: {pool: drain}
      tolerations: [{key: pool, value: drain}]
      containers: [{name: app, image: app}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: guarded}
spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}
",
    );
    let originals = scene.ready_pods(2);
    add_node(cluster, "drain", plain_node("spare"));
    let start = eventually("the watch to show both pods Ready", || {
        let all = scene.all();
        originals
            .iter()
            .map(|pod| {
                all.iter()
                    .position(|seen| name(&seen.pod) == name(pod) && is_ready(&seen.pod))
            })
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .max()
    });

    scene.kubectl("drain drained --timeout 5m").ok();
    assert!(
        scene
            .ready_pods(2)
            .iter()
            .all(|pod| pod["spec"]["nodeName"] == "spare")
    );
    for pod in &originals {
        let status = &scene
            .first(name(pod), "its removal", |seen| seen.is_deleted)
            .pod["status"];
        assert_eq!(status["phase"], "Succeeded");
        assert_eq!(
            condition(status, "DisruptionTarget")["reason"],
            "EvictionByEvictionAPI"
        );
    }
    let all = scene.all();
    let mut serving: HashSet<_> = originals.iter().map(name).collect();
    for seen in &all[start..] {
        if is_ready(&seen.pod) && !is_terminating(&seen.pod) {
            serving.insert(name(&seen.pod));
        } else {
            serving.remove(name(&seen.pod));
        }
        assert!(!serving.is_empty(), "the budget was broken at {seen:?}");
    }
}
