//! Resizes, changed images, probes and restart rules, beyond the recordings.

use serde_json::{Value, json};

use super::{APP, check, pod, seconds, timeline};
use crate::recording::{condition, containers};
use crate::world::World;

fn change_app(world: &mut World, field: &str, value: Value) {
    world.patch(json!({"spec": {"containers": [{"name": "app", field: value}]}}));
}

fn app(world: &World) -> &Value {
    &world.status()["containerStatuses"][0]
}

fn counts(world: &World) -> Vec<u64> {
    containers(world.status())
        .map(|it| it["restartCount"].as_u64().unwrap())
        .collect()
}

const SIZED: &str = "containers: [{name: app, image: app, resources: {requests: {cpu: 1, memory: 1Mi}}, \
    resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]}]";

#[test]
fn a_resize_restarts_a_container_only_for_the_resource_that_asks_for_it() {
    let mut world = pod("Always", "stop-after=2s", SIZED);
    world.settle();
    change_app(&mut world, "resources", json!({"requests": {"cpu": "2"}}));
    world.wait(seconds(5));
    assert_eq!(
        (counts(&world), &app(&world)["resources"]["requests"]["cpu"]),
        (vec![0], &json!("2"))
    );
    change_app(
        &mut world,
        "resources",
        json!({"requests": {"memory": "2Mi"}}),
    );
    world.wait(seconds(2));
    assert_eq!(
        world.last.waiting_for,
        "container app to stop, to restart with its new resources"
    );
    world.wait(seconds(5));
    let times: Vec<_> = world.writes.iter().map(|(at, _)| at.as_secs()).collect();
    assert_eq!(times, [0, 0, 1, 5, 8]);
    assert_eq!(
        (
            counts(&world),
            &app(&world)["resources"]["requests"]["memory"]
        ),
        (vec![1], &json!("2Mi"))
    );
    assert!(condition(world.status(), "PodResizeInProgress").is_null());
    assert!(
        world
            .events
            .iter()
            .any(|it| it.message == "Container app resize requires restart")
    );
}

#[test]
fn a_pending_resize_survives_a_restart_and_ends_with_the_pod() {
    let mut world = pod("Always", "run-for=5s", SIZED);
    world.settle();
    change_app(
        &mut world,
        "resources",
        json!({"requests": {"cpu": "3", "memory": "2Gi"}}),
    );
    world.wait(seconds(6));
    assert_eq!(
        condition(world.status(), "PodResizePending")["message"],
        "Node didn't have enough capacity: memory, requested: 2147483648, capacity: 1073741824"
    );
    assert_eq!(
        (counts(&world), &app(&world)["allocatedResources"]["memory"]),
        (vec![1], &json!("1Mi"))
    );
    world.delete(None);
    world.settle();
    assert!(condition(world.status(), "PodResizePending").is_null());
}

#[test]
fn a_pod_may_shrink_on_an_overfull_node() {
    let mut world = pod("Always", "", SIZED);
    world.others = vec![world.pod.clone(); 5];
    world.settle();
    change_app(
        &mut world,
        "resources",
        json!({"requests": {"cpu": "500m"}}),
    );
    world.wait(seconds(1));
    assert_eq!(app(&world)["resources"]["requests"]["cpu"], "500m");
}

#[test]
fn a_pods_own_resources_are_resized_like_a_containers() {
    let mut world = pod(
        "Always",
        "",
        &format!("{APP}, resources: {{requests: {{cpu: 500m}}}}"),
    );
    world.settle();
    for (cpu, shown, reason) in [("1", "1", Value::Null), ("3", "1", json!("Infeasible"))] {
        world.patch(json!({"spec": {"resources": {"requests": {"cpu": cpu}}}}));
        world.wait(seconds(2));
        assert_eq!(world.status()["resources"]["requests"]["cpu"], shown);
        assert_eq!(
            condition(world.status(), "PodResizePending")["reason"],
            reason
        );
    }
}

#[test]
fn a_new_image_restarts_under_never_but_a_new_spelling_does_not() {
    let mut world = pod("Never", "", APP);
    world.settle();
    for (image, restarts) in [
        ("docker.io/library/app:latest", 0),
        ("app:2", 1),
        ("app:3", 2),
        ("app:4", 3),
    ] {
        change_app(&mut world, "image", image.into());
        world.settle();
        assert_eq!(counts(&world), [restarts], "{image}");
    }
    assert!(
        timeline(&world)
            .iter()
            .all(|line| line == "0ns Running Ready: running")
    );
}

