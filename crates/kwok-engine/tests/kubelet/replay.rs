//! Every recording from the real kubelet, played through the model.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::recording::{self, Recording, containers, is_cue, items, outline, phases};
use crate::world::World;

fn replay(node: &Value, recording: &Recording) -> World {
    let observed = Duration::from_secs(recording.file["observe_s"].as_u64().unwrap());
    let mut world = World::new(recording.file["pod"].clone());
    world.node = node.clone();
    for action in items(&recording.file["actions"]) {
        assert!(
            world.wait_until(observed, |status| is_cue(action, status)),
            "{}: no cue for {action}",
            recording.name
        );
        world.wait(Duration::from_secs(action["after_s"].as_u64().unwrap()));
        match action["do"].as_str().unwrap() {
            "delete" => world.delete(action["grace"].as_u64()),
            "patch-status" => world.patch_condition(&action["patch"]["status"]["conditions"][0]),
            other => panic!("unknown action {other}"),
        }
    }
    world.wait(observed - world.age);
    world
}

fn replays() -> impl Iterator<Item = (Recording, World)> {
    let (node, recordings) =
        recording::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kubelet/recordings"));
    recordings.into_iter().map(move |recording| {
        let world = replay(&node, &recording);
        (recording, world)
    })
}

#[test]
fn pods_end_as_recorded_and_on_time() {
    for (recording, world) in replays() {
        let (name, last) = (&recording.name, recording.last());
        let expected = outline(&last["status"]);
        assert_eq!(outline(world.status()), expected, "{name}");
        for field in ["message", "observedGeneration"] {
            assert_eq!(world.status()[field], last["status"][field], "{name}");
        }
        assert_eq!(world.gone, last["type"] == "DELETED", "{name}");
        let grace = &world.pod["metadata"]["deletionGracePeriodSeconds"];
        assert_eq!(*grace, last["deletionGracePeriodSeconds"], "{name}");

        let created = json!({"phase": "Pending"});
        let written = world.writes.iter().map(|(_, status)| status);
        assert_eq!(
            phases([&created].into_iter().chain(written)),
            recording.phases(),
            "{name}"
        );
        let (at, _) = world
            .writes
            .iter()
            .find(|(_, status)| outline(status) == expected)
            .unwrap();
        assert_eq!(*at, recording.takes(), "{name}");
    }
}

#[test]
fn container_entries_have_the_recorded_fields() {
    let fields = |status: &Value| -> Vec<Value> {
        let keys = |entry: &Value| {
            entry
                .as_object()
                .unwrap()
                .keys()
                .cloned()
                .collect::<BTreeSet<_>>()
        };
        containers(status)
            .map(|it| {
                json!([
                    keys(it),
                    it["volumeMounts"],
                    it["resources"],
                    it["allocatedResources"]
                ])
            })
            .collect()
    };
    for (recording, world) in replays() {
        assert_eq!(
            fields(world.status()),
            fields(&recording.last()["status"]),
            "{}",
            recording.name
        );
    }
}

#[test]
fn events_are_the_recorded_ones() {
    // The model runs no probe, so none fails; and a back-off's message holds the pod's UID.
    let comparable = |events: &Value| -> BTreeSet<String> {
        let events = items(events)
            .iter()
            .filter(|it| it["reason"] != "Unhealthy");
        events
            .map(|it| {
                json!([
                    it["type"],
                    it["reason"],
                    it["fieldPath"],
                    it["message"].as_str().unwrap().split('(').next()
                ])
                .to_string()
            })
            .collect()
    };
    for (recording, world) in replays() {
        assert_eq!(
            comparable(&json!(world.events)),
            comparable(&recording.file["events"]),
            "{}",
            recording.name
        );
    }
}
