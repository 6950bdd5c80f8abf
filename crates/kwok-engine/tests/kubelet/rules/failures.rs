//! Faults, evictions and reboots that strike a pod while it runs.

use serde_json::Value;

use super::{APP, check, pod, seconds, timeline};
use crate::recording::condition;
use crate::world::World;

const RUNNING: &str = "0ns Running Ready: running";

/// Five seconds after its start, at 00:00:05.9.
fn running(policy: &str, steering: &str, spec: &str) -> World {
    let mut world = pod(policy, steering, spec);
    world.wait(seconds(5));
    world
}

fn last_exit(world: &World) -> &Value {
    &world.status()["containerStatuses"][0]["lastState"]["terminated"]
}

#[test]
fn a_lasting_fault_is_a_crash_loop_until_it_is_removed() {
    let mut world = running("Always", "", APP);
    world.annotate("fault", Some("oom"));
    world.wait(seconds(40));
    assert_eq!(
        timeline(&world).pop().unwrap(),
        "35s Running ContainersNotReady: CrashLoopBackOff"
    );
    assert_eq!(last_exit(&world)["reason"], "OOMKilled");
    world.annotate("fault", None);
    world.wait(seconds(100));
    assert_eq!(
        timeline(&world).pop().unwrap(),
        "45s Running Ready: running"
    );
}

#[test]
fn a_timed_fault_ends_one_run_even_if_the_simulator_forgets() {
    let mut world = running("Always", "", APP);
    world.forgetful = true;
    world.annotate("fault", Some("crash@2030-01-01T00:00:05Z"));
    check(
        world,
        None,
        &[
            RUNNING,
            "5s Running ContainersNotReady: 1",
            "5.1s Running Ready: running",
        ],
    );
}

#[test]
fn unready_and_hang_end_with_their_annotation() {
    let mut world = running("Always", "", APP);
    world.annotate("fault", Some("unready"));
    world.wait(seconds(5));
    assert_eq!(
        world.last.waiting_for,
        "the fault of container app to be removed"
    );
    world.annotate("fault", Some("hang"));
    world.settle();
    let expected = [
        RUNNING,
        "5s Running ContainersNotReady: running",
        "10s Running Ready: running",
        "10s Running Ready: running",
        "40s Failed PodFailed: 137",
    ];
    check(world, Some(0), &expected);
}

#[test]
fn pressure_evicts_without_the_pods_grace_and_blames_the_node() {
    for (steering, end, reason) in [
        (
            "stop-after=never",
            "7s Failed PodFailed: 137",
            "Evicted".into(),
        ),
        (
            "stop-exit-code=0",
            "5s Succeeded PodCompleted: 0",
            Value::Null,
        ),
    ] {
        let mut world = running("Always", steering, APP);
        world.annotate("evict", Some("disk"));
        let world = check(world, None, &[RUNNING, end]);
        let blame = condition(world.status(), "DisruptionTarget");
        assert_eq!(
            blame["message"],
            "The node was low on resource: ephemeral-storage. "
        );
        assert_eq!(world.status()["reason"], reason);
    }
}

#[test]
fn outgrowing_the_containers_limits_names_their_sum() {
    let limit = "resources: {limits: {ephemeral-storage: 1Mi}}";
    let mut world = pod(
        "Always",
        "evict=ephemeral-storage",
        &format!("containers: [{{name: a, {limit}}}, {{name: b, {limit}}}]"),
    );
    world.wait(seconds(9));
    assert_eq!(
        world.last.waiting_for,
        "its eviction, for outgrowing its storage"
    );
    world.wait(seconds(6));
    assert_eq!(
        world.status()["message"],
        "Pod ephemeral local storage usage exceeds the total limit of containers 2Mi. "
    );
    assert!(condition(world.status(), "DisruptionTarget").is_null());
}

#[test]
fn a_reboot_ends_every_run_and_starts_again_by_the_policy() {
    let spec = format!("{APP}, initContainers: [{{name: init}}]");
    let rebooted = |policy| {
        let mut world = running(policy, "run-for.init=1s", &spec);
        world.annotate_node("booted", Some("2030-01-01T00:00:05Z"));
        world.wait(seconds(100));
        (
            timeline(&world)[2..]
                .join(", ")
                .replace("ContainersNotReady: ", ""),
            last_exit(&world)["exitCode"].clone(),
        )
    };
    let always = "5s Running PodInitializing PodInitializing, 5.1s Running running PodInitializing, 6.1s Running Ready: 0 running";
    assert_eq!(rebooted("Always"), (always.into(), 255.into()));
    assert_eq!(
        rebooted("OnFailure").0,
        "5s Running 0 PodInitializing, 5.1s Running Ready: 0 running"
    );
    assert_eq!(rebooted("Never").0, "5s Failed PodFailed: 0 255");
}

#[test]
fn a_kubelet_that_comes_back_probes_again_only_when_strict() {
    for (strict, writes) in [(false, 0), (true, 2)] {
        let mut world = pod(
            "Always",
            "",
            "containers: [{name: app, image: app, readinessProbe: {}}]",
        );
        world.step.strict = strict;
        world.wait(seconds(5));
        world.writes.clear();
        world.annotate_node("kubelet", Some("stopped"));
        world.annotate_node("kubelet", None);
        world.settle();
        assert_eq!(world.writes.len(), writes);
        assert_eq!(condition(world.status(), "Ready")["status"], "True");
    }
}
