//! Recordings from a real kubelet, and random pods, on a live cluster.

use std::thread;
use std::time::{Duration, Instant};

use kwok_client::{Method, PatchType, Request, Resource};
use kwok_tests::{Cluster, repository};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::random_pod::random_pod;
use super::recording::{
    self, Recording, condition, event, is_cue, is_terminal, items, seconds, state,
};
use super::{Scene, add_node, is_ready, is_terminating, minor_version, name, plain_node};

/// A busy machine can delay an action past the moment that a recording depends on. A wrong model fails every time.
const ROUNDS: usize = 3;
/// How long after the recording's end a replay may come to its last state.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn recordings_end_as_on_a_real_kubelet(cluster: &Cluster) {
    let (node, mut left) =
        recording::load(&repository("crates/kwok-engine/tests/kubelet/recordings"));
    let minor = minor_version(cluster);
    left.retain(|recording| minor >= oldest_version_for(recording));
    for round in 1..=ROUNDS {
        let scene = Scene::new(cluster, "recorded");
        let add_copy = |name: String| {
            let mut node = node.clone();
            node["metadata"]["name"] = name.as_str().into();
            add_node(cluster, "recorded", node);
            name
        };
        let shared = add_copy(scene.namespace.clone());
        let results: Vec<_> = thread::scope(|scope| {
            let play = |recording: &Recording| {
                let node =
                    match recording.file["lane"].is_null() && recording.file["before"].is_null() {
                        true => shared.clone(),
                        false => add_copy(format!("{shared}-{}", recording.name)),
                    };
                Replay {
                    scene: &scene,
                    recording,
                    node,
                    minor,
                    showed: Vec::new(),
                }
                .run()
            };
            let threads: Vec<_> = left
                .iter()
                .map(|it| scope.spawn(move || play(it)))
                .collect();
            threads.into_iter().map(|it| it.join().unwrap()).collect()
        });
        let faults: Vec<_> = results.iter().filter_map(|it| it.clone().err()).collect();
        if faults.is_empty() {
            return;
        }
        assert!(round < ROUNDS, "{}", faults.join("\n\n"));
        eprintln!("to be replayed again: {}", faults.join("\n\n"));
        let mut results = results.iter();
        left.retain(|_| results.next().unwrap().is_err());
    }
}

fn oldest_version_for(recording: &Recording) -> u32 {
    match &recording.file {
        file if file["actions"][0]["subresource"] == "resize" => 33,
        file if file["pod"].to_string().contains(r#""sleep":{"#) => 30,
        _ => 0,
    }
}

/// Takes out the fields that not every apiserver before 1.34 keeps.
fn without_new_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(without_new_fields),
        Value::Object(fields) => {
            let new = [
                "observedGeneration",
                "resources",
                "allocatedResources",
                "volumeMounts",
            ];
            fields.retain(|key, _| !new.contains(&key.as_str()));
            fields.values_mut().for_each(without_new_fields);
        }
        _ => {}
    }
}

struct Replay<'a> {
    scene: &'a Scene<'a>,
    recording: &'a Recording,
    node: String,
    minor: u32,
    /// The pod's watch events so far, as if it were in the namespace `default`.
    showed: Vec<Value>,
}

