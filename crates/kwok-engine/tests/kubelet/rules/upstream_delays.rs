//! Upstream's `/delay` and `/jitter-delay` annotations, under the model.

use serde_json::json;

use super::{APP, check, job_pod, pod, seconds};
use crate::world::World;

/// `delays` is pairs such as `ready/delay=3s`.
fn delayed(mut world: World, delays: &str) -> World {
    for pair in delays.split_whitespace() {
        let (key, value) = pair.split_once('=').unwrap();
        let key = format!("pod-{}", key.replace('/', ".stage.kwok.x-k8s.io/"));
        world.pod["metadata"]["annotations"][key] = value.into();
    }
    world
}

fn last_write(mut world: World) -> f64 {
    world.wait(seconds(1000));
    world.writes.last().unwrap().0.as_secs_f64()
}

#[test]
fn the_delays_of_all_stages_add_up_as_upstream() {
    let mut world = job_pod("");
    world.pod["spec"]["initContainers"] = json!([{"name": "a"}, {"name": "b"}]);
    let delays = "create/delay=1s init-container-running/delay=2s init-container-completed/delay=4s \
        ready/delay=8s complete/delay=16s";
    let expected = [
        "0ns Pending ContainersNotReady: PodInitializing PodInitializing PodInitializing",
        "3s Pending ContainersNotReady: running PodInitializing PodInitializing",
        "7s Pending ContainersNotReady: 0 0 PodInitializing",
        "15s Running Ready: 0 0 running",
        "31s Succeeded PodCompleted: 0 0 0",
    ];
    check(delayed(world, delays), None, &expected);
    assert_eq!(last_write(delayed(job_pod(""), delays)), 25.0);
}

#[test]
fn our_annotations_win_over_upstreams_and_those_over_the_step() {
    let ends_at = |steering| {
        let mut world = delayed(
            job_pod(steering),
            "create/delay=1m ready/delay=1m complete/delay=10m",
        );
        world.step = serde_json::from_value(json!({"startAfter": "1s", "runFor": "1s"})).unwrap();
        last_write(world)
    };
    assert_eq!(ends_at(""), 720.0);
    assert_eq!(ends_at("run-for=5s"), 125.0);
    assert_eq!(ends_at("start-after=5s"), 605.0);
}

#[test]
fn the_jitter_is_the_upper_bound_and_either_may_be_a_time() {
    let ends_at = |delays: &str| last_write(delayed(job_pod(""), delays));
    let drawn = ends_at("complete/delay=10s complete/jitter-delay=20s");
    assert!(10.0 < drawn && drawn < 20.0, "{drawn}");
    assert_eq!(ends_at("complete/delay=10s complete/jitter-delay=5s"), 5.0);
    assert_eq!(ends_at("complete/delay=10s complete/jitter-delay="), 10.0);
    assert_eq!(ends_at("complete/delay=-5s ready/delay="), 0.0);
    assert_eq!(ends_at("complete/delay=2001-01-01T00:00:00Z"), 0.0);
    let time = job_pod("").now() + seconds(40);
    assert_eq!(
        ends_at(&format!("ready/delay=7s complete/delay={time}")),
        40.0
    );
}

#[test]
fn only_a_jobs_pod_completes_and_deletion_waits_within_the_grace() {
    let server = |delays| delayed(pod("Never", "", APP), delays);
    let running = "0ns Running Ready: running";
    let observed = "1s Running Ready: running";
    check(server("complete/delay=1s"), None, &[running]);
    check(
        server("delete/delay=5s"),
        Some(1),
        &[running, observed, "6s Failed PodFailed: 143"],
    );
    check(
        server("delete/delay=1h"),
        Some(1),
        &[running, observed, "31s Failed PodFailed: 137"],
    );
}

#[test]
fn an_unreadable_delay_is_reported_and_ignored() {
    let world = delayed(pod("Never", "", APP), "ready/delay=soon");
    let world = check(world, None, &["0ns Running Ready: running"]);
    assert_eq!(
        world.last.warnings,
        [
            "annotation pod-ready.stage.kwok.x-k8s.io/delay: \"soon\" is neither a duration such as 30s nor an RFC 3339 time; the default applies"
        ]
    );
}
