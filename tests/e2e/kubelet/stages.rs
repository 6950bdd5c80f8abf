//! The model beside other stages. Each stage selects its own scenario's pods by label.

use std::time::{Duration, Instant};

use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

use super::recording::condition;
use super::{Scene, add_node, is_ready, plain_node};

/// Applies a Pod stage for pods labelled with its name, and adds a node of that name.
fn prepare<'a>(cluster: &'a Cluster, name: &str, spec: &str) -> Scene<'a> {
    add_node(cluster, name, plain_node(name));
    let mut spec = kwok_api::yaml::parse(spec).unwrap();
    spec["resourceRef"] = json!({"apiGroup": "v1", "kind": "Pod"});
    spec["selector"]["matchLabels"] = json!({"scenario": name});
    cluster.apply(json!({"apiVersion": "kwok.x-k8s.io/v1alpha1", "kind": "Stage", "metadata": {"name": name}, "spec": spec}));
    eventually("the stage to be in force", || {
        cluster
            .kwokctl("logs kwok-controller")
            .ok()
            .lines()
            .any(|line| line.contains("Stages in force") && line.contains(name))
    });
    Scene::new(cluster, name)
}

fn pod(scenario: &str, annotations: Value) -> Value {
    json!({
        "metadata": {"name": "pod", "labels": {"scenario": scenario}, "annotations": annotations},
        "spec": {"nodeName": scenario, "restartPolicy": "Never", "containers": [{"name": "app", "image": "app"}]},
    })
}

pub(super) fn a_step_steers_the_pods_that_it_selects(cluster: &Cluster) {
    let scene = prepare(
        cluster,
        "steered",
        "steps: [{kubelet: {events: true, runFor: 2s, exitCode: 3}}]",
    );
    scene.create(&pod("steered", json!({"kwok.sim/exit-code": "4"})));
    let ended = scene
        .first("pod", "Failed", |seen| {
            seen.pod["status"]["phase"] == "Failed"
        })
        .pod;
    let exit = &ended["status"]["containerStatuses"][0]["state"]["terminated"];
    let time = |field: &str| {
        exit[field]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_second()
    };
    assert_eq!(
        (&exit["exitCode"], time("finishedAt") - time("startedAt")),
        (&json!(4), 2)
    );
    let path = format!("/api/v1/namespaces/{}/events", scene.namespace);
    let started = eventually("the Started event", || {
        cluster
            .list(&path)
            .into_iter()
            .find(|event| event["reason"] == "Started")
    });
    assert_eq!(
        started["source"],
        json!({"component": "kubelet", "host": "steered"})
    );
    assert_eq!(
        started["involvedObject"]["fieldPath"],
        "spec.containers{app}"
    );
}

pub(super) fn a_waiting_stage_goes_first_and_its_status_is_left_alone(cluster: &Cluster) {
    let scene = prepare(
        cluster,
        "overruled",
        r#"
selector:
  matchExpressions:
    - {key: '.status.conditions[] | select(.type == "Ready") | .status', operator: In, values: ["True"]}
delay: {durationMilliseconds: 3000}
next:
  statusTemplate: 'conditions: [{type: Ready, status: "False", reason: Chaos}]'
"#,
    );
    let created = Instant::now();
    scene.create(&pod("overruled", json!({"kwok.sim/run-for": "0s"})));
    let overruled = scene.first("pod", "the stage's write", |seen| {
        condition(&seen.pod["status"], "Ready")["reason"] == "Chaos"
    });
    assert!(overruled.at - created >= Duration::from_secs(3));
    assert_eq!(overruled.pod["status"]["phase"], "Running");
    // Time for a repair or an exit, either of which would be wrong.
    std::thread::sleep(Duration::from_secs(2));
    scene.delete("pod", None);
    let last = scene
        .first("pod", "its removal", |seen| seen.is_deleted)
        .pod;
    assert_eq!(
        last["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"],
        143
    );
    assert!(
        scene
            .all()
            .iter()
            .filter(|seen| seen.at > overruled.at)
            .all(|seen| !is_ready(&seen.pod))
    );
}
