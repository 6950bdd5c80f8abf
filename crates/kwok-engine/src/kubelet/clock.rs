//! Time inside the model, and the fractions of a second that a status cannot hold.

use jiff::Timestamp;
use serde_json::Value;

/// Nanoseconds: since the epoch for an instant, or a length. Sums saturate at [`NEVER`].
pub(super) type Nanos = i64;

pub(super) const NEVER: Nanos = Nanos::MAX;
pub(super) const SECOND: Nanos = 1_000_000_000;
/// How often a kubelet looks at its runtime, and so how far apart its steps are.
pub(super) const STEP: Nanos = SECOND;

pub(super) fn from_timestamp(time: Timestamp) -> Nanos {
    time.as_nanosecond().clamp(0, NEVER.into()) as Nanos
}

pub(super) fn to_timestamp(time: Nanos) -> Timestamp {
    Timestamp::from_nanosecond(time.into()).unwrap_or(Timestamp::MAX)
}

pub(super) fn read(time: &Value) -> Option<Nanos> {
    time.as_str()?.parse().ok().map(from_timestamp)
}

pub(super) fn write(time: Nanos) -> Value {
    to_timestamp(time - time % SECOND).to_string().into()
}

/// The start of the next second. A status cannot tell what began before this from what began at `time`.
pub(super) fn end_of_second(time: Nanos) -> Nanos {
    (time - time % SECOND).saturating_add(SECOND)
}

/// A field that counts seconds.
pub(super) fn seconds(count: &Value) -> Option<Nanos> {
    count
        .as_i64()
        .map(|count| count.max(0).saturating_mul(SECOND))
}

/// The exact instants behind a status's whole seconds, so that waits are neither cut short nor
/// stretched by rounding. Losing it costs only that precision.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory(Vec<(Moment, Nanos)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Moment {
    Admitted,
    Initialized,
    Signalled,
    /// When the grace of the pod's stop runs out.
    Killed,
    Resizing,
    /// Of the container at this position.
    Started(usize),
    Finished(usize),
    /// When the kubelet told this container alone to stop.
    Told(usize),
}

impl Memory {
    pub(super) const NONE: &'static Memory = &Memory(Vec::new());

    pub(super) fn get(&self, moment: Moment) -> Option<Nanos> {
        self.0
            .iter()
            .find(|(known, _)| *known == moment)
            .map(|(_, time)| *time)
    }

    /// Reads a status field, with the remembered fraction if it belongs to that second.
    pub(super) fn refine(&self, moment: Moment, field: &Value) -> Option<Nanos> {
        let rounded = read(field)?;
        Some(
            self.get(moment)
                .filter(|exact| exact / SECOND == rounded / SECOND)
                .unwrap_or(rounded),
        )
    }

    pub(super) fn keep(&mut self, moment: Moment, time: Option<Nanos>) {
        self.0.extend(time.map(|time| (moment, time)));
    }
}