#[test]
fn a_new_image_ends_a_back_off_and_the_old_one_ends_a_failing_pull() {
    let mut world = pod("Always", "run-for=1s exit-code=1", APP);
    world.wait(seconds(40));
    change_app(&mut world, "image", "app:2".into());
    world.annotate("image-pull", Some("fail"));
    world.wait(seconds(8));
    assert_eq!(
        app(&world)["state"]["waiting"]["reason"],
        "ImagePullBackOff"
    );
    change_app(&mut world, "image", "app".into());
    world.settle();
    assert_eq!(
        timeline(&world).pop().unwrap(),
        "48s Running Ready: running"
    );
}

#[test]
fn another_runtimes_name_for_an_image_is_no_change() {
    let mut world = pod("Always", "", APP);
    world.settle();
    let entry = &mut world.pod["status"]["containerStatuses"][0];
    (entry["image"], entry["containerID"]) =
        ("mirror.example/app:1".into(), "containerd://1".into());
    assert_eq!(world.step_once().status, None);
    change_app(&mut world, "image", "app:2".into());
    world.settle();
    assert_eq!(counts(&world), [1]);
}

#[test]
fn a_liveness_probe_restarts_a_clean_exit_with_its_own_grace_and_backs_off_later() {
    let spec = "containers: [{name: app, livenessProbe: {periodSeconds: 2, failureThreshold: 2, terminationGracePeriodSeconds: 3}}]";
    let mut world = pod("OnFailure", "live-for=1s,never stop-exit-code=0", spec);
    world.settle();
    assert_eq!(
        world.last.waiting_for,
        "container app to fail its liveness probe"
    );
    check(
        world,
        None,
        &["0ns Running Ready: running", "4s Running Ready: running"],
    );

    let mut world = pod("Always", "live-for=1s stop-after=never", spec);
    world.wait(seconds(22));
    let expected = [
        "7s Running Ready: running",
        "14s Running Ready: running",
        "21s Running ContainersNotReady: CrashLoopBackOff",
    ];
    assert_eq!(timeline(&world)[1..], expected);
    assert_eq!(app(&world)["lastState"]["terminated"]["exitCode"], 137);
}

#[test]
fn readiness_fails_only_at_its_threshold() {
    let spec = "containers: [{name: app, readinessProbe: {periodSeconds: 2, failureThreshold: 3}}]";
    let ready = "0ns Running Ready: running";
    check(
        pod("Always", "ready-for=1s unready-for=4s", spec),
        None,
        &[ready],
    );
    check(
        pod("Always", "ready-for=1s", spec),
        None,
        &[ready, "6s Running ContainersNotReady: running"],
    );
    let expected = [
        "0ns Running ContainersNotReady: running",
        "4s Running Ready: running",
    ];
    check(
        pod("Always", "ready-for=0s unready-for=3s", spec),
        None,
        &expected,
    );
}

fn with_rule(action: &str) -> String {
    let rule = format!("{{action: {action}, exitCodes: {{operator: In, values: [42]}}}}");
    format!("{{name: app, restartPolicy: Never, restartPolicyRules: [{rule}]}}")
}

#[test]
fn a_rule_restarts_on_its_codes_only() {
    let world = pod(
        "Never",
        "run-for=1s exit-code=42,1",
        &format!("containers: [{}]", with_rule("Restart")),
    );
    let expected = [
        "0ns Running Ready: running",
        "1s Running ContainersNotReady: 42",
        "1s Running Ready: running",
        "2s Failed PodFailed: 1",
    ];
    check(world, None, &expected);
}

#[test]
fn a_rule_restarts_all_containers_from_the_first_init_container() {
    let spec = format!(
        "initContainers: [{{name: init}}], containers: [{}, {{name: other}}]",
        with_rule("RestartAllContainers")
    );
    let world = pod(
        "Never",
        "run-for.init=1s run-for=5s run-for.app=2s exit-code.app=42,0",
        &spec,
    );
    let all = "RestartingAllContainers";
    let expected = [
        "0ns Pending ContainersNotReady: running PodInitializing PodInitializing",
        "1s Running Ready: 0 running running",
        "3s Running ContainersNotReady: 0 42 running",
        &format!("3s Running ContainersNotReady: {all} {all} {all}"),
        &format!("3s Running ContainersNotReady: running {all} {all}"),
        "4s Running Ready: 0 running running",
        "6s Running ContainersNotReady: 0 0 running",
        "9s Succeeded PodCompleted: 0 0 0",
    ];
    let world = check(world, None, &expected);
    assert_eq!(counts(&world), [1, 1, 1]);
    let restarting = world
        .writes
        .iter()
        .map(|(_, it)| condition(it, "AllContainersRestarting")["status"] == "True");
    assert_eq!(restarting.collect::<Vec<_>>()[1..4], [false, true, false]);
}
