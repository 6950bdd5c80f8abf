//! The released player. The simulator's crate is above this one, so it takes the turns itself;
//! the schedule, the store and the recording are those of `kwok_sim::offline`.

use jiff::Timestamp;
use kwok_api::kubelet_step::KubeletStep;
use kwok_api::object;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::recording::{Next, Recording, rivals, status_write};
use super::{Ending, Scenario, Timeline};
use crate::kubelet::{self, Memory, Outcome, STAGE_FIELD_MANAGER};
use crate::store::{Refusal, Store, with_defaults};
use crate::{
    Effect, Event, Host, Patch, PatchType, ResourceRef, Schedule, Stage, StageSet, Subject, Turn,
    patch,
};

/// The object is first given what the API server and the scheduler would give it.
#[deprecated(note = "use kwok_sim::offline::play, which runs the simulator's own controller")]
pub fn play(stages: &StageSet, object: &Value, scenario: &Scenario) -> Timeline {
    let mut rng = StdRng::seed_from_u64(scenario.seed);
    let object = with_defaults(object, scenario.start, &mut rng);
    let mut store = Store::default();
    let mut player = Player {
        recording: Recording::new(object.clone(), scenario),
        object: store.put(object, scenario.start),
        stages,
        scenario,
        store,
        schedule: Schedule::default(),
        rng,
        now: scenario.start,
    };
    let ending = player.run();
    player.recording.timeline(ending, stages)
}

struct Player<'a> {
    stages: &'a StageSet,
    scenario: &'a Scenario,
    store: Store,
    object: Value,
    recording: Recording,
    schedule: Schedule,
    rng: StdRng,
    now: Timestamp,
}

