//! A stage's weight and wait.

use std::time::Duration;

use jiff::Timestamp;
use kwok_lang::go::{format_duration, parse_duration, parse_integer};
use rand::{Rng, RngCore};

use super::source::{Reading, Source};
use crate::Subject;

pub(super) struct Weight {
    pub(super) source: Option<Source>,
    pub(super) fallback: u64,
}

impl Weight {
    pub(super) fn evaluate(
        &self,
        subject: &Subject,
        now: Timestamp,
        rng: &mut dyn RngCore,
        warn: &mut dyn FnMut(String),
    ) -> Option<u64> {
        let Some(source) = &self.source else {
            return Some(self.fallback);
        };
        let weight = match source.read(subject, now, rng) {
            Reading::Absent => return Some(self.fallback),
            Reading::Unusable(_) if !source.is_cel() => return Some(self.fallback),
            Reading::Limit(error) if !source.is_cel() => {
                warn(format!(
                    "the weight `{source}` {error}; the stage's own value is used"
                ));
                return Some(self.fallback);
            }
            Reading::Text(text) => parse_integer(&text)
                .map(i128::from)
                .ok_or(format!("gave {text:?}, not an integer")),
            Reading::Number(number) => Ok(number as i128),
            Reading::Nanoseconds(number) => Ok(number),
            Reading::Time(_) => Err("gave a timestamp".to_owned()),
            Reading::Unusable(why) => Err(why),
            Reading::Limit(error) => Err(error.to_string()),
        };
        weight
            .and_then(|weight| {
                u64::try_from(weight).map_err(|_| format!("gave {weight}, which is out of range"))
            })
            .map_err(|why| {
                warn(format!(
                    "the weight `{source}` {why}; the stage loses to any with a valid weight"
                ))
            })
            .ok()
    }
}

pub(super) struct Delay {
    pub(super) duration: Duration,
    pub(super) duration_from: Option<Source>,
    pub(super) jitter: Option<Duration>,
    pub(super) jitter_from: Option<Source>,
}

/// A wait of `least`, or one drawn from `least..below`.
#[derive(Debug, Default)]
pub(crate) struct Wait {
    pub(crate) least: Duration,
    pub(crate) below: Option<Duration>,
    pub(crate) note: Option<String>,
}

impl Wait {
    pub(crate) fn draw(&self, rng: &mut dyn RngCore) -> Duration {
        self.below
            .map_or(self.least, |below| rng.random_range(self.least..below))
    }
}

/// One end of a delay, as read from the object.
enum Bound {
    Absent,
    Empty,
    /// A negative duration or a time that has passed.
    Past,
    Is(Duration),
}

impl Delay {
    pub(super) fn evaluate(
        &self,
        subject: &Subject,
        now: Timestamp,
        rng: &mut dyn RngCore,
        warn: &mut dyn FnMut(String),
    ) -> Wait {
        let mut read = |source: &Option<Source>| {
            let Some(source) = source else {
                return Bound::Absent;
            };
            bound(source.read(subject, now, rng), now).unwrap_or_else(|why| {
                let (bound, result) = match source.is_cel() {
                    true => (Bound::Past, "the stage does not wait"),
                    false => (Bound::Absent, "the stage's own value is used"),
                };
                warn(format!("the delay `{source}` {why}; {result}"));
                bound
            })
        };
        let least = match read(&self.duration_from) {
            Bound::Absent => self.duration,
            Bound::Empty | Bound::Past => return Wait::default(),
            Bound::Is(duration) => duration,
        };
        let exactly = |least| Wait {
            least,
            ..Wait::default()
        };
        match (read(&self.jitter_from), self.jitter) {
            (Bound::Past, _) => Wait::default(),
            (Bound::Is(below), _) | (Bound::Absent, Some(below)) if below > least => Wait {
                below: Some(below),
                ..exactly(least)
            },
            (Bound::Is(deadline), _) => exactly(deadline),
            (Bound::Absent, Some(jitter)) if jitter < least => Wait {
                note: Some(jitter_below_duration(least, jitter)),
                ..exactly(least)
            },
            _ => exactly(least),
        }
    }
}

pub(super) fn jitter_below_duration(duration: Duration, jitter: Duration) -> String {
    let [duration, jitter] =
        [duration, jitter].map(|wait| format_duration(wait.as_nanos() as i128));
    format!(
        "the jitter ({jitter}) is the upper bound of the wait, not an addition, and is below the duration, \
         so it has no effect: the stage waits {duration}, where upstream KWOK waits {jitter}"
    )
}

fn bound(reading: Reading, now: Timestamp) -> Result<Bound, String> {
    let until = |time: Timestamp| time.as_nanosecond() - now.as_nanosecond();
    let nanoseconds = match reading {
        Reading::Absent => return Ok(Bound::Absent),
        Reading::Text(text) if text.is_empty() => return Ok(Bound::Empty),
        Reading::Text(text) => parse_duration(&text)
            .or_else(|| text.parse().ok().map(until))
            .ok_or_else(|| {
                format!(
                    "gave {text:?}, which is neither a duration such as 30s nor an RFC 3339 time"
                )
            })?,
        Reading::Number(number) => return Err(format!("gave {number}, which has no unit")),
        Reading::Nanoseconds(nanoseconds) => nanoseconds,
        Reading::Time(time) => until(time),
        Reading::Unusable(why) => return Err(why),
        Reading::Limit(error) => return Err(error.to_string()),
    };
    // Go's durations end at 292 years, and so do ours: a caller can add any wait to the time.
    Ok(match u64::try_from(nanoseconds.min(i64::MAX.into())) {
        Ok(nanoseconds) => Bound::Is(Duration::from_nanos(nanoseconds)),
        Err(_) => Bound::Past,
    })
}
