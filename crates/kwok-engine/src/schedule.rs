//! Whose turn it is on one object: a stage's, the kubelet model's, or nobody's.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kwok_api::kubelet_step::KubeletStep;
use kwok_api::object;
use rand::RngCore;
use serde_json::Value;

use crate::kubelet::{Memory, Outcome};
use crate::{Matches, Stage, StageError, StageSet, Subject};

/// How often a stage may change an object with no wait in between before it counts as a loop.
const FREE_REPEATS: usize = 5;
const LOOP_PAUSE: Duration = Duration::from_secs(1);

/// What is remembered about one object between its versions. Start afresh for a new UID.
#[derive(Debug, Default)]
pub struct Schedule {
    waiting: Option<Waiting>,
    /// The matches whose stage has already had its turn on this version, and left it as it was.
    spent: Option<u64>,
    /// The server made nothing of the model's last status for this version.
    model_spent: bool,
    /// The stages that have changed the object since it last paused, and how often each did.
    streak: Vec<(u64, usize)>,
    memory: Option<Memory>,
}

#[derive(Debug)]
struct Waiting {
    stage: Arc<Stage>,
    due: Timestamp,
    fingerprint: u64,
}

#[derive(Debug)]
pub enum Turn {
    /// Render and play this stage, then call [`Schedule::stage_ran`].
    Stage(Arc<Stage>),
    /// Write this status or delete, then call [`Schedule::kubelet_wrote`].
    Kubelet(Outcome),
    /// Ask again then, or when the object changes.
    Wait(Timestamp),
    /// Nothing happens until the object or the stages change. The schedule can be dropped.
    Rest,
}

#[derive(Debug)]
pub struct Decision {
    pub turn: Turn,
    /// Selectors that failed, unreadable weights and delays, and loops.
    pub problems: Vec<StageError>,
    /// See [`crate::Choice::note`].
    pub note: Option<String>,
    /// What the model said when it has nothing to write: its events, warnings and reason.
    pub idle_kubelet: Option<Outcome>,
}

/// Runs the kubelet model with a step's defaults, whether to hold natural exits, and its memory.
pub type Model<'a> = dyn FnMut(&KubeletStep, bool, Option<&Memory>) -> Outcome + 'a;

impl Schedule {
    /// Decides on the newest version of the object. Asking again changes nothing.
    pub fn next(
        &mut self,
        stages: &StageSet,
        object: &Value,
        now: Timestamp,
        rng: &mut dyn RngCore,
        model: &mut Model,
    ) -> Decision {
        self.decide(stages, object, now, rng, model).0
    }

    /// As [`Self::next`], and also gives the stages whose selector, weight or delay was stopped at a limit.
    pub fn decide(
        &mut self,
        stages: &StageSet,
        object: &Value,
        now: Timestamp,
        rng: &mut dyn RngCore,
        model: &mut Model,
    ) -> (Decision, Vec<Arc<Stage>>) {
        let subject = Subject::new(object);
        let mut matches = stages.matching(&subject, now, rng);
        let problems = std::mem::take(&mut matches.errors);
        let mut decision = Decision {
            turn: Turn::Rest,
            problems,
            note: None,
            idle_kubelet: None,
        };
        self.choose(&matches, &subject, now, rng, &mut decision);

        let mut wake = None;
        if let Some(waiting) = &self.waiting {
            if waiting.due <= now {
                decision.turn = Turn::Stage(waiting.stage.clone());
                return (decision, matches.at_limit);
            }
            wake = Some(waiting.due);
        }
        if let Some(kubelet) = &matches.kubelet {
            let mut outcome = model(&kubelet.step, self.waiting.is_some(), self.memory.as_ref());
            wake = wake
                .into_iter()
                .chain(outcome.wake.filter(|wake| *wake > now))
                .min();
            if outcome.status.is_none() && !outcome.delete {
                self.memory = outcome.memory.take();
                decision.idle_kubelet = Some(outcome);
            } else if !self.model_spent && !self.would_overtake(&outcome, object, now, rng) {
                decision.turn = Turn::Kubelet(outcome);
                return (decision, matches.at_limit);
            }
        }
        decision.turn = wake.map_or(Turn::Rest, Turn::Wait);
        (decision, matches.at_limit)
    }

