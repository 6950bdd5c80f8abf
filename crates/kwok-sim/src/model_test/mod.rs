//! Runs the whole simulator on a fake clock, through seeded histories of a cluster in which
//! events are reordered, repeated and dropped, writes fail, and the simulator restarts.

mod faulty_server;
mod invariants;
mod objects;
mod scenarios;
mod sharing;

use std::sync::Arc;
use std::time::Duration;

use kwok_api::{KwokOptions, object};
use kwok_client::Client;
use kwok_engine::builtin::Set;
use kwok_engine::{InForce, Selection};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::faulty_server::{FaultyServer, State};
use self::invariants::Checker;
use crate::clock::Clock;
use crate::settings::Settings;
use crate::simulation;
use crate::stats::Stats;

const HISTORIES: u64 = 250;
const NODES: [&str; 2] = ["a", "b"];
const PODS: [&str; 4] = ["p", "q", "r", "s"];
const OUR_FINALIZER: &str = "kwok.x-k8s.io/fake";
const FOREIGN_FINALIZER: &str = "example.com/keep";
/// Far longer than these faults can keep news from the simulator.
const NEWS_TRAVELS: Duration = Duration::from_secs(30);

const STAGES: &str = r#"
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: start}
spec:
  resourceRef: {kind: Pod}
  selector:
    matchExpressions:
    - {key: .status.phase, operator: In, values: [Pending]}
    - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
  delay: {durationMilliseconds: 3000}
  steps:
  - event: {type: Normal, reason: Started, message: started}
  - patch:
      subresource: status
      template: "status: {phase: Running, message: {{ .metadata.uid }}, podIP: {{ PodIP }} }"
  - finalizers: {add: [{value: kwok.x-k8s.io/fake}]}
  - patch:
      template: "metadata: {annotations: {finished: {{ .metadata.uid }} }}"
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: remove}
spec:
  resourceRef: {kind: Pod}
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: Exists}
  steps:
  - finalizers: {remove: [{value: kwok.x-k8s.io/fake}]}
  - delete: true
"#;

#[derive(Clone, Copy, PartialEq)]
enum Player {
    Stages,
    Kubelet,
}

struct Simulator {
    stats: Arc<Stats>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

struct History {
    server: FaultyServer,
    stages: InForce,
    clock: Clock,
    rng: StdRng,
}

impl History {
    fn start_simulator(&mut self) -> Simulator {
        let mut options = KwokOptions::default();
        options.manage_all_nodes = true;
        options.node_lease_duration_seconds = 200;
        options.pod_play_stage_parallelism = self.rng.random_range(1..4);
        let settings = Settings::new(&options, Some("us".into())).unwrap();
        let (client, stop) = (
            Client::new(Arc::new(self.server.clone())),
            CancellationToken::new(),
        );
        let rng = StdRng::from_rng(&mut self.rng);
        let (handle, stages, leases) =
            simulation::assemble(settings, client.clone(), self.clock, rng, stop.clone());
        let play = stages.play(client, self.stages.clone(), false, stop.clone());
        let task = tokio::spawn(async { futures::join!(play, leases).0.unwrap() });
        Simulator {
            stats: handle.stats,
            stop,
            task,
        }
    }

    async fn restart(&mut self, simulator: Simulator) -> Simulator {
        if self.rng.random() {
            simulator.stop.cancel();
            simulator.task.await.unwrap();
            // No server sits on a request for longer than a restart takes.
            sleep(Duration::from_secs(2)).await;
        } else {
            simulator.task.abort();
            sleep(Duration::from_secs(2)).await;
            let mut state = self.server.state();
            let started = state.checker.started.clone();
            state.checker.excused.extend(started);
        }
        self.start_simulator()
    }

