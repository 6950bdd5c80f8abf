//! Seeded random histories. `World` checks every write; these tests check where they lead.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::random_pod::{pick, random_pod};
use crate::recording::{containers, is_terminal, items, state};
use crate::world::World;

const HISTORIES: u64 = 400;

fn some_time(rng: &mut StdRng, longest_ms: u64) -> Duration {
    Duration::from_millis(rng.random_range(0..longest_ms))
}

/// A random pod, with what not every apiserver would take.
fn random_world(rng: &mut StdRng) -> World {
    let mut pod = random_pod(rng, "pod");
    let app = &mut pod["spec"]["containers"][0];
    match rng.random_range(0..10) {
        0 => app["lifecycle"] = json!({"postStart": {"sleep": {"seconds": 1}}}),
        1 => {
            app["resizePolicy"] =
                json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}])
        }
        2 => app["envFrom"] = json!([{"configMapRef": {"name": "settings"}}]),
        choice @ (3 | 4) => {
            let action = ["Restart", "RestartAllContainers"][choice - 3];
            app["restartPolicy"] = "Never".into();
            app["restartPolicyRules"] =
                json!([{"action": action, "exitCodes": {"operator": "NotIn", "values": [0]}}]);
        }
        _ => {}
    }
    let mut world = World::new(pod);
    world.step.strict = rng.random();
    world
}

/// Something that a user, a controller or the node may do.
fn act(rng: &mut StdRng, world: &mut World) {
    let now = format!("{:.0}", world.now());
    let app = items(&world.pod["spec"]["containers"])[0]["name"].clone();
    let change =
        |field: &str, value: Value| json!({"spec": {"containers": [{"name": app, field: value}]}});
    match rng.random_range(0..20) {
        // The simulator is away.
        0 | 1 => world.age += some_time(rng, 60_000),
        2 => world.patch_condition(&json!({"type": "Ready", "status": "False"})),
        3 => world.patch_condition(&json!({"type": "example.com/gate", "status": "False"})),
        4 if !is_terminal(world.status()) => world.pod["status"]["phase"] = "Failed".into(),
        5 => world.pod["spec"]["ephemeralContainers"] = json!([{"name": "debug", "image": "app"}]),
        6 | 7 => world.patch(change(
            "image",
            pick(rng, &["app:2", "app:3", "Not:valid:"]).into(),
        )),
        8 | 9 => world.patch(change(
            "resources",
            json!({"requests": {"cpu": pick(rng, &["50m", "1", "3"])}}),
        )),
        10 => world.annotate(
            "fault",
            pick(
                rng,
                &[
                    Some("crash"),
                    Some("oom"),
                    Some("unready"),
                    Some("hang"),
                    None,
                ],
            ),
        ),
        11 => world.annotate("fault", Some(&format!("crash@{now}"))),
        12 => world.annotate("evict", pick(rng, &[Some("memory"), None, None])),
        13 => world.annotate_node("kubelet", pick(rng, &[Some("shutting-down"), None, None])),
        14 => world.annotate_node("booted", Some(&now)),
        15 => world
            .others
            .push(json!({"kind": "ConfigMap", "metadata": {"name": "settings"}})),
        _ => {}
    }
}

#[test]
fn every_deleted_pod_ends_whatever_happened_before() {
    let mut endings = [0, 0];
    for seed in 0..HISTORIES {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut world = random_world(rng);
        for _ in 0..rng.random_range(0..8) {
            world.forgetful = rng.random();
            world.hold_exit = rng.random_bool(0.1);
            world.wait(some_time(rng, 5000));
            act(rng, &mut world);
        }
        world.delete([None, Some(0), Some(2)][rng.random_range(0..3)]);
        // The longest grace, and two seconds for each container that is signalled after it.
        world.wait(Duration::from_secs(3 + 2 + 2));
        let status = world.status();
        assert!(is_terminal(status), "seed {seed}: {}", world.pod);
        assert!(
            containers(status).all(|it| it["state"]["running"].is_null()),
            "seed {seed}: {}",
            world.pod
        );
        assert_eq!(
            world.pod["metadata"]["deletionGracePeriodSeconds"], 0,
            "seed {seed}"
        );
        assert_eq!(
            (world.last.wake, &world.last.memory),
            (None, &None),
            "seed {seed}"
        );
        endings[usize::from(status["phase"] == "Failed")] += 1;
    }
    assert!(
        endings.iter().all(|count| *count > 50),
        "both endings must be exercised: {endings:?}"
    );
}

#[test]
fn stepping_more_often_than_asked_changes_nothing() {
    for seed in 0..HISTORIES / 10 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (mut woken, mut pestered) = (random_world(&mut rng.clone()), random_world(rng));
        let deleted_after = rng.random_range(1..40);
        for tick in 0..60 {
            if tick == deleted_after {
                woken.wait(pestered.age - woken.age);
                woken.delete(None);
                pestered.delete(None);
            }
            pestered.wait(some_time(rng, 700));
        }
        woken.wait(pestered.age - woken.age);
        let story = |world: &World| -> Vec<_> {
            world
                .writes
                .iter()
                .map(|(at, status)| (*at, state(&json!({"status": status}))))
                .collect()
        };
        assert_eq!(story(&woken), story(&pestered), "seed {seed}");
    }
}

/// Replaces one value somewhere in `value` with something of another shape.
fn damage(rng: &mut StdRng, value: &mut Value) {
    let mut children: Vec<&mut Value> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if !children.is_empty() && rng.random_bool(0.85) {
        let chosen = rng.random_range(0..children.len());
        return damage(rng, children[chosen]);
    }
    let junk = [
        json!(null),
        json!(-1),
        json!(i64::MAX),
        json!("9999-01-01T00:00:00Z"),
        json!("0001-01-01T00:00:00Z"),
        json!([7]),
        json!({}),
    ];
    *value = junk[rng.random_range(0..junk.len())].clone();
}

#[test]
fn a_malformed_pod_causes_no_panic() {
    for seed in 0..HISTORIES {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut world = random_world(rng);
        world.wait(some_time(rng, 3000));
        act(rng, &mut world);
        if rng.random() {
            world.delete(None);
        }
        for _ in 0..5 {
            damage(rng, &mut world.pod);
            let outcome = world.step_once();
            assert!(!(outcome.delete && outcome.status.is_some()), "seed {seed}");
        }
    }
}
