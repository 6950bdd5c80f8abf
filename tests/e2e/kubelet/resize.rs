//! A resize, as the scheduler sees it.

use kwok_tests::{Cluster, skipped};
use serde_json::json;

use super::recording::condition;
use super::{Scene, add_node, is_ready, minor_version, plain_node};

pub(super) fn the_scheduler_counts_the_new_size(cluster: &Cluster) {
    if minor_version(cluster) < 33 {
        return skipped("pods cannot be resized before Kubernetes 1.33");
    }
    let mut node = plain_node("resize");
    let size = |cpu: &str| json!({"cpu": cpu, "memory": "8Gi", "pods": "10"});
    node["status"] = json!({"capacity": size("32"), "allocatable": size("32")});
    add_node(cluster, "resize", node);
    let scene = Scene::new(cluster, "resize");
    let containers = |cpu: &str| json!([{"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}}]);
    let create = |name: &str, cpu| {
        let spec = json!({"nodeSelector": {"pool": "resize"}, "tolerations": [{"operator": "Exists"}], "containers": containers(cpu)});
        scene.create(&json!({"metadata": {"name": name}, "spec": spec}));
    };
    let resize = |cpu| {
        let patch = scene.patch("large", &json!({"spec": {"containers": containers(cpu)}}));
        cluster.send(patch.subresource("resize")).unwrap();
    };
    let wait_size = |cpu: &str| {
        scene.first("large", &format!("{cpu} CPUs"), |seen| {
            let entry = &seen.pod["status"]["containerStatuses"][0];
            entry["resources"]["requests"]["cpu"] == cpu
                && entry["allocatedResources"]["cpu"] == cpu
        })
    };
    let wait_pending = |reason: &str| {
        scene.first("large", reason, |seen| {
            condition(&seen.pod["status"], "PodResizePending")["reason"] == reason
        })
    };

    create("large", "24");
    wait_size("24");
    create("waiting", "16");
    cluster.wait_for(
        &format!("/api/v1/namespaces/{}/pods/waiting", scene.namespace),
        "Unschedulable",
        |pod| condition(&pod["status"], "PodScheduled")["reason"] == "Unschedulable",
    );
    resize("8");
    wait_size("8");
    scene.first("waiting", "Ready", |seen| is_ready(&seen.pod));

    resize("20");
    wait_pending("Deferred");
    assert!(
        scene
            .explain("large")
            .contains("room for its resize: Node didn't have enough resource: cpu")
    );
    resize("40");
    wait_pending("Infeasible");
    let larger = json!({"status": {"capacity": size("64"), "allocatable": size("64")}});
    cluster
        .kubectl("patch node resize --subresource status -p")
        .arg(larger.to_string())
        .ok();
    wait_size("40");
}
