//! The run's time, on a virtual clock or a real one.

use std::time::{Duration, Instant, SystemTime};

use kwok::{Clock, Driver, Result};

use crate::measure::Round;

/// How often a run in real time looks at its events.
const REAL_STEP: f64 = 0.2;
/// In real time, the cluster counts as idle after this long without an event.
const REAL_QUIET: Duration = Duration::from_millis(500);
/// A large cluster is never idle in real time.
const LONGEST_REAL_ROUND: f64 = 5.0;

pub(super) struct Pace {
    virtual_clock: Option<(Clock, Driver)>,
    origin: SystemTime,
    real_origin: Instant,
    round: Round,
    last_event: Instant,
    last_write: Instant,
}

impl Pace {
    pub(super) fn new(clock: Option<Clock>) -> Result<Self> {
        let driven = |clock: Clock| clock.drive().map(|driver| (clock, driver));
        let mut pace = Self {
            virtual_clock: clock.map(driven).transpose()?,
            origin: SystemTime::UNIX_EPOCH,
            real_origin: Instant::now(),
            round: Round::default(),
            last_event: Instant::now(),
            last_write: Instant::now(),
        };
        pace.restart();
        Ok(pace)
    }

    /// Makes this moment time 0.
    pub(super) fn restart(&mut self) {
        (self.real_origin, self.round) = (Instant::now(), Round::default());
        self.origin = self.clock().map_or(self.origin, Clock::now);
    }

    pub(super) fn clock(&self) -> Option<&Clock> {
        self.virtual_clock.as_ref().map(|(clock, _)| clock)
    }

    pub(super) fn real_seconds(&self) -> f64 {
        self.real_origin.elapsed().as_secs_f64()
    }

    pub(super) fn now(&self) -> f64 {
        let since = |clock: &Clock| clock.now().duration_since(self.origin).unwrap_or_default();
        self.clock()
            .map_or_else(|| self.real_seconds(), |clock| since(clock).as_secs_f64())
    }

    /// The run's time at a moment since the last step.
    pub(super) fn time_of(&mut self, event: Instant) -> f64 {
        self.last_event = self.last_event.max(event);
        (self.now() - event.elapsed().as_secs_f64()).max(0.0)
    }

    pub(super) fn step(&self, wanted: f64) -> f64 {
        self.clock().map_or(REAL_STEP, |_| wanted)
    }

    /// Goes on to `time`, at once if that has passed.
    pub(super) async fn advance(&mut self, time: f64) -> Result<Round> {
        let now = self.now();
        let ahead = (time - now).max(0.0);
        let next = Round {
            serial: self.round.serial + 1,
            began: time,
            skipped: ahead,
        };
        if let Some((_, driver)) = &mut self.virtual_clock {
            driver
                .step_to(self.origin + Duration::from_secs_f64(time))
                .await?;
            self.round = next;
        } else {
            if self.last_event.elapsed() > REAL_QUIET || now - self.round.began > LONGEST_REAL_ROUND
            {
                self.round = Round {
                    began: now.min(time),
                    skipped: 0.0,
                    ..next
                };
            }
            tokio::time::sleep(Duration::from_secs_f64(ahead)).await;
        }
        Ok(self.round)
    }

    /// In real time, what a write of ours brings on may not have been seen yet.
    pub(super) fn is_idle(&self) -> bool {
        self.clock().is_some() || self.last_write.elapsed() > REAL_QUIET
    }

    /// After a write of ours, or while events come: waits until the members are idle.
    pub(super) async fn settle(&mut self) -> Result<()> {
        (self.last_event, self.last_write) = (Instant::now(), Instant::now());
        match &mut self.virtual_clock {
            Some((_, driver)) => driver.settle().await,
            None => Ok(()),
        }
    }
}
