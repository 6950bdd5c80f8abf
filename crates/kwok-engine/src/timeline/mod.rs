//! Plays one object through the stages in virtual time, with the scheduling of the live simulator.

mod server;
mod summary;

use std::time::Duration;

use jiff::Timestamp;
use kwok_api::kubelet_step::{KubeletStep, Wait};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde::{Serialize, Serializer};
use serde_json::Value;

use self::server::{Server, StandInHost};
use crate::kubelet::{self, Memory, Outcome};
use crate::{Effect, Host, Schedule, Stage, StageError, StageReport, StageSet, Subject, Turn};

/// The most turns that one play takes, since some objects never come to rest.
const MAX_TURNS: usize = 200;

/// What is done to the object, and for how long it is watched.
#[derive(Debug, Clone)]
pub struct Scenario {
    pub start: Timestamp,
    pub seed: u64,
    /// When a user deletes the object, with its usual grace period.
    pub delete_after: Option<Duration>,
    pub until: Duration,
    pub job_run_for: Wait,
}

#[derive(Debug, Clone, Serialize)]
pub struct Timeline {
    pub entries: Vec<Entry>,
    pub ending: Ending,
    /// The last version of the object.
    pub object: Value,
    /// How each stage stands against that version, unless the object is gone.
    pub stages: Vec<StageReport>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(rename = "seconds", serialize_with = "as_seconds")]
    pub at: Duration,
    /// A stage's name, `kubelet` for the model, or `user`.
    pub actor: String,
    /// What was done, in words.
    pub actions: Vec<String>,
    /// Other stages that could have been drawn in its place.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rivals: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The status afterwards.
    pub status: Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    /// Nothing more happens until someone else changes the object.
    AtRest,
    Gone,
    /// The scenario's time ran out while something was waiting.
    OutOfTime,
    OutOfTurns,
}

fn as_seconds<S: Serializer>(at: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(at.as_secs_f64())
}

struct Player<'a> {
    stages: &'a StageSet,
    scenario: &'a Scenario,
    server: Server,
    schedule: Schedule,
    rng: StdRng,
    now: Timestamp,
    entries: Vec<Entry>,
}

/// The object is first given what the API server and the scheduler would give it.
pub fn play(stages: &StageSet, object: &Value, scenario: &Scenario) -> Timeline {
    let mut rng = StdRng::seed_from_u64(scenario.seed);
    let server = Server::admit(object, scenario.start, &mut rng);
    let mut player = Player {
        stages,
        scenario,
        server,
        schedule: Schedule::default(),
        rng,
        now: scenario.start,
        entries: Vec::new(),
    };
    let ending = player.run();
    let object = player.server.object;
    let stages = if ending == Ending::Gone {
        Vec::new()
    } else {
        stages.explain(&Subject::new(&object), player.now)
    };
    Timeline {
        entries: player.entries,
        ending,
        object,
        stages,
    }
}

