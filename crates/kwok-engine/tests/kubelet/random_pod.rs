//! Random pods with random behaviour. The end-to-end tests include this file too.

use rand::Rng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

pub(crate) fn pick<T: Copy>(rng: &mut StdRng, choices: &[T]) -> T {
    choices[rng.random_range(0..choices.len())]
}

/// A valid pod whose waits are each a few seconds at most, or never.
pub(crate) fn random_pod(rng: &mut StdRng, name: &str) -> Value {
    const WAITS: [&str; 6] = ["0s", "0s", "300ms", "1s", "0s..3s", "never"];
    let mut annotations = json!({});
    let mut container = |rng: &mut StdRng, name: String, has_probes: bool| {
        let keys: [(&str, f64, &[&str]); 12] = [
            ("start-after", 0.2, &WAITS),
            ("ready-after", 0.3, &WAITS),
            ("run-for", 0.6, &WAITS),
            (
                "exit-code",
                0.4,
                &["0", "1", "1,0", "0,2", "OOMKilled,1,0", "nonsense"],
            ),
            ("stop-after", 0.4, &WAITS),
            ("stop-exit-code", 0.4, &["0", "1"]),
            ("image-pull", 0.05, &["fail", "never-present"]),
            (
                "start-error",
                0.1,
                &["command", "post-start", "startup-probe"],
            ),
            ("live-for", 0.3, &["0s", "1s", "1s,never"]),
            ("ready-for", 0.3, &WAITS),
            ("unready-for", 0.3, &WAITS),
            ("termination-message", 0.1, &["done"]),
        ];
        for (key, chance, values) in keys {
            if rng.random_bool(chance) {
                annotations[format!("kwok.sim/{key}.{name}")] = pick(rng, values).into();
            }
        }
        let mut container =
            json!({"name": name, "image": pick(rng, &["app", "example.com/team/app:1"])});
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
            if has_probes && rng.random_bool(0.2) {
                container[probe] = json!({"exec": {"command": ["true"]}, "initialDelaySeconds": 1, "periodSeconds": 1, "failureThreshold": 2});
            }
        }
        if has_probes && rng.random_bool(0.15) {
            container["lifecycle"] = json!({"postStart": {"exec": {"command": ["true"]}}});
        }
        container["resources"] = json!({"requests": {"cpu": "100m"}});
        container
    };
    let mut inits = Vec::new();
    for number in 0..pick(rng, &[0, 0, 1, 2, 3]) {
        let is_sidecar = rng.random_bool(0.4);
        inits.push(container(rng, format!("init-{number}"), is_sidecar));
        if is_sidecar {
            inits[number]["restartPolicy"] = "Always".into();
        }
    }
    let apps: Vec<_> = (0..pick(rng, &[1, 1, 2, 3]))
        .rev()
        .map(|number| container(rng, format!("app-{number}"), true))
        .collect();
    let mut spec = json!({
        "initContainers": inits,
        "containers": apps,
        "restartPolicy": pick(rng, &["Always", "OnFailure", "Never"]),
        "terminationGracePeriodSeconds": pick(rng, &[1, 3]),
        "hostNetwork": rng.random_bool(0.1),
    });
    if rng.random_bool(0.15) {
        spec["activeDeadlineSeconds"] = rng.random_range(1..5).into();
    }
    if rng.random_bool(0.15) {
        spec["readinessGates"] = json!([{"conditionType": "example.com/gate"}]);
    }
    let metadata =
        json!({"name": name, "annotations": annotations, "finalizers": ["example.com/hold"]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}
