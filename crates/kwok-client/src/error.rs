use std::time::Duration;

use serde_json::Value;

/// Why a request, or setting up a client, failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server answered and refused.
    #[error("{message}")]
    Status {
        code: u16,
        /// Such as `AlreadyExists` or `Conflict`; empty if the reply was not a Status object.
        reason: String,
        message: String,
        retry_after: Option<Duration>,
    },
    /// No whole answer came. The request may or may not have been applied.
    #[error("{0}")]
    Transport(String),
    /// The answer was not what the API promises.
    #[error("unreadable reply from the apiserver: {0}")]
    Reply(String),
    /// The credentials, the address or the request cannot be used.
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    /// Reads a refusal from an HTTP status code and its body.
    pub fn from_reply(code: u16, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = match status["message"].as_str() {
            Some(message) => message.to_owned(),
            None => {
                let text = String::from_utf8_lossy(&body[..body.len().min(2000)]);
                format!("HTTP {code}: {}", text.trim())
            }
        };
        Self::Status {
            code,
            reason: status["reason"].as_str().unwrap_or_default().to_owned(),
            message,
            retry_after: status["details"]["retryAfterSeconds"]
                .as_u64()
                .map(Duration::from_secs),
        }
    }

    /// The HTTP status code, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_already_exists(&self) -> bool {
        matches!(self, Self::Status { code: 409, reason, .. } if reason == "AlreadyExists")
    }

    /// A precondition on the version or UID did not hold.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409) && !self.is_already_exists()
    }

    /// Sending the same request again may work.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Status { code, .. } => matches!(code, 408 | 429 | 500..),
            Self::Transport(_) | Self::Reply(_) => true,
            Self::Unusable(_) => false,
        }
    }

    /// How long the server asked us to stay away.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Status { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Reply(error.to_string())
    }
}

/// An error with its causes, since hyper's outermost message alone says almost nothing.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    let mut source = error.source();
    while let Some(cause) = source {
        let cause_text = cause.to_string();
        if !text.contains(&cause_text) {
            text = format!("{text}: {cause_text}");
        }
        source = cause.source();
    }
    text
}