impl Player<'_> {
    fn run(&mut self) -> Ending {
        let after = |wait: Duration| {
            self.scenario
                .start
                .saturating_add(wait)
                .unwrap_or(Timestamp::MAX)
        };
        let (end, mut deletion) = (
            after(self.scenario.until),
            self.scenario.delete_after.map(after),
        );
        for _ in 0..MAX_TURNS {
            if self.server.is_gone() {
                return Ending::Gone;
            }
            let wake = match self.next_turn() {
                Turn::Stage(stage) => {
                    self.stage_turn(&stage);
                    continue;
                }
                Turn::Kubelet(outcome) => {
                    self.kubelet_turn(outcome);
                    continue;
                }
                Turn::Wait(wake) => Some(wake),
                Turn::Rest => None,
            };
            match wake.into_iter().chain(deletion).min() {
                None => return Ending::AtRest,
                Some(next) if next > end => return Ending::OutOfTime,
                Some(next) => self.now = next,
            }
            self.schedule.woke();
            if deletion.take_if(|at| *at <= self.now).is_some() {
                self.server.delete_gracefully(self.now);
                self.schedule.object_changed();
                self.record("user", vec!["delete".into()]);
            }
        }
        Ending::OutOfTurns
    }

    fn next_turn(&mut self) -> Turn {
        let (server, now, job_run_for) = (&self.server, self.now, self.scenario.job_run_for);
        let mut model = |step: &KubeletStep, hold_exit, memory: Option<&Memory>| {
            let mut host = StandInHost(now);
            let node = kubelet::NodeView {
                ips: &host.node_ips(""),
                strict: false,
                room: None,
            };
            let stage_wrote_status = server.stage_wrote_status;
            let input = kubelet::Input {
                pod: &server.object,
                node,
                step,
                now,
                hold_exit,
                stage_wrote_status,
                job_run_for,
                memory,
            };
            kubelet::step(input, &mut || host.pod_ips("").unwrap_or_default())
        };
        let decision =
            self.schedule
                .next(self.stages, &server.object, now, &mut self.rng, &mut model);
        let note = decision
            .note
            .zip(self.schedule.waiting())
            .map(|(note, (stage, _))| stage.error(note));
        for StageError { stage, message } in decision.problems.into_iter().chain(note) {
            self.warn(&stage, message);
        }
        if let Some(idle) = decision.idle_kubelet {
            idle.warnings
                .into_iter()
                .for_each(|warning| self.warn("kubelet", warning));
            if !idle.events.is_empty() {
                self.record(
                    "kubelet",
                    idle.events.iter().map(summary::kubelet_event).collect(),
                );
            }
        }
        decision.turn
    }

    fn stage_turn(&mut self, stage: &Stage) {
        let before = self.server.object.clone();
        let subject = Subject::new(&before);
        let matches = self.stages.matching(&subject, self.now, &mut self.rng);
        let candidates = matches.candidates(&subject, self.now, &mut self.rng, &mut Vec::new());
        let rivals = candidates
            .iter()
            .map(|(rival, _)| rival.name())
            .filter(|name| *name != stage.name())
            .map(String::from)
            .collect();

        let mut actions = Vec::new();
        let effects = stage
            .render(
                &subject,
                &mut StandInHost(self.now),
                self.now,
                &mut self.rng,
            )
            .map_err(|error| error.message);
        let outcome = effects.and_then(|effects| {
            effects
                .iter()
                .try_for_each(|effect| self.carry_out(effect, &mut actions))
        });
        let changed = self.server.object != before;
        self.schedule.stage_ran(changed);
        if changed {
            self.schedule.object_changed();
        }
        let entry = self.record(stage.name(), actions);
        (entry.rivals, entry.error) = (rivals, outcome.err());
    }

    fn carry_out(&mut self, effect: &Effect, actions: &mut Vec<String>) -> Result<(), String> {
        let before = self.server.object.clone();
        self.server
            .write(effect, self.now)
            .map_err(|error| error.to_string())?;
        actions.push(summary::effect(effect, &before, &self.server.object));
        Ok(())
    }

    fn kubelet_turn(&mut self, outcome: Outcome) {
        outcome
            .warnings
            .into_iter()
            .for_each(|warning| self.warn("kubelet", warning));
        let before = self.server.object.clone();
        let mut actions = Vec::new();
        if let Some(status) = outcome.status {
            self.server.object["status"] = status;
            actions.push(summary::changes(&before, &self.server.object));
        }
        if outcome.delete {
            self.server.delete(self.now, 0);
            actions.push("delete".into());
        }
        actions.extend(outcome.events.iter().map(summary::kubelet_event));
        let changed = self.server.object != before;
        self.schedule.kubelet_wrote(outcome.memory, changed);
        if changed {
            self.schedule.object_changed();
        }
        self.record("kubelet", actions);
    }

    /// Each warning is given once.
    fn warn(&mut self, actor: &str, warning: String) {
        if !self
            .entries
            .iter()
            .any(|entry| entry.actor == actor && entry.warnings.contains(&warning))
        {
            self.record(actor, Vec::new()).warnings.push(warning);
        }
    }

    fn record(&mut self, actor: &str, actions: Vec<String>) -> &mut Entry {
        let index = self.entries.len();
        self.entries.push(Entry {
            at: self.now.duration_since(self.scenario.start).unsigned_abs(),
            actor: actor.to_owned(),
            actions,
            rivals: Vec::new(),
            warnings: Vec::new(),
            error: None,
            status: self.server.object["status"].clone(),
        });
        &mut self.entries[index]
    }
}
