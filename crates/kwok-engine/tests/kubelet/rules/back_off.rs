//! A container in back-off beside others, and at the end of its pod.

use serde_json::Value;

use super::{APP, pod, seconds, timeline};
use crate::recording::containers;
use crate::world::World;

const TWO: &str = "containers: [{name: a, image: a}, {name: b, image: b}]";

fn lines(world: &World) -> Vec<String> {
    let short = |line: String| line.replace(" Running ContainersNotReady", "");
    timeline(world).into_iter().map(short).collect()
}

fn last_codes(world: &World) -> Vec<Option<i64>> {
    let code = |it: &Value| it["lastState"]["terminated"]["exitCode"].as_i64();
    containers(world.status()).map(code).collect()
}

#[test]
fn a_strict_kubelet_sees_to_a_back_off_whenever_another_container_changes() {
    let after_the_second_exit = |steering: &str| {
        let mut world = pod(
            "Always",
            &format!("run-for.a=2s exit-code=1 {steering}"),
            TWO,
        );
        world.step.strict = true;
        world.wait(seconds(23));
        lines(&world)[3..].to_vec()
    };
    assert_eq!(
        after_the_second_exit("")[..3],
        [
            "5s: 1 running",
            "18s: CrashLoopBackOff running",
            "18.4s Running Ready: running running"
        ]
    );
    assert_eq!(
        after_the_second_exit("run-for.b=7s")[..5],
        [
            "5s: 1 running",
            "7s: CrashLoopBackOff 1",
            "8s: CrashLoopBackOff running",
            "15s: CrashLoopBackOff 1",
            "16s: running CrashLoopBackOff"
        ]
    );
}

#[test]
fn a_sidecar_reads_as_backing_off_only_where_an_init_container_would() {
    let spec = format!("{APP}, initContainers: [{{name: side, restartPolicy: Always}}]");
    for (policy, code, shown) in [
        ("Always", 1, "CrashLoopBackOff"),
        ("Always", 0, "0"),
        ("Never", 1, "1"),
    ] {
        let mut world = pod(
            policy,
            &format!("run-for.side=2s exit-code.side={code}"),
            &spec,
        );
        world.wait(seconds(15));
        assert_eq!(
            lines(&world)[3..],
            [
                &format!("4s: {shown} running"),
                "14s Running Ready: running running"
            ]
        );
    }
}

#[test]
fn deletion_ends_a_back_off_at_once_while_others_stop() {
    let mut world = pod("Always", "run-for.a=1s exit-code=1 stop-after=3s", TWO);
    world.wait(seconds(5));
    world.delete(None);
    world.wait(seconds(5));
    assert_eq!(
        lines(&world)[3..],
        [
            "2s: CrashLoopBackOff running",
            "5s: 1 running",
            "8s Failed PodFailed: 1 143"
        ]
    );
}

#[test]
fn any_other_end_loses_the_run_that_was_to_come() {
    let spec = format!("{APP}, activeDeadlineSeconds: 5");
    for strict in [false, true] {
        let mut world = pod("OnFailure", "run-for=1s exit-code=3", &spec);
        world.step.strict = strict;
        world.wait(seconds(10));
        assert_eq!(lines(&world).pop().unwrap(), "5s Failed PodFailed: lost");
        assert_eq!(last_codes(&world), [Some(3)]);
    }
}

#[test]
fn only_the_last_container_to_stop_keeps_its_earlier_run() {
    let mut world = pod("Always", "run-for=10s exit-code=3 stop-after.b=2s", TWO);
    world.wait(seconds(12));
    assert_eq!(last_codes(&world), [Some(3), Some(3)]);
    world.delete(None);
    world.wait(seconds(5));
    assert_eq!(last_codes(&world), [None, Some(3)]);
}
