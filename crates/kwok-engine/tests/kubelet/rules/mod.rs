//! What the recordings do not show. Each case is a pod, a time of deletion and the expected writes.

mod admission;
mod back_off;
mod ending;
mod failures;
mod living;
mod nodes;
mod restarts;
mod starting;
mod upstream_delays;

use std::time::Duration;

use kwok_api::yaml;
use serde_json::{Value, json};

use crate::recording::{condition, containers};
use crate::world::World;

const APP: &str = "containers: [{name: app, image: app}]";
const JOB: &str = "ownerReferences: [{apiVersion: batch/v1, kind: Job}]";

/// `steering` is `key=value` pairs without the annotations' prefix; `spec` is YAML fields.
fn pod(policy: &str, steering: &str, spec: &str) -> World {
    let pairs = steering
        .split_whitespace()
        .map(|pair| pair.split_once('=').unwrap());
    let annotations: Value = pairs
        .map(|(key, value)| (format!("kwok.sim/{key}"), value))
        .collect();
    let spec = yaml::parse(&format!("{{restartPolicy: {policy}, {spec}}}")).unwrap();
    World::new(
        json!({"metadata": {"name": "pod", "annotations": annotations, "finalizers": ["hold"]}, "spec": spec}),
    )
}

fn job_pod(steering: &str) -> World {
    let mut world = pod("Never", steering, APP);
    json_patch::merge(&mut world.pod["metadata"], &yaml::parse(JOB).unwrap());
    world
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// One line for each write: time, phase, why it is not Ready, and the containers' states.
fn timeline(world: &World) -> Vec<String> {
    let line = |(at, status): &(Duration, Value)| {
        let states = containers(status).map(|it| {
            let state = &it["state"];
            match (state["waiting"]["reason"].as_str(), &state["terminated"]) {
                (Some(reason), _) => reason.to_owned(),
                (None, Value::Null) if it["started"] == false => "starting".to_owned(),
                (None, Value::Null) => "running".to_owned(),
                (None, exit) if exit["reason"] == "ContainerStatusUnknown" => "lost".to_owned(),
                (None, exit) => exit["exitCode"].to_string(),
            }
        });
        let ready = condition(status, "Ready")["reason"]
            .as_str()
            .unwrap_or("Ready");
        format!(
            "{at:?} {} {ready}: {}",
            status["phase"].as_str().unwrap(),
            states.collect::<Vec<_>>().join(" ")
        )
    };
    world.writes.iter().map(line).collect()
}

#[track_caller]
fn check(mut world: World, deleted_after: Option<u64>, expected: &[&str]) -> World {
    if let Some(after) = deleted_after {
        world.wait(seconds(after));
        world.delete(None);
    }
    world.wait(seconds(100));
    assert_eq!(timeline(&world), expected);
    world
}