impl Player<'_> {
    fn run(&mut self) -> Ending {
        loop {
            let version = self.store.version();
            match self.next_turn() {
                Turn::Stage(stage) => {
                    let outcome = self.stage_turn(&stage);
                    outcome.unwrap_or_else(|error| self.recording.error(error));
                    self.schedule.stage_ran(self.store.version() != version);
                }
                Turn::Kubelet(outcome) => {
                    self.kubelet_turn(&outcome);
                    let changed = self.store.version() != version;
                    self.schedule.kubelet_wrote(outcome.memory, changed);
                }
                idle => {
                    let wake = match idle {
                        Turn::Wait(wake) => Some(wake),
                        _ => None,
                    };
                    match self.recording.next(wake) {
                        Next::End(ending) => return ending,
                        Next::Wake(now) => self.now = now,
                        Next::Delete(now) => {
                            self.now = now;
                            self.delete(&Value::Null);
                            self.recording.deleted(&self.object);
                        }
                    }
                    self.schedule.woke();
                }
            }
            if self.store.version() != version {
                self.schedule.object_changed();
            }
        }
    }

    fn next_turn(&mut self) -> Turn {
        if self.recording.is_full() || object::is_removed(&self.object) {
            return Turn::Rest;
        }
        let (pod, now) = (&self.object, self.now);
        let mut model = |step: &KubeletStep, hold_exit, memory: Option<&Memory>| {
            let input = kubelet::Input {
                pod,
                node: kubelet::NodeView {
                    ips: &[NODE_IP.into()],
                    ..Default::default()
                },
                step,
                now,
                hold_exit,
                stage_wrote_status: kubelet::written_by_stage(pod),
                job_run_for: self.scenario.job_run_for,
                memory,
            };
            kubelet::step(input, &mut || vec![POD_IP.into()])
        };
        let decision = (self.schedule).next(self.stages, pod, now, &mut self.rng, &mut model);
        for problem in decision.problems {
            self.recording.warning(&problem.stage, &problem.message);
        }
        if let Some((note, (stage, _))) = decision.note.zip(self.schedule.waiting()) {
            self.recording.warning(stage.name(), &note);
        }
        if let Some(idle) = decision.idle_kubelet {
            self.kubelet_turn(&idle);
        }
        decision.turn
    }

    fn stage_turn(&mut self, stage: &Stage) -> Result<(), String> {
        let (now, rng) = (self.now, &mut self.rng);
        let rivals = rivals(self.stages, stage, &self.object, now, rng);
        self.recording.turn(stage.name(), rivals);
        let mut host = FixedHost(self.scenario.start);
        let effects = stage.render(&Subject::new(&self.object), &mut host, now, rng);
        let mut deleted = false;
        for effect in effects.map_err(|error| error.message)? {
            if deleted && !matches!(effect, Effect::Event(_)) {
                continue;
            }
            deleted |= effect == Effect::Delete;
            match self.write(&effect) {
                // An earlier step has removed the object.
                Ok(()) | Err(Refusal::NotFound) => self.recording.action(&effect, &self.object),
                Err(refusal) => return Err(refusal.to_string()),
            }
        }
        Ok(())
    }

    fn write(&mut self, effect: &Effect) -> Result<(), Refusal> {
        let (kind, key) = (ResourceRef::of(&self.object), object::key(&self.object));
        let is_itself = |target: &Value| {
            let keys = [&key, object::name(&self.object)];
            ResourceRef::of(target) == kind && keys.contains(&&*object::key(target))
        };
        let (r#type, body, subresource) = match effect.clone() {
            Effect::Patch(patch) => (patch.r#type, patch.body, patch.subresource),
            Effect::Apply(apply) if is_itself(&apply.object) => {
                (apply.r#type, apply.object, apply.subresource)
            }
            Effect::Finalizers(edit) => {
                let finalizers = edit.apply(&object::finalizers(&self.object));
                let body = json!({"metadata": {"finalizers": finalizers}});
                (PatchType::Merge, body, None)
            }
            Effect::Delete => {
                self.delete(&json!({"gracePeriodSeconds": 0}));
                return Ok(());
            }
            Effect::Event(_) | Effect::Apply(_) => return Ok(()),
        };
        let change = Patch {
            r#type,
            body,
            subresource,
            user: None,
        };
        if patch::changes(&self.object, &change)? {
            let store = &mut self.store;
            self.object = store.patch((&kind, &key), &change, STAGE_FIELD_MANAGER, self.now)?;
        }
        Ok(())
    }

    fn delete(&mut self, options: &Value) {
        let (kind, key) = (ResourceRef::of(&self.object), object::key(&self.object));
        if let Ok(deleted) = self.store.delete((&kind, &key), options, self.now) {
            self.object = deleted;
        }
    }

    fn kubelet_turn(&mut self, outcome: &Outcome) {
        for warning in &outcome.warnings {
            self.recording.warning("kubelet", warning);
        }
        if let Some(status) = &outcome.status {
            self.recording.turn("kubelet", Vec::new());
            self.object["status"] = status.clone();
            self.object = self.store.put(self.object.take(), self.now);
            self.recording.action(&status_write(), &self.object);
        } else if outcome.delete {
            self.recording.turn("kubelet", Vec::new());
            self.delete(&json!({"gracePeriodSeconds": 0}));
            self.recording.action(&Effect::Delete, &self.object);
        } else if !outcome.events.is_empty() {
            self.recording.entry("kubelet");
        }
        for event in &outcome.events {
            let event = Effect::Event(Event {
                r#type: event.kind.into(),
                reason: event.reason.clone(),
                message: event.message.clone(),
            });
            self.recording.action(&event, &self.object);
        }
    }
}

const NODE_IP: &str = "192.0.2.1";
const POD_IP: &str = "10.0.0.1";

/// A simulator with one node, which started at the given time.
struct FixedHost(Timestamp);

impl Host for FixedHost {
    fn start_time(&self) -> Timestamp {
        self.0
    }

    fn node_name(&self) -> String {
        "localhost".into()
    }

    fn node_ip(&self) -> String {
        NODE_IP.into()
    }

    fn node_port(&self) -> u16 {
        10247
    }

    fn node_ips(&mut self, _node: &str) -> Vec<String> {
        vec![NODE_IP.into()]
    }

    fn pod_ip(&mut self) -> Result<String, String> {
        Ok(POD_IP.into())
    }

    fn pod_ips(&mut self, _node: &str) -> Result<Vec<String>, String> {
        Ok(vec![POD_IP.into()])
    }
}
