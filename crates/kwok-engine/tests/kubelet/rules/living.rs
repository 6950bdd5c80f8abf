//! Admission, start-up, readiness and restarts.

use serde_json::{Value, json};

use super::{APP, check, job_pod, pod, seconds, timeline};
use crate::recording::condition;
use crate::world::World;

#[test]
fn by_default_a_pod_costs_one_write_and_a_jobs_pod_two() {
    let mut world = pod(
        "Always",
        "",
        &format!("{APP}, initContainers: [{{name: a}}, {{name: b, restartPolicy: Always}}]"),
    );
    world.step.events = false;
    let world = check(world, None, &["0ns Running Ready: 0 running running"]);
    assert_eq!(
        (world.last.wake, world.last.memory, world.events),
        (None, None, vec![])
    );
    check(
        job_pod(""),
        None,
        &[
            "0ns Running Ready: running",
            "0ns Succeeded PodCompleted: 0",
        ],
    );
}

#[test]
fn an_annotation_wins_over_the_step_and_the_step_over_the_flag() {
    let ends_at = |steering, step: Value| {
        let mut world = job_pod(steering);
        world.job_run_for = seconds(1).into();
        world.step = serde_json::from_value(step).unwrap();
        world.wait(seconds(100));
        world.writes.last().unwrap().0.as_secs()
    };
    let both = json!({"runFor": "2s", "containers": {"app": {"runFor": "3s"}}});
    assert_eq!(ends_at("", json!({})), 1);
    assert_eq!(ends_at("", json!({"runFor": "2s"})), 2);
    assert_eq!(ends_at("", both.clone()), 3);
    assert_eq!(ends_at("run-for=4s", both.clone()), 4);
    assert_eq!(ends_at("run-for=4s run-for.app=5s", both), 5);
}

#[test]
fn an_unreadable_annotation_is_reported_and_ignored() {
    let world = check(
        pod("Never", "run-for=soon", APP),
        None,
        &["0ns Running Ready: running"],
    );
    let [warning] = &world.last.warnings[..] else {
        panic!("{:?}", world.last.warnings)
    };
    assert!(
        warning.starts_with("annotation kwok.sim/run-for: \"soon\" is not a duration"),
        "{warning}"
    );
}

#[test]
fn a_range_is_drawn_per_pod_within_its_bounds() {
    let lengths: std::collections::BTreeSet<_> = (0..20)
        .map(|uid| {
            let mut world = pod("Never", "run-for=10s..20s", APP);
            world.pod["metadata"]["uid"] = uid.to_string().into();
            world.wait(seconds(100));
            world.writes[1].0
        })
        .collect();
    assert_eq!(lengths.len(), 20);
    assert!(
        lengths
            .iter()
            .all(|length| (seconds(10)..=seconds(20)).contains(length)),
        "{lengths:?}"
    );
}

/// The pauses between each exit and the next start.
fn back_offs(world: &World) -> Vec<u64> {
    let is_running =
        |status: &Value| status["containerStatuses"][0]["state"]["running"].is_object();
    let restarts = world
        .writes
        .windows(2)
        .filter(|pair| is_running(&pair[1].1));
    restarts
        .map(|pair| (pair[1].0 - pair[0].0).as_secs())
        .collect()
}

#[test]
fn back_off_doubles_up_to_five_minutes_and_a_long_run_resets_it() {
    let mut world = pod("Always", "run-for=1s exit-code=1", APP);
    world.wait(seconds(930));
    assert_eq!(back_offs(&world), [0, 10, 20, 40, 80, 160, 300, 300]);
    let waiting = &world.status()["containerStatuses"][0]["state"]["waiting"];
    assert_eq!(
        waiting["message"],
        "back-off 5m0s restarting failed container=app pod=pod_default(uid)"
    );

    let mut world = pod("Always", "run-for=601s exit-code=1", APP);
    world.wait(seconds(2000));
    assert_eq!(back_offs(&world), [0, 0, 0]);
}