impl Replay<'_> {
    fn run(mut self) -> Result<(), String> {
        let (file, cluster) = (&self.recording.file, self.scene.cluster);
        for step in items(&file["before"]) {
            self.prepare(step);
        }
        self.create(&file["pod"]);
        let end = Instant::now() + seconds(&file["observe_s"]);
        for action in items(&file["actions"]) {
            let has_cue = |this: &Self| {
                this.showed
                    .last()
                    .is_some_and(|it| is_cue(action, &it["status"]))
            };
            let earlier = self.showed.len();
            // Some cues show only for a moment.
            let had_cue = |this: &Self| {
                this.showed[earlier..]
                    .iter()
                    .any(|it| is_cue(action, &it["status"]))
            };
            if !self.watch_until(end + PATIENCE, |this| has_cue(this) || had_cue(this)) {
                return Err(format!("{}: no cue for {action}", self.recording.name));
            }
            thread::sleep(seconds(&action["after_s"]));
            self.act(action);
        }
        thread::sleep(end.saturating_duration_since(Instant::now()));
        let last = self.view(items(&file["watch"]).last().unwrap());
        self.watch_until(end + PATIENCE, |this| {
            this.showed.last().is_some_and(|it| this.view(it) == last)
        });
        // The taint manager may be quicker than the kubelet, real or not.
        if self.recording.name == "reject-taint" {
            self.showed.drain(..self.showed.len() - 1);
        }
        self.recording
            .judge(&self.showed, |event| self.view(event))?;
        if file["node_ready"].is_object() {
            cluster.wait_for(
                &format!("/api/v1/nodes/{}", self.node),
                "to end as recorded",
                |node| {
                    let ready = condition(&node["status"], "Ready");
                    ["status", "reason", "message"]
                        .iter()
                        .all(|it| ready[it] == file["node_ready"][it])
                },
            );
        }
        Ok(())
    }

    fn view(&self, event: &Value) -> Value {
        let mut state = state(event);
        if self.minor < 34 {
            without_new_fields(&mut state);
        }
        state
    }

    fn watch_until(&mut self, limit: Instant, check: impl Fn(&Self) -> bool) -> bool {
        loop {
            let news = self
                .scene
                .history_from(name(&self.recording.file["pod"]), self.showed.len());
            self.showed.extend(news.iter().map(|seen| {
                let text = event(&seen.pod, seen.is_deleted).to_string();
                serde_json::from_str::<Value>(&text.replace(&self.scene.namespace, "default"))
                    .unwrap()
            }));
            if check(self) || Instant::now() > limit {
                return check(self);
            }
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn path(&self, within_namespace: &str) -> String {
        format!(
            "/api/v1/namespaces/{}{within_namespace}",
            self.scene.namespace
        )
    }

    fn create(&self, object: &Value) {
        let mut object = object.clone();
        if object["kind"] == "Pod" {
            object["spec"]["nodeName"] = self.node.as_str().into();
        }
        let path = self.path(&format!(
            "/{}s",
            object["kind"].as_str().unwrap().to_lowercase()
        ));
        self.scene
            .cluster
            .send(Request::raw(Method::POST, path).json(&object))
            .unwrap();
    }

    fn prepare(&self, step: &Value) {
        if step["do"].is_string() {
            self.act(step);
            return thread::sleep(seconds(&step["settle_s"]));
        }
        self.create(step);
        if step["kind"] == "Pod" {
            self.scene
                .first(name(step), "Ready", |seen| is_ready(&seen.pod));
        }
    }

    fn act(&self, action: &Value) {
        let (pod, patch) = (name(&self.recording.file["pod"]), &action["patch"]);
        let target = action["target"]
            .as_str()
            .map_or_else(|| format!("/pods/{pod}"), str::to_owned);
        let request = match action["do"].as_str().unwrap() {
            "create" => return self.create(&action["object"]),
            "delete" => Request::raw(Method::DELETE, self.path(&target)).json(&json!({"gracePeriodSeconds": action["grace"]})),
            "evict" => Request::raw(Method::POST, self.path(&target))
                .subresource("eviction")
                .json(&json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})),
            "patch" => (self.scene.patch(pod, patch)).subresource(action["subresource"].as_str().unwrap_or_default()),
            "patch-status" => self.scene.patch(pod, patch).subresource("status"),
            "patch-node" => Request::patch(&Resource::nodes(), "", &self.node, PatchType::Merge, patch),
            other => panic!("unknown action {other}"),
        };
        self.scene.cluster.send(request).unwrap();
    }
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
        assert!(
            ended
                .iter()
                .all(|pod| pod["status"]["phase"] == ended[0]["status"]["phase"]),
            "{name} left its terminal phase"
        );
        assert!(
            !ended.iter().any(|pod| is_ready(pod)),
            "{name} was ended and Ready"
        );
    }
}
