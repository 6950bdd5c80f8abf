//! Plays one object with no cluster: the real controller, over an apiserver in memory, on a clock that jumps.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use bytes::Bytes;
use futures::stream::BoxStream;
use jiff::Timestamp;
use kwok_api::{Diagnostic, Error, KwokOptions, object};
use kwok_client::{Client, Request, Transport};
use kwok_engine::store::with_defaults;
use kwok_engine::timeline::{Next, Recording, Scenario, Timeline};
use kwok_engine::{InForce, ResourceRef, StageSet};
use kwok_memory::Apiserver;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tracing::subscriber::NoSubscriber;

use crate::clock::{Clock, manual};
use crate::context::Context;
use crate::controller::{Controller, STACK_SIZE};
use crate::events::Recorder;
use crate::nodes::{Nodes, Startup};
use crate::observer::Observer;
use crate::readiness::Readiness;
use crate::settings::Settings;
use crate::stats::Stats;

const NODE_IP: &str = "192.0.2.1";

/// What the simulator would do to `object`, which is first given what the API server and the
/// scheduler would give it. Fails only if the system has no thread to spare.
pub fn play(stages: &StageSet, object: &Value, scenario: &Scenario) -> Result<Timeline, Error> {
    play_with(stages, object, scenario, false)
}

