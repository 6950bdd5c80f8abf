//! Recordings from a real kubelet, and random pods, on a live cluster.

use std::thread;
use std::time::{Duration, Instant};

use kwok_tests::{Cluster, repository};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;

use super::random_pod::random_pod;
use super::recording::{self, Recording, containers, is_cue, is_terminal, items, outline, phases};
use super::{Scene, add_node, is_ready, is_terminating, plain_node};

/// A deletion's time is known to the simulator only to the second once it has lost sight of it.
const ROUNDING: Duration = Duration::from_secs(1);

pub(super) fn recordings_end_as_on_a_real_kubelet(cluster: &Cluster) {
    let (node, recordings) =
        recording::load(&repository("crates/kwok-engine/tests/kubelet/recordings"));
    add_node(cluster, "recorded", node);
    let scene = Scene::new(cluster, "recorded");
    thread::scope(|scope| {
        for recording in &recordings {
            scope.spawn(|| replay(&scene, recording));
        }
    });
}

fn replay(scene: &Scene<'_>, recording: &Recording) {
    let name = recording.name.as_str();
    let created = Instant::now();
    scene.create(&recording.file["pod"]);
    for action in items(&recording.file["actions"]) {
        let cue = scene.first(name, "the cue for an action", |seen| {
            is_cue(action, &seen.pod["status"])
        });
        let due = cue.at + Duration::from_secs(action["after_s"].as_u64().unwrap());
        thread::sleep(due.saturating_duration_since(Instant::now()));
        if action["do"] == "delete" {
            // On a slow machine the pod may not have come as far as the recorded one had.
            let before = items(&recording.file["watch"])
                .iter()
                .rfind(|seen| seen["deletionTimestamp"].is_null());
            let before = outline(&before.unwrap()["status"]);
            scene.first(name, "the state before deletion", |seen| {
                outline(&seen.pod["status"]) == before
            });
            scene.delete(name, action["grace"].as_u64());
        } else {
            scene
                .cluster
                .send(scene.patch(name, &action["patch"]).subresource("status"))
                .unwrap();
        }
    }

    let last = recording.last();
    let expected = outline(&last["status"]);
    // A pod may look the same before an action as after it, so the end must also be the latest.
    let restarts_for_ever = !is_terminal(&last["status"])
        && containers(&last["status"]).any(|it| it["restartCount"] != 0);
    let is_end = |seen: &super::Seen| {
        outline(&seen.pod["status"]) == expected
            && seen.pod["metadata"]["deletionGracePeriodSeconds"]
                == last["deletionGracePeriodSeconds"]
            && seen.is_deleted == (last["type"] == "DELETED")
    };
    let end = scene.first(name, &format!("the recorded end, {expected}"), is_end);
    if !restarts_for_ever {
        let path = format!("/api/v1/namespaces/{}/pods/{name}", scene.namespace);
        match end.is_deleted {
            true => scene.cluster.wait_gone(&path),
            false => drop(scene.cluster.wait_for(&path, "the recorded end", |pod| {
                outline(&pod["status"]) == expected
            })),
        }
    }
    let took = end.at - created;
    assert!(
        took + ROUNDING >= recording.takes(),
        "{name} ended after only {took:?}"
    );
    // What else is in use on the node depends on which recordings have started.
    let message = |status: &Value| {
        Some(
            status["message"]
                .as_str()?
                .split(", used:")
                .next()?
                .to_owned(),
        )
    };
    assert_eq!(
        message(&end.pod["status"]),
        message(&last["status"]),
        "{name}"
    );
    let history = scene.history(name);
    assert_eq!(
        phases(history.iter().map(|seen| &seen.pod["status"])),
        recording.phases(),
        "{name}"
    );
}

/// That the apiserver took every status is checked in its metrics, after all scenarios.
pub(super) fn random_pods_end_when_deleted(cluster: &Cluster) {
    add_node(cluster, "random", plain_node("random"));
    let scene = Scene::new(cluster, "random");
    let rng = &mut StdRng::seed_from_u64(1);
    let names: Vec<_> = (0..60).map(|number| format!("pod-{number}")).collect();
    for name in &names {
        let mut pod = random_pod(rng, name);
        pod["spec"]["nodeName"] = "random".into();
        scene.create(&pod);
    }
    for name in &names {
        thread::sleep(Duration::from_millis(rng.random_range(0..300)));
        scene.delete(name, [None, Some(0)][rng.random_range(0..2)]);
    }
    for name in &names {
        scene.first(name, "its end", |seen| {
            let pod = &seen.pod;
            is_terminal(&pod["status"])
                && is_terminating(pod)
                && pod["metadata"]["deletionGracePeriodSeconds"] == 0
        });
        let history = scene.history(name);
        let ended: Vec<_> = history
            .iter()
            .map(|seen| &seen.pod)
            .skip_while(|pod| !is_terminal(&pod["status"]))
            .collect();
        assert_eq!(
            phases(ended.iter().map(|pod| &pod["status"])).len(),
            1,
            "{name} left its terminal phase"
        );
        assert!(
            !ended.iter().any(|pod| is_ready(pod)),
            "{name} was ended and Ready"
        );
    }
}
