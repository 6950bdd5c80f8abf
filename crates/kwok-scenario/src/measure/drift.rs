//! How much later than in an ideal run something happened.
//!
//! A step and the machine can only make things late. A pod that waited for room is as late as the
//! pods that made it, so lateness is handed down a queue and adds up.

use std::ops::Add;

use crate::statistics::ratio;

/// Seconds of lateness, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Drift {
    pub(crate) step: f64,
    pub(crate) lag: f64,
}

impl Drift {
    pub(super) fn lag(seconds: f64) -> Self {
        Self {
            step: 0.0,
            lag: seconds.max(0.0),
        }
    }

    pub(crate) fn total(self) -> f64 {
        self.step + self.lag
    }

    pub(super) fn step(seconds: f64) -> Self {
        Self {
            step: seconds.max(0.0),
            lag: 0.0,
        }
    }

    /// With both causes shrunk alike, if they come to more than `seconds`.
    pub(super) fn at_most(self, seconds: f64) -> Self {
        let share = ratio(seconds.max(0.0), self.total()).min(1.0);
        Self {
            step: self.step * share,
            lag: self.lag * share,
        }
    }

    pub(super) fn max(self, other: Self) -> Self {
        Self {
            step: self.step.max(other.step),
            lag: self.lag.max(other.lag),
        }
    }
}

impl Add for Drift {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            step: self.step + other.step,
            lag: self.lag + other.lag,
        }
    }
}

/// One stretch of the cluster's activity: from a step of the clock until all is idle again.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Round {
    pub(crate) serial: u64,
    /// The time that the step aimed at.
    pub(crate) began: f64,
    /// How much time the step skipped, in which a timer may have come due.
    pub(crate) skipped: f64,
}

/// The step while the scheduler may be backing off from a pod.
pub(crate) const FINE_STEP: f64 = 1.0;
/// The scheduler's longest back-off, and a Job's first, with a tick of their loops.
pub(super) const RESTLESS: f64 = 12.0;

impl Round {
    /// The lateness of something that a timer brought on, at any time within the skip.
    pub(super) fn drift(self, at: f64) -> Drift {
        Drift::step(self.skipped) + Drift::lag(at - self.began)
    }
}

/// The last time that room was freed, or anything else happened that could let a pod start.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Opening {
    pub(super) at: f64,
    round: u64,
    /// The most of that round.
    drift: Drift,
    /// The time of the last one in an earlier round.
    previous: Option<f64>,
}

impl Opening {
    pub(super) fn note(&mut self, at: f64, round: Round, drift: Drift) {
        if self.round != round.serial {
            (self.round, self.drift) = (round.serial, Drift::default());
            self.previous = Some(self.at);
        }
        self.at = self.at.max(at);
        self.drift = self.drift.max(drift);
    }

    /// The lateness of a pod that had waited for room, and starts at `at`.
    pub(super) fn handed_down(&self, at: f64, round: Round) -> Drift {
        if self.round != round.serial {
            return self.drift + round.drift(at);
        }
        // The pod may have been backing off from the opening before.
        let is_restless = self.previous.is_some_and(|it| at - it < RESTLESS);
        let step = if is_restless { round.skipped } else { 0.0 };
        self.drift + Drift::step(step) + Drift::lag(at - self.at)
    }
}
