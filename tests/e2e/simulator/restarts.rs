//! Orphans, leases and addresses, across every kind of restart.

use std::time::Duration;

use kwok_tests::eventually_within;
use rustix::process::{Pid, Signal, kill_process};

use super::*;

const FINALIZER_STAGES: &str = "
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: hold}
spec:
  resourceRef: {kind: Pod}
  selector:
    matchLabels: {case: held}
    matchExpressions: [{key: .metadata.deletionTimestamp, operator: DoesNotExist}]
  next: {finalizers: {add: [{value: kwok.x-k8s.io/fake}]}}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: release}
spec:
  resourceRef: {kind: Pod}
  selector:
    matchLabels: {case: held}
    matchExpressions: [{key: .metadata.deletionTimestamp, operator: Exists}]
  next: {finalizers: {remove: [{value: kwok.x-k8s.io/fake}]}}
";

#[test]
fn the_simulator_resumes_after_every_kind_of_restart() {
    let cluster = Cluster::with_config(FINALIZER_STAGES, "--stages kubelet");
    // Without a podCIDR, so that all pods draw on one block.
    create_node(&cluster, "steady", &json!({}));
    start_more_pods(&cluster, "first");

    make_orphans(&cluster, "live");
    delete_orphans(&cluster, "live");
    expect_orphans_released(&cluster, "live");

    make_orphans(&cluster, "killed");
    let pid = std::fs::read_to_string(cluster.dir().join("pids/kwok-controller.pid")).unwrap();
    kill_process(
        Pid::from_raw(pid.trim().parse().unwrap()).unwrap(),
        Signal::KILL,
    )
    .unwrap();
    delete_orphans(&cluster, "killed");
    cluster.kwokctl("start cluster").ok();
    expect_orphans_released(&cluster, "killed");
    start_more_pods(&cluster, "after-kill");

    cluster.kwokctl("snapshot save --path saved.db").ok();
    cluster.kwokctl("stop cluster").ok();
    cluster.kwokctl("start cluster").ok();
    start_more_pods(&cluster, "after-stop");
    cluster.kwokctl("snapshot restore --path saved.db").ok();
    start_more_pods(&cluster, "after-restore");

    leases_come_back(&cluster);
}

fn start_more_pods(cluster: &Cluster, batch: &str) {
    for index in 0..5 {
        create_pod(
            cluster,
            &pod(&format!("{batch}-{index}"), "steady", "plain"),
        );
    }
    // Half of the 200 seconds for which the old leases would hold a new identity off.
    let pods = eventually_within(Duration::from_secs(100), "new pods to run", || {
        let pods = cluster.list(&format!("{PODS}?labelSelector=case%3Dplain"));
        pods.iter()
            .all(|pod| pod["status"]["phase"] == "Running")
            .then_some(pods)
    });
    assert_addresses_are_unique(&pods);
}

/// Two failed pods whose node is gone; the second also has someone else's finalizer.
fn make_orphans(cluster: &Cluster, node: &str) {
    create_node(cluster, node, &json!({}));
    for (suffix, finalizers) in [("ours", json!([])), ("shared", json!(["example.com/keep"]))] {
        let name = format!("{node}-{suffix}");
        let mut orphan = pod(&name, node, "held");
        orphan["metadata"]["finalizers"] = finalizers;
        create_pod(cluster, &orphan);
        let running = cluster.wait_phase("default", &name, "Running");
        assert!(
            running["metadata"]["finalizers"]
                .to_string()
                .contains("kwok.x-k8s.io/fake")
        );
        patch_pod(
            cluster,
            &name,
            "status",
            &json!({"status": {"phase": "Failed"}}),
        );
    }
    cluster
        .send(Request::delete(&Resource::nodes(), "", node))
        .unwrap();
}

fn delete_orphans(cluster: &Cluster, node: &str) {
    delete_pod(cluster, &format!("{node}-ours"), 30);
    delete_pod(cluster, &format!("{node}-shared"), 30);
}

fn expect_orphans_released(cluster: &Cluster, node: &str) {
    cluster.wait_gone(&pod_path(&format!("{node}-ours")));
    cluster.wait_for(
        &pod_path(&format!("{node}-shared")),
        "only the foreign finalizer",
        |pod| pod["metadata"]["finalizers"] == json!(["example.com/keep"]),
    );
}

fn leases_come_back(cluster: &Cluster) {
    let path = format!("{LEASES}/steady");
    let first = cluster.get(&path).unwrap();
    cluster
        .send(Request::delete(
            &Resource::leases(),
            "kube-node-lease",
            "steady",
        ))
        .unwrap();
    cluster.wait_for(&path, "a new lease", |lease| {
        lease["metadata"]["uid"] != first["metadata"]["uid"]
    });

    cluster
        .send(Request::delete(&Resource::nodes(), "", "steady"))
        .unwrap();
    let node = create_node(cluster, "steady", &json!({}));
    cluster.wait_for(&path, "the new node as owner", |lease| {
        lease["metadata"]["ownerReferences"][0]["uid"] == node["metadata"]["uid"]
    });
    wait_node_ready(cluster, "steady");
}
