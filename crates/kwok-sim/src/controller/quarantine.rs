//! Keeps a stage that runs into the engine's limits from using up the controller's time.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use kwok_engine::StageSet;

use crate::clock::Clock;

const STRIKES: u32 = 3;
const SUSPENSION: Duration = Duration::from_secs(60);
const SLOW_LANE_GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Quarantine {
    /// For each stage whose templates hit a limit, the next free moment in its slow lane.
    slow_lanes: HashMap<String, Timestamp>,
    /// How often each stage's selector has hit a limit.
    strikes: HashMap<String, u32>,
    pub suspension_ends: Option<Timestamp>,
}

impl Quarantine {
    pub(super) fn render_hit_limit(&mut self, stage: &str, clock: Clock) {
        self.slow_lanes
            .entry(stage.to_owned())
            .or_insert_with(|| clock.after(SLOW_LANE_GAP));
    }

    pub(super) fn render_worked(&mut self, stage: &str) {
        self.slow_lanes.remove(stage);
    }

    /// If the stage is in a slow lane, books the next moment there.
    pub(super) fn book(&mut self, stage: &str, now: Timestamp) -> Option<Timestamp> {
        let next = self.slow_lanes.get_mut(stage)?;
        let booked = now.max(*next);
        *next = booked + SLOW_LANE_GAP;
        Some(booked)
    }

    /// A selector runs on every event, so it cannot be slowed. Returns whether it is now suspended.
    pub(super) fn selector_hit_limit(&mut self, stage: &str, clock: Clock) -> bool {
        let strikes = self.strikes.entry(stage.to_owned()).or_default();
        *strikes += 1;
        if *strikes == STRIKES {
            tracing::warn!(
                stage,
                "A stage keeps running into a limit while matching, and is suspended for a minute"
            );
            self.suspension_ends.get_or_insert(clock.after(SUSPENSION));
        }
        *strikes == STRIKES
    }

    pub(super) fn end_suspensions(&mut self) {
        self.strikes.clear();
        self.suspension_ends = None;
    }

    pub(super) fn without_suspended(&self, stages: &StageSet) -> StageSet {
        let allowed = stages
            .stages()
            .iter()
            .filter(|stage| self.strikes.get(stage.name()) < Some(&STRIKES));
        StageSet::new(allowed.cloned())
    }
}
