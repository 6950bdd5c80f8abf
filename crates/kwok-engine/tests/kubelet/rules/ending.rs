//! Deletion, deadlines and other writers.

use kwok_engine::kubelet;
use serde_json::{Value, json};

use super::{APP, check, job_pod, pod, seconds, timeline};
use crate::recording::containers;

#[test]
fn deletion_during_initialisation_loses_the_right_containers() {
    let spec = format!("{APP}, initContainers: [{{name: a}}, {{name: b}}]");
    let last = |steering| {
        let mut world = pod("Always", steering, &spec);
        world.wait(seconds(1));
        world.delete(None);
        world.settle();
        timeline(&world).pop().unwrap()
    };
    assert_eq!(
        last("start-after.a=1m"),
        "1s Failed ContainersNotReady: lost PodInitializing PodInitializing"
    );
    assert_eq!(
        last("image-pull.b=fail"),
        "1s Failed ContainersNotReady: 0 PodInitializing PodInitializing"
    );
    assert_eq!(
        last("run-for.b=1m stop-exit-code.b=0"),
        "1s Failed ContainersNotReady: 0 0 PodInitializing"
    );
    assert_eq!(
        last("image-pull=never-present"),
        "1s Failed ContainersNotReady: 0 0 lost"
    );
}

#[test]
fn sidecars_stop_last_in_reverse_order_and_share_the_grace() {
    let spec = "terminationGracePeriodSeconds: 10, \
        initContainers: [{name: a, restartPolicy: Always}, {name: b, restartPolicy: Always}], \
        containers: [{name: app, lifecycle: {preStop: {sleep: {seconds: 2}}}}]";
    let stopped = |steering| {
        let mut world = pod("Always", steering, spec);
        world.settle();
        world.delete(None);
        world.wait(seconds(100));
        let finished = containers(world.status())
            .map(|it| it["state"]["terminated"]["finishedAt"].as_str().unwrap()[17..19].to_owned());
        (
            timeline(&world).pop().unwrap(),
            finished.collect::<Vec<_>>().join(" "),
        )
    };
    let (line, times) = stopped("stop-after=1s stop-exit-code=0 stop-after.a=1s stop-after.b=3s");
    assert_eq!(
        (&*line, &*times),
        ("7s Succeeded PodCompleted: 143 143 0", "07 06 03")
    );
    let (line, times) = stopped("stop-after=never stop-after.a=never stop-after.b=1s");
    assert_eq!(
        (&*line, &*times),
        ("12s Failed PodFailed: 137 143 137", "12 11 10")
    );
}

#[test]
fn a_forced_delete_with_a_finalizer_still_gives_two_seconds() {
    let mut world = pod("Always", "stop-after=never", APP);
    world.settle();
    world.delete(Some(0));
    check(
        world,
        None,
        &[
            "0ns Running Ready: running",
            "0ns Running Ready: running",
            "2s Failed PodFailed: 137",
        ],
    );
}

#[test]
fn the_deadline_turns_ready_off_first_and_also_ends_a_pending_pod() {
    let spec = format!("{APP}, activeDeadlineSeconds: 5");
    let expected = [
        "0ns Running Ready: running",
        "5s Running PodFailed: running",
        "8s Failed PodFailed: 0",
    ];
    let world = check(
        pod("Always", "stop-after=3s stop-exit-code=0", &spec),
        None,
        &expected,
    );
    assert_eq!(
        (&world.writes[1].1["reason"], &world.status()["reason"]),
        (&Value::Null, &json!("DeadlineExceeded"))
    );
    let expected = [
        "0ns Pending ContainersNotReady: ContainerCreating",
        "5s Failed PodFailed: lost",
    ];
    let world = check(pod("Always", "start-after=never", &spec), None, &expected);
    assert!(
        world.status()["podIP"].is_null() && world.pod["metadata"]["deletionTimestamp"].is_null()
    );
}

#[test]
fn another_writers_terminal_phase_is_kept_and_the_containers_stop() {
    let mut world = pod("Always", "stop-after=1s", APP);
    world.wait(seconds(5));
    world.pod["status"]["phase"] = "Succeeded".into();
    check(
        world,
        None,
        &[
            "0ns Running Ready: running",
            "5s Succeeded PodCompleted: running",
            "6s Succeeded PodCompleted: 143",
        ],
    );
}

#[test]
fn a_waiting_stage_holds_the_exit_but_not_the_deletion() {
    let mut world = job_pod("");
    world.hold_exit = true;
    world.wait(seconds(5));
    world.hold_exit = false;
    world.delete(None);
    check(
        world,
        None,
        &["0ns Running Ready: running", "5s Failed PodFailed: 143"],
    );
}

#[test]
fn after_a_stage_has_written_only_deletion_is_handled() {
    let mut world = job_pod("");
    world.stage_wrote_status = true;
    world.pod["status"] = json!({"phase": "Running", "containerStatuses": [{"name": "app", "state": {"running": {}}}]});
    check(world, Some(5), &["5s Failed PodFailed: 143"]);
    let managed = |manager| json!({"metadata": {"managedFields": [{"manager": manager, "subresource": "status"}]}});
    assert!(
        kubelet::written_by_stage(&managed("kwok"))
            && !kubelet::written_by_stage(&managed("kwok-kubelet"))
    );
}

#[test]
fn an_ephemeral_container_holds_back_the_phase_but_not_its_conditions() {
    let spec = format!("{APP}, ephemeralContainers: [{{name: debug}}]");
    let expected = [
        "0ns Running Ready: running running",
        "5s Running PodCompleted: 0 running",
        "7s Succeeded PodCompleted: 0 143",
    ];
    check(
        pod("Never", "run-for=5s stop-after.debug=2s", &spec),
        None,
        &expected,
    );
}

#[test]
fn a_deadline_lowered_into_the_past_leaves_the_whole_grace() {
    let mut world = pod("Never", "stop-after=2s", APP);
    world.wait(seconds(60));
    world.patch(json!({"spec": {"activeDeadlineSeconds": 1}}));
    let expected = [
        "0ns Running Ready: running",
        "60s Running PodFailed: running",
        "62s Failed PodFailed: 143",
    ];
    check(world, None, &expected);
}

#[test]
fn a_pre_stop_sleep_is_cut_at_the_grace() {
    let spec = "terminationGracePeriodSeconds: 3, containers: [{name: app, lifecycle: {preStop: {sleep: {seconds: 10}}}}]";
    let running = "0ns Running Ready: running";
    for (steering, end) in [
        ("", "3s Failed PodFailed: 143"),
        ("stop-after=never", "5s Failed PodFailed: 137"),
    ] {
        check(
            pod("Always", steering, spec),
            Some(0),
            &[running, running, end],
        );
    }
}
