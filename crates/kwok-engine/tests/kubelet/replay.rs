//! Every recording from the real kubelet, played through the model.

use std::collections::BTreeSet;
use std::path::Path;

use kwok_engine::kubelet;
use serde_json::{Value, json};

use crate::recording::{self, Recording, is_cue, items, masked, seconds, state};
use crate::world::World;

fn act(world: &mut World, action: &Value) {
    match (action["do"].as_str(), action["target"].as_str()) {
        (None, _) => world.others.push(action.clone()),
        (Some("create"), _) => world.others.push(action["object"].clone()),
        (Some("delete"), Some(path)) => {
            let name = path.rsplit('/').next().unwrap();
            world
                .others
                .retain(|other| other["metadata"]["name"] != name);
        }
        (Some("delete"), None) => world.delete(action["grace"].as_u64()),
        (Some("evict"), None) => world
            .evict(json!({"reason": "EvictionByEvictionAPI", "message": "Eviction API: evicting"})),
        (Some("patch"), None) => world.patch(action["patch"].clone()),
        (Some("patch-status"), None) => {
            world.patch_condition(&action["patch"]["status"]["conditions"][0])
        }
        (Some("patch-node"), None) => world.patch_node(&action["patch"]),
        _ => panic!("unknown action {action}"),
    }
}

fn replay(node: &Value, recording: &Recording) -> World {
    let file = &recording.file;
    let observed = seconds(&file["observe_s"]);
    let mut world = World::new(file["pod"].clone());
    world.pod["status"] = file["watch"][0]["status"].clone();
    // The apiserver gives a container without requests its limits.
    for container in world.pod["spec"]["containers"].as_array_mut().unwrap() {
        if let Some(limits) = container.pointer("/resources/limits").cloned()
            && container["resources"]["requests"].is_null()
        {
            container["resources"]["requests"] = limits;
        }
    }
    world.node = node.clone();
    world.reads_slowly = true;
    items(&file["before"])
        .iter()
        .for_each(|it| act(&mut world, it));
    world.settle();
    if items(&world.node["spec"]["taints"])
        .iter()
        .any(|taint| !kubelet::tolerates(&world.pod["spec"], taint))
    {
        let message = "Taint manager: deleting due to NoExecute taint";
        world.evict(json!({"reason": "DeletionByTaintManager", "message": message, "observedGeneration": 1}));
    }
    for action in items(&file["actions"]) {
        // Without strictness some cues never come.
        if world.wait_until(observed, |status| is_cue(action, status)) {
            world.wait(seconds(&action["after_s"]));
            act(&mut world, action);
        }
    }
    world.wait(observed.saturating_sub(world.age));
    world
}

fn replays(strict: bool) -> impl Iterator<Item = (Recording, World)> {
    let (mut node, recordings) =
        recording::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kubelet/recordings"));
    node["metadata"]["annotations"]["kwok.sim/strict"] = strict.to_string().into();
    recordings.into_iter().map(move |recording| {
        let world = replay(&node, &recording);
        (recording, world)
    })
}

#[track_caller]
fn assert_none(faults: impl Iterator<Item = String>) {
    let faults: Vec<_> = faults.collect();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

#[test]
fn pods_end_as_recorded_and_show_nothing_else() {
    assert_none(
        replays(true).filter_map(|(recording, world)| recording.judge(&world.shown, state).err()),
    );
}

#[test]
fn only_what_would_stall_or_lag_needs_strictness() {
    let differing = replays(false).filter(|(recording, world)| {
        world.shown.last().map(state) != items(&recording.file["watch"]).last().map(state)
    });
    let names: Vec<_> = differing.map(|(recording, _)| recording.name).collect();
    assert_eq!(
        names.join(" "),
        "bad-command-always env-secret-missing image-name-invalid out-of-cpu random-01 readiness-gate \
         reject-host-port reject-node-selector reject-sysctl reject-taint run-as-non-root"
    );
}

#[test]
fn the_last_status_comes_about_when_the_kubelets_did() {
    assert_none(replays(true).filter_map(|(recording, world)| {
        let watch = items(&recording.file["watch"]);
        let last = &watch.last()?["status"];
        let real = watch
            .iter()
            .rev()
            .take_while(|it| it["status"] == *last)
            .last()?["t"]
            .as_f64()?;
        let own = world.writes.last()?.0.as_secs_f64();
        // The model acts at once where a kubelet notices within 10 s or so.
        let lag = if recording.name.ends_with("-late") || recording.name == "image-pull-fails" {
            11.0
        } else {
            7.0
        };
        (!(real - lag..real + 2.0).contains(&own))
            .then(|| format!("{}: {own} s, not {real} s", recording.name))
    }));
}

#[test]
fn events_are_the_recorded_ones() {
    // A probe's failures that change nothing are not sent, and the recorded static pod's file was removed.
    let comparable = |events: &Value| -> BTreeSet<String> {
        let is_kept = |it: &&Value| {
            !it["message"]
                .as_str()
                .unwrap()
                .starts_with("Readiness probe")
        };
        let line = |it: &Value| {
            json!([
                it["type"],
                it["reason"],
                it["fieldPath"],
                masked(it["message"].as_str().unwrap())
            ])
        };
        items(events)
            .iter()
            .filter(is_kept)
            .map(|it| line(it).to_string())
            .collect()
    };
    assert_none(
        replays(true)
            .filter(|(recording, _)| recording.file["static"] != true)
            .filter_map(|(recording, world)| {
                let (own, real) = (
                    comparable(&json!(world.events)),
                    comparable(&recording.file["events"]),
                );
                (own != real)
                    .then(|| format!("{}: {:#?}", recording.name, own.symmetric_difference(&real)))
            }),
    );
}

#[test]
fn nodes_end_as_recorded() {
    let with_node: Vec<_> = replays(true)
        .filter(|(it, _)| it.file["node_ready"].is_object())
        .collect();
    assert!(with_node.len() >= 3);
    for (recording, world) in with_node {
        let status = kubelet::rule_node(&world.node, world.now(), false, true).status;
        let ready = recording::condition(status.as_ref().unwrap_or(&world.node["status"]), "Ready");
        for field in ["status", "reason", "message"] {
            assert_eq!(
                ready[field], recording.file["node_ready"][field],
                "{}",
                recording.name
            );
        }
    }
}