    fn choose(
        &mut self,
        matches: &Matches,
        subject: &Subject,
        now: Timestamp,
        rng: &mut dyn RngCore,
        decision: &mut Decision,
    ) {
        let fingerprint = matches.fingerprint();
        if self
            .waiting
            .as_ref()
            .is_some_and(|waiting| waiting.fingerprint == fingerprint)
        {
            return;
        }
        self.waiting = None;
        let choice = if self.spent == Some(fingerprint) {
            None
        } else {
            matches.choose(subject, now, rng)
        };
        let Some(mut choice) = choice else {
            return self.streak.clear();
        };
        decision.problems.append(&mut choice.warnings);
        decision.note = choice.note;
        if !choice.wait.is_zero() {
            self.streak.clear();
        } else if *self.repeats(&choice.stage) >= FREE_REPEATS {
            choice.wait = LOOP_PAUSE;
            decision.problems.push(choice.stage.error(
                "matches again after its own write and has no delay, so it is slowed to once a second; \
                 give it a delay, or a selector that its write makes false",
            ));
        }
        let due = now.saturating_add(choice.wait).unwrap_or(Timestamp::MAX);
        self.waiting = Some(Waiting {
            stage: choice.stage,
            due,
            fingerprint,
        });
    }

    fn repeats(&mut self, stage: &Stage) -> &mut usize {
        let hash = stage.content_hash();
        let index = self
            .streak
            .iter()
            .position(|(known, _)| *known == hash)
            .unwrap_or_else(|| {
                self.streak.push((hash, 0));
                self.streak.len() - 1
            });
        &mut self.streak[index].1
    }

    /// Stages go first: the model may not take away the reason for which one is waiting.
    fn would_overtake(
        &self,
        outcome: &Outcome,
        pod: &Value,
        now: Timestamp,
        rng: &mut dyn RngCore,
    ) -> bool {
        let Some(waiting) = &self.waiting else {
            return false;
        };
        let mut still_matches = |pod: &Value| {
            waiting
                .stage
                .matches(&Subject::new(pod), now, rng)
                .unwrap_or(false)
        };
        let mut altered = pod.clone();
        // A deletion or a deadline ends the pod whatever is waiting, except for a stage about that deletion.
        if object::remove(&mut altered, "/metadata", "deletionTimestamp").is_some() {
            return !still_matches(&altered);
        }
        match &outcome.status {
            Some(status) if !is_past_deadline(pod, now) => {
                altered["status"] = status.clone();
                !still_matches(&altered)
            }
            _ => false,
        }
    }

    /// A version has come that the last decision did not see.
    pub fn object_changed(&mut self) {
        self.spent = None;
        self.model_spent = false;
    }

    /// The stage's turn is over. One that changed nothing, or failed, leaves this version to the model.
    pub fn stage_ran(&mut self, changed_object: bool) {
        let Some(waiting) = self.waiting.take() else {
            return;
        };
        if changed_object {
            *self.repeats(&waiting.stage) += 1;
        } else {
            self.spent = Some(waiting.fingerprint);
        }
    }

    /// The model's write is over; `memory` is that of its outcome.
    pub fn kubelet_wrote(&mut self, memory: Option<Memory>, changed_object: bool) {
        self.memory = memory;
        self.model_spent = !changed_object;
    }

    /// A wait is over, so the model may have something new to say.
    pub fn woke(&mut self) {
        self.model_spent = false;
    }

    /// The stage that has been chosen, and when it is due.
    pub fn waiting(&self) -> Option<(&Arc<Stage>, Timestamp)> {
        self.waiting
            .as_ref()
            .map(|waiting| (&waiting.stage, waiting.due))
    }
}

fn is_past_deadline(pod: &Value, now: Timestamp) -> bool {
    let started = pod["status"]["startTime"]
        .as_str()
        .and_then(|time| time.parse::<Timestamp>().ok());
    let allowed = pod["spec"]["activeDeadlineSeconds"]
        .as_i64()
        .map(SignedDuration::from_secs);
    started
        .zip(allowed)
        .is_some_and(|(started, allowed)| now.duration_since(started) >= allowed)
}
