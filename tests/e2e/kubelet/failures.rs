//! The annotations that make nodes and running pods fail.

use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

use super::recording::condition;
use super::{Scene, add_node, is_ready, plain_node};

fn pod(name: &str, node: &str) -> Value {
    let spec = json!({"nodeName": node, "containers": [{"name": "app", "image": "app"}]});
    json!({"metadata": {"name": name}, "spec": spec})
}

fn app(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

/// Waits for the pod's present state.
#[track_caller]
fn wait(scene: &Scene<'_>, name: &str, what: &str, check: impl FnMut(&Value) -> bool) -> Value {
    let path = format!("/api/v1/namespaces/{}/pods/{name}", scene.namespace);
    scene.cluster.wait_for(&path, what, check)
}

pub(super) fn a_node_shows_its_failure_until_the_annotation_goes(cluster: &Cluster) {
    add_node(cluster, "failing", plain_node("failing"));
    let scene = Scene::new(cluster, "failing");
    let annotate = |change: &str| {
        cluster
            .kubectl(&format!(
                "annotate --overwrite node failing kwok.sim/{change}"
            ))
            .ok()
    };
    let shows = |kind: &str, status: &str| {
        cluster.wait_for(
            "/api/v1/nodes/failing",
            &format!("{kind}={status}"),
            |node| condition(&node["status"], kind)["status"] == status,
        )
    };
    scene.create(&pod("old", "failing"));
    let started = wait(&scene, "old", "Ready", is_ready);

    annotate("pressure=disk");
    shows("DiskPressure", "True");
    scene.create(&pod("new", "failing"));
    let message = "Pod was rejected: The node had condition: [DiskPressure]. ";
    wait(&scene, "new", "rejected", |pod| {
        pod["status"]["message"] == message
    });
    annotate("pressure-");
    shows("DiskPressure", "False");

    annotate("kubelet=not-ready");
    shows("Ready", "False");
    let explained = cluster.kwokctl("stage explain node/failing").ok();
    assert!(
        explained.contains("the annotation kwok.sim/kubelet to be removed"),
        "{explained}"
    );
    annotate("kubelet=broken");
    shows("Ready", "True");
    eventually("a complaint", || {
        let events = cluster.list(
            "/api/v1/events?fieldSelector=involvedObject.name%3Dfailing,reason%3DInvalidAnnotation",
        );
        events.iter().any(|it| {
            it["message"]
                .as_str()
                .unwrap()
                .contains("stopped, not-ready, shutting-down")
        })
    });

    annotate(&format!(
        "booted={}",
        app(&started)["state"]["running"]["startedAt"]
            .as_str()
            .unwrap()
    ));
    let rebooted = wait(&scene, "old", "restarted", |pod| {
        is_ready(pod) && app(pod)["restartCount"] == 1
    });
    assert_eq!(app(&rebooted)["lastState"]["terminated"]["exitCode"], 255);
    cluster.wait_for("/api/v1/nodes/failing", "a boot id", |node| {
        node["status"]["nodeInfo"]["bootID"] != ""
    });
}

pub(super) fn pods_fail_and_recover_by_annotation(cluster: &Cluster) {
    add_node(cluster, "faults", plain_node("faults"));
    let scene = Scene::new(cluster, "faults");
    let annotate = |change: &str| {
        scene
            .kubectl(&format!("annotate --overwrite pod web kwok.sim/{change}"))
            .ok()
    };
    scene.create(&pod("web", "faults"));
    wait(&scene, "web", "Ready", is_ready);
    annotate("fault=oom");
    wait(&scene, "web", "a crash loop", |pod| {
        app(pod)["state"]["waiting"]["reason"] == "CrashLoopBackOff"
            && app(pod)["lastState"]["terminated"]["reason"] == "OOMKilled"
    });
    annotate("fault=unready");
    wait(&scene, "web", "running unready", |pod| {
        !is_ready(pod) && app(pod)["started"] == true
    });
    annotate("fault-");
    wait(&scene, "web", "Ready again", is_ready);
    annotate("evict=memory");
    let evicted = wait(&scene, "web", "evicted", |pod| {
        pod["status"]["reason"] == "Evicted"
    });
    assert_eq!(
        condition(&evicted["status"], "DisruptionTarget")["reason"],
        "TerminationByKubelet"
    );
}

pub(super) fn a_held_pod_stays_as_it_is_but_can_be_deleted(cluster: &Cluster) {
    add_node(cluster, "held", plain_node("held"));
    let scene = Scene::new(cluster, "held");
    let entry = json!({
        "name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": 57,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 1, "startedAt": "2020-01-01T00:00:00Z", "finishedAt": "2020-01-01T00:00:05Z"}},
    });
    let saved = json!({"status": {"phase": "Running", "containerStatuses": [entry]}});
    for name in ["healed", "deleted"] {
        let mut held = pod(name, "held");
        held["metadata"]["annotations"] = json!({"kwok.sim/hold": "true"});
        scene.create(&held);
        cluster
            .send(scene.patch(name, &saved).subresource("status"))
            .unwrap();
    }
    // Pods are played in order, so the held ones have been passed over by then.
    scene.create(&pod("later", "held"));
    wait(&scene, "later", "Ready", is_ready);
    assert!(
        scene
            .explain("healed")
            .contains("the annotation kwok.sim/hold to be removed")
    );
    assert_eq!(scene.history("healed").len(), 2);

    scene.kubectl("annotate pod healed kwok.sim/hold-").ok();
    wait(&scene, "healed", "its next run", |pod| {
        is_ready(pod) && app(pod)["restartCount"] == 58
    });
    scene.delete("deleted", None);
    scene.first("deleted", "gone", |seen| seen.is_deleted);
}
