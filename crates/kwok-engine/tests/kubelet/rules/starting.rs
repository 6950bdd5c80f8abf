//! What keeps a container from starting.

use kwok_api::yaml;
use serde_json::json;

use super::{APP, check, pod, seconds, timeline};
use crate::world::World;

fn strict(steering: &str, spec: &str) -> World {
    let mut world = pod("Always", steering, spec);
    world.step.strict = true;
    world
}

#[test]
fn a_strict_pod_waits_for_each_volume_that_it_mounts() {
    let claim = "kind: PersistentVolumeClaim, metadata: {name: data}";
    for (volume, present, cause, cure) in [
        (
            "persistentVolumeClaim: {claimName: data}",
            claim,
            "PVC is not bound",
            &*format!("{claim}, status: {{phase: Bound}}"),
        ),
        (
            "ephemeral: {}",
            claim,
            "\"pod-v\" not found",
            "kind: PersistentVolumeClaim, metadata: {name: pod-v}, status: {phase: Bound}",
        ),
        (
            "secret: {secretName: s}",
            claim,
            "secret \"s\" not found",
            "kind: Secret, metadata: {name: s}",
        ),
        (
            "projected: {sources: [{configMap: {name: c, items: [{key: k}]}}]}",
            "kind: ConfigMap, metadata: {name: c}",
            "configmap references non-existent config key: k",
            "kind: ConfigMap, metadata: {name: c}, data: {k: v}",
        ),
    ] {
        let volumes = format!(
            "volumes: [{{name: v, {volume}}}, {{name: unused, configMap: {{name: absent}}}}]"
        );
        let spec = format!(
            "containers: [{{name: app, image: app, volumeMounts: [{{name: v}}]}}], {volumes}"
        );
        check(
            pod("Always", "", &spec),
            None,
            &["0ns Running Ready: running"],
        );
        let mut world = strict("", &spec);
        world.step.events = false;
        world.others = vec![yaml::parse(&format!("{{{present}}}")).unwrap()];
        world.wait(seconds(5));
        assert!(
            world.last.waiting_for.ends_with(cause),
            "{}",
            world.last.waiting_for
        );
        assert!(world.events[0].reason == "FailedMount" && world.status()["podIP"].is_null());
        world.others = vec![yaml::parse(&format!("{{{cure}}}")).unwrap()];
        check(
            world,
            None,
            &[
                "0ns Pending ContainersNotReady: ContainerCreating",
                "5s Running Ready: running",
            ],
        );
    }
}

#[test]
fn a_restart_needs_its_environment_too() {
    let spec = "containers: [{name: app, image: app, envFrom: [{configMapRef: {name: c}}]}]";
    let mut world = strict("run-for=5s", spec);
    world.others = vec![json!({"kind": "ConfigMap", "metadata": {"name": "c"}})];
    world.settle();
    let others = std::mem::take(&mut world.others);
    world.wait(seconds(20));
    assert_eq!(
        world.last.waiting_for,
        "the configuration of container app: configmap \"c\" not found"
    );
    world.others = others;
    world.settle();
    let expected = [
        "5s Running ContainersNotReady: 0",
        "6s Running ContainersNotReady: CreateContainerConfigError",
        "20s Running Ready: running",
    ];
    assert_eq!(timeline(&world)[1..], expected);
}

#[test]
fn image_names_are_judged_by_the_reference_grammar() {
    let digest = format!("app@sha256:{}", "ab".repeat(32));
    let valid = [
        "a",
        "Host/a__b-c--d.e:V_1.0",
        "[::1]:5000/app",
        "localhost/app",
        &digest,
    ];
    let invalid = [
        "",
        "App",
        "a b",
        "a//b",
        "a:",
        "a:-b",
        "a___b",
        "-a",
        "host:port/a",
        "app@sha256:ab",
        "https://host/a",
    ];
    for image in valid.into_iter().chain(invalid) {
        let mut world = strict("", APP);
        world.pod["spec"]["containers"][0]["image"] = image.into();
        world.settle();
        assert_eq!(
            timeline(&world)[0].ends_with("InvalidImageName"),
            invalid.contains(&image),
            "{image}"
        );
    }
}

