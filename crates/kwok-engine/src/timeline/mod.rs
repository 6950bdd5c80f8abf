//! What happens to one object in virtual time. `kwok_sim::offline::play` fills it in.

mod recording;
mod released;
mod summary;

use std::time::Duration;

use jiff::Timestamp;
use kwok_api::kubelet_step::Wait;
use serde::{Serialize, Serializer};
use serde_json::Value;

#[doc(hidden)]
pub use self::recording::{Next, Recording, rivals, status_write};
#[allow(deprecated)]
pub use self::released::play;
use crate::StageReport;

/// What is done to the object, and for how long it is watched.
#[derive(Debug, Clone)]
pub struct Scenario {
    pub start: Timestamp,
    pub seed: u64,
    /// When a user deletes the object, with its usual grace period.
    pub delete_after: Option<Duration>,
    pub until: Duration,
    pub job_run_for: Wait,
}

#[derive(Debug, Clone, Serialize)]
pub struct Timeline {
    pub entries: Vec<Entry>,
    pub ending: Ending,
    /// The last version of the object.
    pub object: Value,
    /// How each stage stands against that version, unless the object is gone.
    pub stages: Vec<StageReport>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(rename = "seconds", serialize_with = "as_seconds")]
    pub at: Duration,
    /// A stage's name, `kubelet` for the model, or `user`.
    pub actor: String,
    /// What was done, in words.
    pub actions: Vec<String>,
    /// Other stages that could have been drawn in its place.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rivals: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The status afterwards.
    pub status: Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    /// Nothing more happens until someone else changes the object.
    AtRest,
    Gone,
    /// The scenario's time ran out while something was waiting.
    OutOfTime,
    OutOfTurns,
}

fn as_seconds<S: Serializer>(at: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(at.as_secs_f64())
}
