//! When a container's probes pass and fail. Every time is counted from the container's start.

use serde_json::Value;

use super::clock::{self, Nanos, SECOND};

const DEFAULT_PERIOD: Nanos = 10 * SECOND;
/// What a probe that passes at once takes.
const FIRST_ANSWER: Nanos = SECOND / 10;

#[derive(Clone, Copy)]
pub(super) struct Probe {
    /// As an event's first word.
    pub kind: &'static str,
    /// Replaces the pod's grace when this probe has the container killed.
    pub grace: Option<Nanos>,
    first: Nanos,
    period: Nanos,
    successes: i64,
    failures: i64,
}

pub(super) struct Probes {
    pub startup: Option<Probe>,
    pub readiness: Option<Probe>,
    pub liveness: Option<Probe>,
    /// Otherwise probes that pass take no time.
    strict: bool,
}

impl Probe {
    fn of(kind: &'static str, spec: &Value) -> Option<Self> {
        let count = |field: &str, default| spec[field].as_i64().unwrap_or(default).max(1);
        spec.is_object().then(|| Self {
            kind,
            grace: clock::seconds(&spec["terminationGracePeriodSeconds"]),
            first: clock::seconds(&spec["initialDelaySeconds"]).unwrap_or(0),
            period: clock::seconds(&spec["periodSeconds"])
                .map_or(DEFAULT_PERIOD, |it| it.max(SECOND)),
            successes: count("successThreshold", 1),
            failures: count("failureThreshold", 3),
        })
    }

    fn periods_after(self, time: Nanos, count: i64) -> Nanos {
        time.saturating_add(self.period.saturating_mul(count))
    }

    /// The first try that sees what changed at `time`.
    pub(super) fn next_after(self, time: Nanos) -> Nanos {
        if time < self.first || time == 0 {
            return self.first;
        }
        self.periods_after(self.first, (time - self.first) / self.period + 1)
    }

    /// When the failures that begin at `time` reach the threshold.
    pub(super) fn fails(self, time: Nanos) -> Nanos {
        self.periods_after(self.next_after(time), self.failures - 1)
    }

    /// Likewise for successes.
    pub(super) fn recovers(self, time: Nanos) -> Nanos {
        self.periods_after(self.next_after(time), self.successes - 1)
    }

    /// When a startup probe that never passes has used up its time.
    pub(super) fn gives_up(self) -> Nanos {
        self.periods_after(self.first, self.failures)
    }

    fn passes(self, not_before: Nanos) -> Nanos {
        self.periods_after(self.first.max(not_before), self.successes - 1)
            .max(not_before.saturating_add(FIRST_ANSWER))
    }
}

impl Probes {
    pub(super) fn of(container: &Value, strict: bool) -> Self {
        Self {
            startup: Probe::of("Startup", &container["startupProbe"]),
            readiness: Probe::of("Readiness", &container["readinessProbe"]),
            liveness: Probe::of("Liveness", &container["livenessProbe"]),
            strict,
        }
    }

    pub(super) fn started_after(&self) -> Nanos {
        let probe = self.startup.filter(|_| self.strict);
        probe.map_or(0, |probe| probe.passes(0))
    }

    pub(super) fn ready_after(&self) -> Nanos {
        let (probe, started) = (self.readiness.filter(|_| self.strict), self.started_after());
        probe.map_or(started, |probe| probe.passes(started))
    }
}