/// As [`play`], on a node that may be `strict`.
#[doc(hidden)]
pub fn play_with(
    stages: &StageSet,
    object: &Value,
    scenario: &Scenario,
    strict: bool,
) -> Result<Timeline, Error> {
    // The clock belongs to the thread, and warnings go to the timeline in place of the log.
    let quietly = || {
        tracing::subscriber::with_default(NoSubscriber::new(), || {
            run(stages, object, scenario, strict)
        })
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_SIZE);
        let ended = thread.spawn_scoped(scope, quietly)?.join();
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Every warning about the user's stages, including those found by playing samples through them.
pub fn lint(stages: &InForce) -> Vec<Diagnostic> {
    kwok_engine::lint_with(stages, |set, sample, scenario| {
        play(set, sample, scenario).ok()
    })
}

fn run(
    stages: &StageSet,
    object: &Value,
    scenario: &Scenario,
    strict: bool,
) -> Result<Timeline, Error> {
    // Only for the client's time limits, which never run out: the server answers at once.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?;
    let _entered = runtime.enter();
    manual::set(scenario.start);

    let mut rng = StdRng::seed_from_u64(scenario.seed);
    let object = with_defaults(object, scenario.start, &mut rng);
    let (kind, key) = (ResourceRef::of(&object), object::key(&object));
    let observer = Arc::new(Observer {
        recording: Mutex::new(Recording::new(object.clone(), scenario)),
        server: Apiserver::new([], || Clock::Manual.now()),
    });
    let resource = observer.serve(&kind);
    let object = observer.server.put(object);
    let context = context(&object, scenario, strict, observer.clone())?;

    let first_list = Readiness::default().pending();
    let controller = Controller::new(Arc::new(context), resource, stages.clone(), rng, first_list);
    let (_commands, commands) = mpsc::unbounded_channel();
    let mut controller = pin!(controller.run(commands, mpsc::unbounded_channel().0));
    loop {
        manual::fire_timers();
        let wake = run_until_idle(controller.as_mut());
        match observer.record(|recording| recording.next(wake)) {
            Next::Wake(now) => manual::set(now),
            Next::Delete(now) => {
                manual::set(now);
                let server = &observer.server;
                if let Ok(deleted) =
                    server.with_store(|store, now| store.delete((&kind, &key), &Value::Null, now))
                {
                    observer.record(|recording| recording.deleted(&deleted));
                }
                // The deletion goes before whatever else is due at this moment.
                run_until_idle(controller.as_mut());
            }
            Next::End(ending) => {
                return Ok(observer.record(|recording| recording.timeline(ending, stages)));
            }
        }
    }
}

/// That of a simulator that manages everything, including the node that `object` may be bound to.
fn context(
    object: &Value,
    scenario: &Scenario,
    strict: bool,
    observer: Arc<Observer>,
) -> Result<Context, Error> {
    let mut options = KwokOptions::default();
    options.manage_all_nodes = true;
    options.node_name = "localhost".into();
    options.node_ip = NODE_IP.into();
    options.node_port = 10247;
    options.strict = strict;
    let mut settings = Settings::new(&options, Some(String::new()))?;
    settings.job_run_for = scenario.job_run_for;

    let nodes = Arc::new(Nodes::new(&settings));
    if let Some(name) = object["spec"]["nodeName"].as_str() {
        nodes.observe(&name.into(), &json!({"metadata": {"name": name}}));
    }
    nodes.reach(Startup::NodesListed);
    nodes.services_are_known();

    let client = Client::new(Arc::new(OneObject {
        selector: format!("metadata.uid={}", object::uid(object)),
        observer: observer.clone(),
    }));
    let stats = Arc::<Stats>::default();
    // Events show in the timeline, so nothing delivers them.
    let (recorder, _) = Recorder::start(client.clone(), stats.clone(), Clock::Manual);
    Ok(Context {
        observer: Some(observer),
        ..Context::new(client, settings, nodes, stats, recorder, Clock::Manual)
    })
}

/// Returns when the controller's next timer is due.
fn run_until_idle(mut controller: Pin<&mut impl Future>) -> Option<Timestamp> {
    struct Woken(AtomicBool);
    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let woken = Arc::new(Woken(AtomicBool::new(true)));
    let waker = Waker::from(woken.clone());
    let mut poll = || {
        drop(
            controller
                .as_mut()
                .poll(&mut std::task::Context::from_waker(&waker)),
        )
    };
    while woken.0.swap(false, Ordering::Relaxed) {
        poll();
    }
    // Timers that it has cancelled meanwhile do not count, so ask once more.
    manual::take_earliest_timer();
    poll();
    manual::take_earliest_timer()
}

/// Shows the controller no object that a stage makes, and falls silent when the turns have run out.
struct OneObject {
    selector: String,
    observer: Arc<Observer>,
}

#[async_trait::async_trait]
impl Transport for OneObject {
    async fn fetch(&self, request: Request) -> Result<Bytes, kwok_client::Error> {
        if self.observer.record(|recording| recording.is_full()) {
            std::future::pending::<()>().await;
        }
        let request = request.query("fieldSelector", &self.selector);
        self.observer.server.fetch(request).await
    }

    async fn open(
        &self,
        request: Request,
    ) -> Result<BoxStream<'static, Result<Bytes, kwok_client::Error>>, kwok_client::Error> {
        let request = request.query("fieldSelector", &self.selector);
        self.observer.server.open(request).await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kwok_engine::Selection;
    use kwok_engine::timeline::Ending;

    use super::*;

    const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: app, image: app}]}}";

    /// Also checks that the released player tells the same story.
    #[allow(deprecated)]
    fn timeline(stages: &str, sets: &str, object: &str, delete_after: Option<u64>) -> Timeline {
        let documents = kwok_api::yaml::read_documents(stages.as_bytes(), "stages").unwrap();
        let selection = Selection {
            sets: (sets.split_terminator(',').map(|set| set.parse().unwrap())).collect(),
            ..Selection::default()
        };
        let object = kwok_api::yaml::parse(object).unwrap();
        let stages = kwok_engine::in_force(&documents, &selection).unwrap();
        let stages = stages.of_kind(&ResourceRef::of(&object));
        let scenario = Scenario {
            start: Timestamp::constant(1_700_000_000, 0),
            seed: 7,
            delete_after: delete_after.map(Duration::from_secs),
            until: Duration::from_secs(700),
            job_run_for: Default::default(),
        };
        let timeline = play(&stages, &object, &scenario).unwrap();
        let released = kwok_engine::timeline::play(&stages, &object, &scenario);
        assert_eq!(json!(timeline), json!(released));
        timeline
    }

    fn stage(spec: &str) -> String {
        let head = "apiVersion: kwok.x-k8s.io/v1alpha1, kind: Stage, metadata: {name: s}";
        format!("{{{head}, spec: {{resourceRef: {{kind: Pod}}, {spec}}}}}")
    }

    #[test]
    fn the_built_in_sets_play_as_they_always_have() {
        let crashing = POD.replace("web", "web, annotations: {kwok.sim/run-for: 5s}");
        for sets in ["kubelet", "fast", "general"] {
            assert_eq!(timeline("", sets, POD, None).ending, Ending::AtRest);
            assert_eq!(timeline("", sets, &crashing, Some(22)).ending, Ending::Gone);
        }
        let node = "{apiVersion: v1, kind: Node, metadata: {name: n0}}";
        assert!(object::is_ready(&timeline("", "node", node, None).object));
        let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {finalizers: [a/b]}, spec: {storageClassName: kwok-volume}}";
        let entries = timeline("", "volume", claim, Some(5)).entries;
        assert!(entries.len() == 3 && entries.iter().all(|entry| entry.error.is_none()));
    }

    #[test]
    fn an_apply_to_the_object_itself_changes_it() {
        let stage = stage(
            "selector: {matchExpressions: [{key: .status.phase, operator: In, values: [Pending]}]},
             steps: [{apply: {subresource: status, type: merge, template: '{apiVersion: v1, kind: Pod, metadata: {name: web}, status: {phase: Running}}'}}]",
        );
        let timeline = timeline(&stage, "", POD, None);
        assert_eq!(object::phase(&timeline.object), "Running");
        assert_eq!(
            timeline.entries[0].actions,
            ["apply Pod web: phase Running"]
        );
    }

    #[test]
    fn objects_that_a_stage_makes_are_not_played() {
        let stage = stage(
            "selector: {}, steps: [{apply: {template: '{apiVersion: v1, kind: Pod, metadata: {generateName: child-}, spec: {nodeName: node-0}}'}}]",
        );
        let timeline = timeline(&stage, "", POD, None);
        assert_eq!(
            (timeline.entries.len(), timeline.ending),
            (1, Ending::AtRest)
        );
    }

    #[test]
    fn a_loop_runs_out_of_turns_and_a_refusal_is_told_once() {
        let counting = stage(
            "selector: {}, steps: [{patch: {template: 'metadata: {generation: {{ add1 (.metadata.generation | default 0) }} }'}}]",
        );
        assert_eq!(
            timeline(&counting, "", POD, None).ending,
            Ending::OutOfTurns
        );
        let refused = stage(
            "selector: {}, steps: [{patch: {type: json, template: '[{op: remove, path: /absent}]'}}]",
        );
        let timeline = timeline(&refused, "", POD, None);
        assert_eq!(
            (timeline.entries.len(), timeline.ending),
            (1, Ending::AtRest)
        );
        assert!(timeline.entries[0].error.is_some());
    }
}
