use serde::Serialize;

/// Something that went wrong in one stage for one object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("stage {stage}: {message}")]
pub struct StageError {
    pub stage: String,
    pub message: String,
}

impl From<StageError> for kwok_api::Error {
    fn from(error: StageError) -> Self {
        Self::of(kwok_api::ErrorKind::Input, error.to_string())
    }
}
