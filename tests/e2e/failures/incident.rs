//! `snapshot restore --as-saved`

use kwok_api::object::{self, condition, items};
use kwok_tests::Cluster;
use serde_json::{Value, json};

use super::{advance, container, has_taint, has_traces, node_path, pod_path, run_pod};

/// A pod that Kubernetes would evict at once, and one that is stuck in its deletion.
const MORE: &str = r#"
---
apiVersion: v1
kind: Pod
metadata: {name: impatient, namespace: default}
spec:
  nodeName: sick
  containers: [{name: c, image: app}]
  tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 0}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: stuck, namespace: default, deletionTimestamp: "2026-12-25T16:00:00Z", deletionGracePeriodSeconds: 30}
spec: {nodeName: sick, containers: [{name: c, image: app}]}
status: {phase: Running}
"#;

pub(super) fn an_incident_stays_until_it_is_healed(cluster: &Cluster) {
    let node = node_path("sick");
    let get = |name: &str| cluster.get(&pod_path(name)).unwrap_or_default();
    let waiting = |pod: &Value| container(pod)["state"]["waiting"]["reason"].clone();
    cluster.write(
        "incident.yaml",
        format!("{}{MORE}", include_str!("incident.yaml")),
    );
    for round in ["first", "second"] {
        cluster
            .kwokctl("snapshot restore --format k8s --path incident.yaml --as-saved")
            .ok();
        // New pods behave as usual, and show that the simulator has been through the old ones.
        run_pod(cluster, round, "node-000000", json!({}));
    }
    let evicts = |node: &Value| {
        items(&node["spec"]["taints"])
            .iter()
            .any(|taint| taint["effect"] == "NoExecute")
    };
    // Longer than any pod tolerates such a node.
    advance(cluster, "7m");
    assert!(evicts(&cluster.get(&node).unwrap()));
    // This one shows that the taint has been acted on.
    cluster.apply(
        MORE.split("---")
            .nth(1)
            .unwrap()
            .replace("impatient", "newcomer"),
    );
    cluster.wait_gone(&pod_path("newcomer"));

    assert_eq!(
        condition(&cluster.get(&node).unwrap(), "Ready")["message"],
        "PLEG is not healthy"
    );
    let oom = get("oom");
    assert_eq!(
        (waiting(&oom), &container(&oom)["restartCount"]),
        (json!("CrashLoopBackOff"), &json!(57))
    );
    assert_eq!(
        container(&oom)["lastState"]["terminated"]["reason"],
        "OOMKilled"
    );
    assert_eq!(waiting(&get("badimage")), "ImagePullBackOff");
    let states = ["impatient", "stuck"]
        .map(get)
        .map(|pod| (object::phase(&pod) == "Running", object::is_deleting(&pod)));
    assert_eq!(states, [(true, false), (true, true)]);
    let explained = cluster.kwokctl("stage explain pod/oom").ok();
    assert!(
        explained.contains("waits for `kwokctl heal`"),
        "{explained}"
    );

    assert_eq!(cluster.kwokctl("heal --all").ok().lines().count(), 5);
    advance(cluster, "30s");
    cluster.wait_for(&node, "Ready", |node| {
        object::is_ready(node) && !has_taint(node, "node.kubernetes.io/not-ready")
    });
    cluster.wait_gone(&pod_path("stuck"));
    cluster.wait_for(&pod_path("badimage"), "Ready", object::is_ready);
    let oom = cluster.wait_for(&pod_path("oom"), "Ready", object::is_ready);
    assert_eq!(container(&oom)["restartCount"], 58);
    assert!(
        !has_traces(&oom) && oom["spec"]["tolerations"][0]["tolerationSeconds"] == 300,
        "{oom}"
    );
}
