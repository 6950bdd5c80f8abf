use serde::Serialize;

/// Something that went wrong in one stage for one object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("stage {stage}: {message}")]
pub struct StageError {
    pub stage: String,
    pub message: String,
}