#[test]
fn a_missing_command_fails_a_pod_or_backs_off() {
    let world = check(
        pod("Never", "start-error=command", APP),
        None,
        &["0ns Failed PodFailed: 128"],
    );
    assert!(world.events.iter().all(|event| event.reason != "Started"));
    let mut world = pod("Always", "start-error=command", APP);
    world.wait(seconds(12));
    let reasons = timeline(&world)
        .join(", ")
        .replace("Running ContainersNotReady: ", "");
    assert_eq!(
        reasons,
        "0ns RunContainerError, 1s RunContainerError, 2s CrashLoopBackOff, 11s RunContainerError, 12s CrashLoopBackOff"
    );
}

#[test]
fn a_failed_hook_is_named_while_the_container_waits() {
    let spec = "containers: [{name: app, lifecycle: {postStart: {exec: {command: [warm, up]}}}}]";
    let mut world = pod("Always", "start-error=post-start", spec);
    world.settle();
    let message = "Exec lifecycle hook ([warm up]) for Container \"app\" in Pod \"pod_default(uid)\" failed - \
        error: command 'warm up' exited with 1: , message: \"\"";
    assert_eq!(
        world.status()["containerStatuses"][0]["state"]["waiting"],
        json!({"reason": "PostStartHookError", "message": message})
    );
}

#[test]
fn a_sidecar_that_does_not_come_up_holds_the_apps_back() {
    let spec = format!(
        "{APP}, initContainers: [{{name: side, restartPolicy: Always, startupProbe: {{}}}}]"
    );
    for error in ["command", "startup-probe"] {
        let mut world = pod("Always", &format!("start-error.side={error}"), &spec);
        world.wait(seconds(200));
        assert!(
            timeline(&world)
                .iter()
                .all(|line| line.ends_with("PodInitializing")),
            "{error}"
        );
        assert!(world.status()["initContainerStatuses"][0]["restartCount"].as_u64() >= Some(3));
    }
}

#[test]
fn an_annotation_that_cannot_act_says_why_and_changes_nothing() {
    for (steering, expected) in [
        (
            "live-for=1s",
            "live-for: it has no effect on a container without a livenessProbe",
        ),
        ("live-for=1s,soon", "live-for: \"soon\" is not a duration"),
        (
            "ready-for.app=1s",
            "ready-for.app: it has no effect on a container without a readinessProbe",
        ),
        (
            "start-error=root-image",
            "start-error: it has no effect on a container without runAsNonRoot",
        ),
        (
            "start-error=cmd",
            "start-error: \"cmd\" is not one of command, root-image, post-start, startup-probe",
        ),
        (
            "evict=empty-dir",
            "evict: it has no effect on a pod without an emptyDir with a sizeLimit",
        ),
        ("evict.app=memory", "evict.app: it is for the whole pod"),
        ("fault=crash@noon", "fault: \"noon\" is not a time"),
        (
            "fault=hang@2030-01-01T00:00:00Z",
            "fault: \"hang@2030-01-01T00:00:00Z\" has a time, which only",
        ),
        ("hold=yes", "hold: \"yes\" is neither true nor false"),
        (
            "run-fro=1s",
            "run-fro: there is no such key; did you mean kwok.sim/run-for?",
        ),
        (
            "exitcodes.app=1",
            "exitcodes.app: there is no such key; did you mean kwok.sim/exit-code?",
        ),
        (
            "run-for.ap=1s",
            "run-for.ap: the pod has no container \"ap\"",
        ),
        (
            "strict=true",
            "strict: it has no effect on a Pod; put it on a Node",
        ),
        (
            "unready-for=1s",
            "unready-for: it has no effect on a container without a readinessProbe and",
        ),
        (
            "runFor=1s",
            "runFor: there is no such key; did you mean kwok.sim/run-for?",
        ),
    ] {
        let world = check(
            pod("Never", steering, APP),
            None,
            &["0ns Running Ready: running"],
        );
        let warnings = &world.last.warnings;
        assert!(
            warnings.len() == 1
                && warnings[0].starts_with(&format!("annotation kwok.sim/{expected}")),
            "{warnings:?}"
        );
    }
    let mut world = pod(
        "Always",
        "live-for=1h pool=a fail=crash fail-for=1m job=a",
        "containers: [{name: a}, {name: b, livenessProbe: {}}]",
    );
    world.settle();
    assert_eq!(world.last.warnings, [""; 0]);
}
