//! What a running simulator says about one object, at `/explain`.

use jiff::Timestamp;
use kwok_engine::StageReport;
use serde::{Deserialize, Serialize};

/// Why an object is, or is not, moving.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Explanation {
    pub managed: bool,
    pub unmanaged_because: Option<String>,
    /// A write is queued or under way.
    pub busy: bool,
    pub waiting: Option<WaitingStage>,
    pub kubelet_waits_for: Option<String>,
    /// What a failure, a boot or the cloud waits for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits_for: Vec<String>,
    /// When the simulator looks at the object again, unless it changes first.
    pub next_look: Option<Timestamp>,
    pub last_error: Option<LastError>,
    /// Every stage in force for its kind.
    pub stages: Vec<StageReport>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct WaitingStage {
    pub stage: String,
    pub until: Timestamp,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct LastError {
    pub at: Timestamp,
    pub message: String,
}

impl Explanation {
    pub(crate) fn unmanaged(reason: impl Into<String>) -> Self {
        Self {
            unmanaged_because: Some(reason.into()),
            ..Self::default()
        }
    }
}