#[test]
fn a_failed_init_container_is_retried_unless_the_policy_is_never() {
    let spec = format!("{APP}, initContainers: [{{name: init}}]");
    let world = check(
        pod("OnFailure", "exit-code.init=1,OOMKilled,0", &spec),
        None,
        &[
            "0ns Pending ContainersNotReady: 1 PodInitializing",
            "0ns Pending ContainersNotReady: CrashLoopBackOff PodInitializing",
            "10s Running Ready: 0 running",
        ],
    );
    assert_eq!(
        world.writes[1].1["initContainerStatuses"][0]["lastState"]["terminated"]["reason"],
        "OOMKilled"
    );
    let init = &world.status()["initContainerStatuses"][0];
    assert_eq!(
        (&init["restartCount"], &init["lastState"]),
        (&json!(2), &json!({}))
    );
}

#[test]
fn one_failed_app_fails_the_pod_only_when_all_have_stopped() {
    check(
        pod(
            "Never",
            "run-for.a=1s exit-code.a=3 run-for.b=2s start-after.b=2s",
            "containers: [{name: b}, {name: a}]",
        ),
        None,
        &[
            "0ns Pending ContainersNotReady: running ContainerCreating",
            "1s Pending ContainersNotReady: 3 ContainerCreating",
            "2s Running ContainersNotReady: 3 running",
            "4s Failed PodFailed: 3 0",
        ],
    );
}

#[test]
fn a_sidecar_restarts_under_never_and_the_pod_stays_initialised() {
    let spec = format!("{APP}, initContainers: [{{name: side, restartPolicy: Always}}]");
    let world = check(
        pod(
            "Never",
            "run-for.side=2s exit-code.side=1 run-for=5s",
            &spec,
        ),
        None,
        &[
            "0ns Running Ready: running running",
            "2s Running ContainersNotReady: 1 running",
            "2s Running Ready: running running",
            "4s Running ContainersNotReady: 1 running",
            "5s Succeeded PodCompleted: 1 0",
        ],
    );
    assert!(
        world
            .writes
            .iter()
            .all(|(_, status)| condition(status, "Initialized")["status"] == "True")
    );
}

#[test]
fn a_failing_pull_alternates_with_a_doubling_back_off() {
    let mut world = pod("Never", "image-pull=fail", APP);
    world.wait(seconds(1000));
    let attempts = timeline(&world)
        .into_iter()
        .filter(|line| line.ends_with("ErrImagePull"));
    let attempts: Vec<_> = attempts
        .map(|line| line.split(' ').next().unwrap().to_owned())
        .collect();
    assert_eq!(
        attempts,
        ["0ns", "10s", "30s", "70s", "150s", "310s", "610s", "910s"]
    );
    assert_eq!(
        timeline(&world).last().unwrap(),
        "912s Pending ContainersNotReady: ImagePullBackOff"
    );
    assert_eq!(world.status()["podIP"], "10.0.0.2");
}

#[test]
fn probes_and_absent_gates_hold_a_pod_back_only_when_strict() {
    let spec = "containers: [{name: app, image: app, startupProbe: {initialDelaySeconds: 4}, \
        readinessProbe: {initialDelaySeconds: 1, periodSeconds: 3, successThreshold: 3}}], readinessGates: [{conditionType: g}]";
    let world = check(
        pod("Always", "", spec),
        None,
        &["0ns Running Ready: running"],
    );
    assert_eq!(condition(world.status(), "g")["status"], "True");
    let strict = |steering| {
        let mut world = pod("Always", steering, spec);
        world.step.strict = true;
        world
    };
    let starting = "0ns Running ContainersNotReady: starting";
    let expected = [
        starting,
        "4s Running ContainersNotReady: running",
        "10s Running ReadinessGatesNotReady: running",
    ];
    check(strict(""), None, &expected);
    check(
        strict("ready-after=1s"),
        None,
        &[starting, "1s Running ReadinessGatesNotReady: running"],
    );
}

