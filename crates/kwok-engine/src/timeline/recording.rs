//! Writes a timeline down while its object is played.

use jiff::Timestamp;
use kwok_api::object;
use rand::RngCore;
use serde_json::Value;

use super::{Ending, Entry, Scenario, Timeline, summary};
use crate::{Effect, Patch, PatchType, Stage, StageSet, Subject};

/// The most turns and waits in one timeline, since some objects never come to rest.
const MAX_TURNS: usize = 200;

/// Takes nothing more once the turns have run out.
pub struct Recording {
    start: Timestamp,
    end: Timestamp,
    deletion: Option<Timestamp>,
    now: Timestamp,
    /// Its newest version, less what the store keeps for itself.
    object: Value,
    entries: Vec<Entry>,
    turns: usize,
}

/// What follows once nothing more is due on the object.
pub enum Next {
    /// Move the clock on.
    Wake(Timestamp),
    /// Move the clock on, delete the object as a user would, and call [`Recording::deleted`].
    Delete(Timestamp),
    End(Ending),
}

impl Recording {
    pub fn new(object: Value, scenario: &Scenario) -> Self {
        let start = scenario.start;
        let after = |wait| start.saturating_add(wait).unwrap_or(Timestamp::MAX);
        Self {
            start,
            end: after(scenario.until),
            deletion: scenario.delete_after.map(after),
            now: start,
            object,
            entries: Vec::new(),
            turns: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.turns > MAX_TURNS
    }

    /// `wake` is when the player next has something to do.
    pub fn next(&mut self, wake: Option<Timestamp>) -> Next {
        self.turns += 1;
        let next = match wake.into_iter().chain(self.deletion).min() {
            _ if self.is_full() => return Next::End(Ending::OutOfTurns),
            _ if object::is_removed(&self.object) => return Next::End(Ending::Gone),
            None => return Next::End(Ending::AtRest),
            Some(next) if next > self.end => return Next::End(Ending::OutOfTime),
            Some(next) => next,
        };
        self.now = self.now.max(next);
        match self.deletion.take_if(|at| *at <= next) {
            Some(_) => Next::Delete(self.now),
            None => Next::Wake(self.now),
        }
    }

    /// Begins a turn, to which the following actions and error belong.
    pub fn turn(&mut self, actor: &str, rivals: Vec<String>) {
        self.turns += 1;
        self.entry(actor);
        self.amend(|entry| entry.rivals = rivals);
    }

    /// Begins an entry that is no turn.
    pub fn entry(&mut self, actor: &str) {
        if !self.is_full() {
            self.entries.push(Entry {
                at: self.now.duration_since(self.start).unsigned_abs(),
                actor: actor.to_owned(),
                actions: Vec::new(),
                rivals: Vec::new(),
                warnings: Vec::new(),
                error: None,
                status: self.object["status"].clone(),
            });
        }
    }

    /// `effect` was carried out, and left the object as `after`.
    pub fn action(&mut self, effect: &Effect, after: &Value) {
        if self.is_full() {
            return;
        }
        let mut after = after.clone();
        for field in ["resourceVersion", "managedFields"] {
            match self.object["metadata"].get(field) {
                Some(given) => after["metadata"][field] = given.clone(),
                None => drop(object::remove(&mut after, "/metadata", field)),
            }
        }
        let action = summary::effect(effect, &self.object, &after);
        self.amend(|entry| {
            entry.actions.push(action);
            entry.status = after["status"].clone();
        });
        self.object = after;
    }

    pub fn deleted(&mut self, after: &Value) {
        self.entry("user");
        self.action(&Effect::Delete, after);
    }

    pub fn error(&mut self, error: String) {
        self.amend(|entry| entry.error = Some(error));
    }

    /// Each warning is given once.
    pub fn warning(&mut self, actor: &str, warning: &str) {
        let says_so =
            |entry: &Entry| entry.actor == actor && entry.warnings.iter().any(|w| w == warning);
        if !self.entries.iter().any(says_so) {
            self.entry(actor);
            self.amend(|entry| entry.warnings.push(warning.to_owned()));
        }
    }

    fn amend(&mut self, change: impl FnOnce(&mut Entry)) {
        let is_open = !self.is_full();
        self.entries.last_mut().filter(|_| is_open).map(change);
    }

    pub fn timeline(&self, ending: Ending, stages: &StageSet) -> Timeline {
        Timeline {
            entries: self.entries.clone(),
            ending,
            object: self.object.clone(),
            stages: match ending {
                Ending::Gone => Vec::new(),
                _ => stages.explain(&Subject::new(&self.object), self.now),
            },
        }
    }
}

/// Stands for the kubelet model's write, which is told by what it changed.
pub fn status_write() -> Effect {
    Effect::Patch(Patch {
        r#type: PatchType::Merge,
        body: Value::Null,
        subresource: Some("status".into()),
        user: None,
    })
}

/// The other stages that could have been drawn in place of `chosen`.
pub fn rivals(
    stages: &StageSet,
    chosen: &Stage,
    object: &Value,
    now: Timestamp,
    rng: &mut dyn RngCore,
) -> Vec<String> {
    let subject = Subject::new(object);
    let matches = stages.matching(&subject, now, rng);
    let candidates = matches.candidates(&subject, now, rng, &mut Vec::new());
    let names = candidates.iter().map(|(rival, _)| rival.name());
    let others = names.filter(|name| *name != chosen.name());
    others.map(String::from).collect()
}
