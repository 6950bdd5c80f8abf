//! Keeps a stage that runs into the engine's limits from using up the controller's time.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use kwok_engine::StageSet;

use crate::clock::Clock;

const MAX_LIMIT_HITS: u32 = 3;
const SUSPENSION: Duration = Duration::from_secs(60);
const THROTTLE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Throttle {
    /// For each stage whose templates hit a limit, when it may next be tried.
    throttles: HashMap<String, Timestamp>,
    /// How often each stage's selector has hit a limit.
    limit_hits: HashMap<String, u32>,
    pub suspension_ends: Option<Timestamp>,
}

impl Throttle {
    pub(super) fn render_hit_limit(&mut self, stage: &str, clock: Clock) {
        self.throttles
            .entry(stage.to_owned())
            .or_insert_with(|| clock.after(THROTTLE_INTERVAL));
    }

    pub(super) fn render_worked(&mut self, stage: &str) {
        self.throttles.remove(stage);
    }

    /// If the stage is throttled, books its next free moment.
    pub(super) fn book(&mut self, stage: &str, now: Timestamp) -> Option<Timestamp> {
        let next = self.throttles.get_mut(stage)?;
        let booked = now.max(*next);
        *next = booked + THROTTLE_INTERVAL;
        Some(booked)
    }

    /// A selector runs on every event, so it cannot be slowed. Returns whether it is now suspended.
    pub(super) fn selector_hit_limit(&mut self, stage: &str, clock: Clock) -> bool {
        let limit_hits = self.limit_hits.entry(stage.to_owned()).or_default();
        *limit_hits += 1;
        if *limit_hits == MAX_LIMIT_HITS {
            tracing::warn!(
                stage,
                "A stage keeps running into a limit while matching, and is suspended for a minute"
            );
            self.suspension_ends.get_or_insert(clock.after(SUSPENSION));
        }
        *limit_hits == MAX_LIMIT_HITS
    }

    pub(super) fn end_suspensions(&mut self) {
        self.limit_hits.clear();
        self.suspension_ends = None;
    }

    pub(super) fn without_suspended(&self, stages: &StageSet) -> StageSet {
        let allowed = stages
            .stages()
            .iter()
            .filter(|stage| self.limit_hits.get(stage.name()) < Some(&MAX_LIMIT_HITS));
        StageSet::new(allowed.cloned())
    }
}