    fn toggle_node(&self, state: &mut State, name: &str) {
        if let Some(node) = state.objects.get("Node", name) {
            state
                .checker
                .absent
                .insert(name.into(), self.clock.after(NEWS_TRAVELS));
            state.objects.delete(&node, 0);
        } else {
            state.checker.absent.remove(name);
            state
                .objects
                .put(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}));
        }
    }

    fn create_pod(&mut self, state: &mut State, name: &str) {
        let annotations =
            json!({"kwok.sim/start-after": "0s..2s", "kwok.sim/stop-after": "0s..2s"});
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": "default", "labels": {"edit": "0"}, "annotations": annotations},
            "spec": {"nodeName": NODES.choose(&mut self.rng), "containers": [{"name": "app", "image": "app"}]},
            "status": {"phase": "Pending"},
        });
        let uid = object::uid(&state.objects.put(pod)).to_owned();
        state.checker.created.insert(uid, self.clock.now());
    }

    /// One thing that a user or a controller might do.
    fn act(&mut self) {
        let server = self.server.clone();
        let state = &mut *server.state();
        let (node, name) = (
            *NODES.choose(&mut self.rng).unwrap(),
            *PODS.choose(&mut self.rng).unwrap(),
        );
        let Some(mut pod) = state.objects.get("Pod", name) else {
            return self.create_pod(state, name);
        };
        let mut excuse = |pod: &Value| state.checker.excused.insert(object::uid(pod).to_owned());
        match self.rng.random_range(0..20) {
            0 => return self.toggle_node(state, node),
            1 => {
                let lease = state.objects.get("Lease", node);
                return lease
                    .iter()
                    .for_each(|lease| state.objects.delete(lease, 0));
            }
            2 | 3 => {
                excuse(&pod);
                pod["status"]["phase"] = "Failed".into();
            }
            4..=6 => {
                excuse(&pod);
                return state
                    .objects
                    .delete(&pod, *[0, 30].choose(&mut self.rng).unwrap());
            }
            7 => {
                excuse(&pod);
                pod["metadata"]["finalizers"] = Value::Null;
                state.objects.delete(&state.objects.put(pod), 0);
                return self.create_pod(state, name);
            }
            8..=10 => {
                let mut finalizers = object::finalizers(&pod);
                match finalizers.iter().position(|name| name == FOREIGN_FINALIZER) {
                    Some(index) => drop(finalizers.remove(index)),
                    None if object::is_deleting(&pod) => return,
                    None => finalizers.insert(0, FOREIGN_FINALIZER.into()),
                }
                pod["metadata"]["finalizers"] = finalizers.into();
            }
            _ => pod["metadata"]["labels"]["edit"] = self.rng.random::<u32>().to_string().into(),
        }
        state.objects.put(pod);
    }
}

/// Returns how many pods the simulator started.
async fn live_through(seed: u64, player: Player, stages: InForce) -> usize {
    let clock = Clock::Virtual(
        "2030-01-01T00:00:00Z".parse().unwrap(),
        tokio::time::Instant::now(),
    );
    let mut rng = StdRng::seed_from_u64(seed);
    let server = FaultyServer::new(clock, StdRng::from_rng(&mut rng), Checker::new(player));
    let mut history = History {
        server: server.clone(),
        stages,
        clock,
        rng,
    };
    NODES
        .iter()
        .for_each(|node| history.toggle_node(&mut server.state(), node));
    let mut simulator = history.start_simulator();
    for _ in 0..24 {
        match history.rng.random_range(0..40) {
            0 | 1 => simulator = history.restart(simulator).await,
            2 => sleep(NEWS_TRAVELS).await,
            _ => history.act(),
        }
        sleep(Duration::from_millis(history.rng.random_range(0..1500))).await;
    }
    server.state().faulty = false;
    sleep(Duration::from_secs(60)).await;

    assert!(
        !simulator.task.is_finished(),
        "seed {seed}: the simulator ended"
    );
    let state = &mut *server.state();
    invariants::check_settled(
        &state.objects,
        &mut state.checker,
        simulator.stats.load("Pod"),
        clock.now(),
    );
    assert!(
        state.checker.violations.is_empty(),
        "seed {seed}:\n{}",
        state.checker.violations.join("\n")
    );
    state.checker.started.len()
}

fn check_histories(player: Player, documents: &str, sets: Vec<Set>) {
    let documents = kwok_api::yaml::read_documents(documents.as_bytes(), "stages").unwrap();
    let stages = kwok_engine::in_force(
        &documents,
        &Selection {
            sets,
            ..Selection::default()
        },
    )
    .unwrap();
    let live = |seed| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        runtime.block_on(live_through(seed, player, stages.clone()))
    };
    let started: usize = (0..HISTORIES).map(live).sum();
    assert!(
        started as u64 > 2 * HISTORIES,
        "only {started} pods started, so the histories prove little"
    );
}

#[test]
fn stages_keep_their_invariants_through_every_history() {
    check_histories(Player::Stages, STAGES, Vec::new());
}

#[test]
fn the_kubelet_model_keeps_its_invariants_through_every_history() {
    check_histories(Player::Kubelet, "", vec![Set::Kubelet]);
}
