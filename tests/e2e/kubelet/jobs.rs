//! The real Job controller on simulated pods.

use std::collections::HashSet;

use kwok_client::{Request, Resource};
use kwok_tests::Cluster;
use serde_json::{Value, json};

use super::recording::{condition, is_terminal};
use super::{Scene, name};

/// Starts a Job named `job` in a namespace of its own. `extra` is merged over a plain one.
fn start(extra: &str) -> Scene<'static> {
    let scene = Scene::new(Cluster::shared(), "job");
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "app", "image": "app"}]});
    let mut spec = json!({"template": {"spec": pod}});
    json_patch::merge(&mut spec, &kwok_api::yaml::parse(extra).unwrap());
    let job = json!({"metadata": {"name": "job"}, "spec": spec});
    let jobs = Resource::namespaced("batch/v1", "Job", "jobs");
    scene
        .cluster
        .send(Request::create(&jobs, &scene.namespace, &job))
        .unwrap();
    scene
}

#[track_caller]
fn wait_job(scene: &Scene<'_>, job: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
    let path = format!("/apis/batch/v1/namespaces/{}/jobs/{job}", scene.namespace);
    scene
        .cluster
        .wait_for(&path, what, |job| check(&job["status"]))["status"]
        .take()
}

#[track_caller]
fn finished(scene: &Scene<'_>, job: &str, outcome: &str) -> Value {
    wait_job(scene, job, outcome, |status| {
        condition(status, outcome)["status"] == "True"
    })
}

#[test]
fn a_deleted_pod_is_replaced_only_once_it_has_failed() {
    let scene = start(
        "{podReplacementPolicy: Failed, template: {metadata: {annotations: {kwok.sim/run-for: never, kwok.sim/stop-after: 2s}}}}",
    );
    let first = scene.ready_pods(1).remove(0);
    scene.delete(name(&first), None);
    let second = scene.ready_pods(1).remove(0);
    scene.first(name(&second), "any version", |_| true);
    let all = scene.all();
    let failed = all
        .iter()
        .position(|seen| seen.pod["status"]["phase"] == "Failed")
        .unwrap();
    assert!(
        all[..failed]
            .iter()
            .all(|seen| name(&seen.pod) == name(&first))
    );
    let finish = json!({"metadata": {"annotations": {"kwok.sim/run-for": "0s"}}});
    scene
        .cluster
        .send(scene.patch(name(&second), &finish))
        .unwrap();
    let status = finished(&scene, "job", "Complete");
    assert_eq!(
        (&status["failed"], &status["succeeded"]),
        (&json!(1), &json!(1))
    );
}

#[test]
fn a_failure_policy_sees_the_disruption_of_an_evicted_pod() {
    let scene = start(
        "{podFailurePolicy: {rules: [{action: FailJob, onPodConditions: [{type: DisruptionTarget}]}]},
          template: {metadata: {annotations: {kwok.sim/run-for: never}}}}",
    );
    let pod = scene.ready_pods(1).remove(0);
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(&pod)}});
    let mut request = Request::get(&Resource::pods(), &scene.namespace, name(&pod))
        .subresource("eviction")
        .json(&eviction);
    request.method = kwok_client::Method::POST;
    scene.cluster.send(request).unwrap();
    let status = finished(&scene, "job", "Failed");
    let failed = condition(&status, "Failed");
    assert_eq!(failed["reason"], "PodFailurePolicy");
    assert!(
        failed["message"]
            .as_str()
            .unwrap()
            .contains("DisruptionTarget"),
        "{failed}"
    );
}

#[test]
fn restarts_under_on_failure_count_towards_the_backoff_limit() {
    let scene = start(
        "{backoffLimit: 2, template: {metadata: {annotations: {kwok.sim/exit-code: '1'}}, spec: {restartPolicy: OnFailure}}}",
    );
    assert_eq!(
        condition(&finished(&scene, "job", "Failed"), "Failed")["reason"],
        "BackoffLimitExceeded"
    );
    let all = scene.all();
    let pod = name(&all[0].pod);
    let last = scene.first(pod, "its removal", |seen| seen.is_deleted).pod;
    assert!(
        last["status"]["containerStatuses"][0]["restartCount"].as_u64() >= Some(2),
        "{last}"
    );
    assert!(scene.all().iter().all(|seen| name(&seen.pod) == pod));
}

#[test]
fn a_sidecar_does_not_keep_a_job_from_completing() {
    let scene = start(
        "{template: {spec: {initContainers: [{name: proxy, image: proxy, restartPolicy: Always}]}}}",
    );
    finished(&scene, "job", "Complete");
    let status = &scene.pods()[0]["status"];
    assert_eq!(status["phase"], "Succeeded");
    assert_eq!(
        status["initContainerStatuses"][0]["state"]["terminated"]["exitCode"],
        143
    );
}

/// Also covers a failure policy on exit codes.
pub(super) fn batch_queue_example(cluster: &Cluster) {
    let scene = Scene::new(cluster, "batch");
    scene.apply_example("batch-queue/queue.yaml");
    assert_eq!(finished(&scene, "render", "Complete")["succeeded"], 11);
    let corrupt = finished(&scene, "corrupt-input", "Failed");
    assert_eq!(
        (&condition(&corrupt, "Failed")["reason"], &corrupt["failed"]),
        (&json!("PodFailurePolicy"), &json!(1))
    );
    let all = scene.all();
    let mut running = HashSet::new();
    for seen in &all {
        if is_terminal(&seen.pod["status"]) {
            running.remove(name(&seen.pod));
        } else if seen.pod["status"]["phase"] == "Running" {
            running.insert(name(&seen.pod));
        }
        assert!(running.len() <= 4, "{running:?}");
    }
}
