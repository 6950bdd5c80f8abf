//! How far a replay has come, and the keys that change that.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use crate::Result;
use crate::clock::Leaper;

/// How soon a key takes effect.
const SLICE: Duration = Duration::from_millis(100);
/// The keys reach no further, as upstream's do not.
const TOP_SPEED: f64 = 10.0;
pub(super) const LOWEST_SPEED: f64 = 0.001;

/// Pauses a replay or changes its speed, from any thread.
#[derive(Clone, Debug, Default)]
pub struct Controls(Arc<Mutex<Setting>>);

#[derive(Clone, Copy, Debug)]
struct Setting {
    is_paused: bool,
    /// Infinite for as fast as the virtual clock goes.
    speed: f64,
}

impl Default for Setting {
    fn default() -> Self {
        Self {
            is_paused: false,
            speed: 1.0,
        }
    }
}

impl Controls {
    /// Or goes on.
    pub fn pause(&self, is_paused: bool) {
        self.lock().is_paused = is_paused;
    }

    /// Raises the speed's second significant digit, and gives the speed.
    pub fn faster(&self) -> f64 {
        let speed = &mut self.lock().speed;
        if *speed < TOP_SPEED {
            *speed = stepped(*speed, 1.0).min(TOP_SPEED);
        }
        *speed
    }

    /// Likewise lowers it.
    pub fn slower(&self) -> f64 {
        let speed = &mut self.lock().speed;
        *speed = match speed.is_finite() {
            true => stepped(*speed, -1.0).max(LOWEST_SPEED),
            false => TOP_SPEED,
        };
        *speed
    }

    pub(super) fn set_speed(&self, speed: f64) {
        self.lock().speed = speed;
    }

    fn lock(&self) -> MutexGuard<'_, Setting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn stepped(speed: f64, direction: f64) -> f64 {
    // Nudged, so that 1 goes down to 0.99 and up to 1.1.
    let unit = 10f64.powf((speed * (1.0 + direction * 1e-9)).log10().floor() - 1.0);
    (((speed / unit).round() + direction) * unit * 1e9).round() / 1e9
}

pub(super) struct Pace {
    controls: Controls,
    /// The virtual clock, and the time on it that stands for the recording's start.
    clock: Option<(Leaper, SystemTime)>,
    position: Duration,
    measured: Instant,
}

impl Pace {
    pub(super) fn new(controls: Controls, clock: Option<(Leaper, SystemTime)>) -> Self {
        Self {
            controls,
            clock,
            position: Duration::ZERO,
            measured: Instant::now(),
        }
    }

    /// Waits until the replay has come to `due`, and gives how far it has come.
    pub(super) async fn reach(&mut self, due: Duration) -> Result<Duration> {
        loop {
            let Setting { is_paused, speed } = *self.controls.lock();
            let passed = std::mem::replace(&mut self.measured, Instant::now()).elapsed();
            if is_paused {
                tokio::time::sleep(SLICE).await;
                self.measured = Instant::now();
                continue;
            }
            let gained = Duration::try_from_secs_f64(passed.as_secs_f64() * speed);
            let wanted = self
                .position
                .saturating_add(gained.unwrap_or(Duration::MAX));
            let Some((leaper, start)) = &mut self.clock else {
                self.position = wanted;
                if self.position >= due {
                    return Ok(self.position);
                }
                tokio::time::sleep(wait(due - self.position, speed)).await;
                continue;
            };
            let goal = wanted.min(due).max(self.position);
            let shown = leaper.approach(*start + goal).await?;
            let shown = shown.duration_since(*start).unwrap_or_default();
            // A skip may overshoot, and what it has passed is due too. After a pause the clock is far ahead.
            self.position = shown
                .min(wanted)
                .min(goal + Duration::from_secs(1))
                .max(self.position);
            if self.position >= due {
                return Ok(self.position);
            }
            if shown >= goal {
                tokio::time::sleep(wait(due - self.position, speed)).await;
            }
        }
    }

    pub(super) async fn finish(self) -> Result<()> {
        match self.clock {
            Some((leaper, _)) => leaper.finish().await,
            None => Ok(()),
        }
    }
}

fn wait(left: Duration, speed: f64) -> Duration {
    Duration::from_secs_f64((left.as_secs_f64() / speed).min(SLICE.as_secs_f64()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_step_the_second_significant_digit() {
        let controls = Controls::default();
        for (from, slower, faster) in [
            (1.0, 0.99, 1.1),
            (0.99, 0.98, 1.0),
            (9.9, 9.8, 10.0),
            (10.0, 9.9, 10.0),
            (200.0, 190.0, 200.0),
            (LOWEST_SPEED, LOWEST_SPEED, 0.0011),
            (f64::INFINITY, 10.0, f64::INFINITY),
        ] {
            controls.set_speed(from);
            assert_eq!(controls.slower(), slower);
            controls.set_speed(from);
            assert_eq!(controls.faster(), faster);
        }
    }
}
