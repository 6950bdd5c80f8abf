use std::time::Duration;

use jiff::Timestamp;
use kwok_engine::StageSet;
use serde_json::Value;

use crate::context::Context;
use crate::play::Step;

pub(crate) trait Agent: Send {
    /// What it wants of this version of the object; `None` for nothing. Asking again changes nothing.
    fn intent(&mut self, look: &Look<'_>) -> Option<Intent>;

    /// Sees each version of each object, whoever manages it.
    fn observe(&mut self, _key: &str, _object: &Value) {}

    fn forget(&mut self, _key: &str) {}
}

pub(crate) struct Look<'a> {
    pub context: &'a Context,
    pub stages: &'a StageSet,
    pub key: &'a str,
    pub object: &'a Value,
    pub now: Timestamp,
}

pub(crate) struct Intent {
    /// To play now.
    pub steps: Vec<Step>,
    /// If they leave the object as it is, they are played again after this long.
    pub pause: Duration,
    /// When to ask again, unless the object changes first.
    pub until: Option<Timestamp>,
    /// Neither a stage nor the kubelet model gets a turn.
    pub holds: bool,
    /// For `stage explain`, as it would follow "waits for".
    pub waits_for: String,
    /// An annotation that cannot be read.
    pub warning: Option<String>,
}

impl Intent {
    pub(super) fn wait(waits_for: impl Into<String>, until: Option<Timestamp>) -> Self {
        Self {
            steps: Vec::new(),
            pause: Duration::from_secs(300),
            until,
            holds: false,
            waits_for: waits_for.into(),
            warning: None,
        }
    }

    pub(super) fn act(waits_for: impl Into<String>, steps: Vec<Step>) -> Self {
        Self {
            steps,
            ..Self::wait(waits_for, None)
        }
    }

    pub(super) fn warn(warning: &str) -> Self {
        Self {
            warning: Some(format!("{warning} (it has no effect)")),
            ..Self::wait(format!("a correction of the {warning}"), None)
        }
    }

    pub(super) fn every(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    pub(super) fn holding(self) -> Self {
        Self {
            holds: true,
            ..self
        }
    }
}

/// `wait` after `start`, or the end of time.
pub(super) fn after(start: Timestamp, wait: Duration) -> Timestamp {
    start.checked_add(wait).unwrap_or(Timestamp::MAX)
}
