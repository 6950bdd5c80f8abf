//! Stages as users write them, through the crate's public interface.
// `kwok_sim::offline` is out of reach here, and has a test that both players agree.
#![allow(deprecated)]

mod choosing;
mod corpus;
mod loading;
mod metrics;
mod patches;
mod sets;

use std::time::Duration;

use jiff::Timestamp;
use kwok_api::{Document, yaml};
use kwok_engine::timeline::{self, Scenario, Timeline};
use kwok_engine::{InForce, ResourceRef, Selection, in_force};
use serde_json::{Value, json};

const NOW: Timestamp = Timestamp::constant(1_700_000_000, 0);

fn documents(text: &str) -> Vec<Document> {
    yaml::read_documents(text.as_bytes(), "stages.yaml").unwrap()
}

/// A Stage document. `spec` is the inside of a flow mapping.
fn stage(name: &str, kind: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: kwok.x-k8s.io/v1alpha1\nkind: Stage\nmetadata: {{name: {name}}}\nspec: {{resourceRef: {{kind: {kind}}}, {spec}}}\n"
    )
}

/// The stages in force in a cluster with these documents and this `--stages`.
fn cluster(documents: &[Document], sets: &str) -> InForce {
    let sets = sets
        .split_terminator(',')
        .map(|name| name.parse().unwrap())
        .collect();
    in_force(
        documents,
        &Selection {
            sets,
            defaults: true,
            leases: true,
            status_frequency: None,
        },
    )
    .unwrap()
}

/// `base` with a YAML merge patch applied.
fn with(mut base: Value, patch: &str) -> Value {
    json_patch::merge(&mut base, &yaml::parse(patch).unwrap());
    base
}

fn pod(patch: &str) -> Value {
    let containers = json!([{"name": "app", "image": "nginx"}]);
    with(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": {"containers": containers}}),
        patch,
    )
}

fn job_pod(patch: &str) -> Value {
    with(
        pod(
            "{metadata: {ownerReferences: [{apiVersion: batch/v1, kind: Job, name: j, uid: u}]}, spec: {restartPolicy: Never}}",
        ),
        patch,
    )
}

fn node(patch: &str) -> Value {
    with(
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-0"}}),
        patch,
    )
}

fn play(stages: &InForce, object: &Value, delete_after_seconds: Option<u64>) -> Timeline {
    let delete_after = delete_after_seconds.map(Duration::from_secs);
    let scenario = Scenario {
        start: NOW,
        seed: 1,
        delete_after,
        until: Duration::from_secs(700),
        job_run_for: Default::default(),
    };
    let timeline = timeline::play(&stages.of_kind(&ResourceRef::of(object)), object, &scenario);
    assert!(
        timeline.entries.iter().all(|entry| entry.error.is_none()),
        "{:#?}",
        timeline.entries
    );
    timeline
}

fn actors(timeline: &Timeline) -> Vec<&str> {
    timeline
        .entries
        .iter()
        .filter(|entry| !entry.actions.is_empty())
        .map(|entry| entry.actor.as_str())
        .collect()
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}