#[test]
fn ready_is_put_back_with_its_original_time() {
    let mut world = pod("Always", "ready-after=3s", APP);
    world.wait(seconds(60));
    let original = world.status().clone();
    world.patch_condition(
        &json!({"type": "Ready", "status": "False", "lastTransitionTime": "2030-01-01T00:01:00Z"}),
    );
    world.settle();
    assert_eq!(*world.status(), original);
}

#[test]
fn an_ephemeral_container_runs_once_and_decides_nothing() {
    let mut world = pod("Always", "run-for.debug=2s exit-code.debug=1", APP);
    world.wait(seconds(5));
    world.pod["spec"]["ephemeralContainers"] = json!([{"name": "debug", "image": "app"}]);
    check(
        world,
        None,
        &[
            "0ns Running Ready: running",
            "5s Running Ready: running running",
            "7s Running Ready: running 1",
        ],
    );
}

#[test]
fn fields_that_an_old_apiserver_drops_cause_no_further_write() {
    let mut world = pod(
        "Always",
        "",
        "containers: [{name: app, volumeMounts: [{name: v, mountPath: /v}]}]",
    );
    world.settle();
    let status = &mut world.pod["status"];
    json_patch::merge(
        status,
        &json!({"observedGeneration": null, "hostIPs": null}),
    );
    json_patch::merge(
        &mut status["containerStatuses"][0],
        &json!({"volumeMounts": null, "resources": null}),
    );
    json_patch::merge(
        &mut status["conditions"][0],
        &json!({"observedGeneration": null}),
    );
    assert_eq!(world.step_once().status, None);
}

#[test]
fn strict_admission_counts_peaks_neighbours_and_listed_resources() {
    let asks = |name: &str, amount: &str| {
        format!("{{name: {name}, resources: {{requests: {{{amount}}}}}}}")
    };
    let verdict = |spec: &str, neighbours: usize| {
        let mut world = pod("Always", "", spec);
        world.step.strict = true;
        world.others = vec![world.pod.clone(); neighbours];
        world.settle();
        world.status()["message"]
            .as_str()
            .map(|message| message.split_once("resource: ").unwrap().1.to_owned())
    };
    let one = |amount| format!("containers: [{}]", asks("app", amount));
    assert_eq!(verdict(&one("cpu: 1"), 1), None);
    assert_eq!(
        verdict(&one("cpu: 1"), 2).unwrap(),
        "pods, requested: 1, used: 2, capacity: 2"
    );
    assert_eq!(
        verdict(&one("memory: 600Mi"), 1).unwrap(),
        "memory, requested: 629145600, used: 629145600, capacity: 1073741824"
    );
    assert_eq!(verdict(&one("example.com/gpu: 1"), 0), None);
    assert_eq!(
        verdict(&one("hugepages-2Mi: 2Mi"), 0).unwrap(),
        "hugepages-2Mi, requested: 2097152, used: 0, capacity: 0"
    );
    let sidecar = asks("side, restartPolicy: Always", "cpu: 500m");
    let peak = format!(
        "{}, initContainers: [{sidecar}, {}], overhead: {{cpu: 1m}}",
        one("cpu: 1"),
        asks("init", "cpu: 1500m")
    );
    assert_eq!(
        verdict(&peak, 0).unwrap(),
        "cpu, requested: 2001, used: 0, capacity: 2000"
    );
    check(
        pod("Always", "", &one("cpu: 100")),
        None,
        &["0ns Running Ready: running"],
    );
}

#[test]
fn images_are_spelt_as_a_runtime_does() {
    for (given, spelt) in [
        ("nginx", "docker.io/library/nginx:latest"),
        ("team/app:1", "docker.io/team/app:1"),
        ("localhost:5000/app", "localhost:5000/app:latest"),
        ("example.com/app:1@sha256:ab", "example.com/app@sha256:ab"),
    ] {
        let mut world = pod(
            "Always",
            "",
            &format!("containers: [{{name: app, image: '{given}'}}]"),
        );
        world.settle();
        assert_eq!(world.status()["containerStatuses"][0]["image"], spelt);
    }
}
