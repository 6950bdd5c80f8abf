use std::time::Duration;

use kwok_api::ErrorKind;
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

    /// Priority and fairness refuses in plain text, and gives the time in a header alone.
    pub(crate) fn with_retry_header(mut self, headers: &http::HeaderMap) -> Self {
        if let Self::Status { retry_after, .. } = &mut self {
            let header = headers.get(http::header::RETRY_AFTER);
            let seconds = header.and_then(|value| value.to_str().ok()?.trim().parse().ok());
            *retry_after = retry_after.or(seconds.map(Duration::from_secs));
        }
        self
    }

    pub(crate) fn unusable(what: impl std::fmt::Display, cause: &dyn std::error::Error) -> Self {
        Self::Unusable(kwok_api::Error::from_cause(cause).during(what).to_string())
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

    /// The server answered, and would answer the same again.
    #[doc(hidden)]
    pub fn is_refusal(&self) -> bool {
        self.code().is_some() && !self.is_transient()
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

pub(crate) const MAKE_ROOM: &str = "etcd is full; `kwokctl start cluster` makes room";

impl From<Error> for kwok_api::Error {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        // The apiserver passes etcd's words on, with no reason or code of their own.
        if message.contains("database space exceeded") {
            return Self::of(ErrorKind::StorageFull, message).hint(MAKE_ROOM);
        }
        let kind = match error {
            _ if error.is_not_found() => ErrorKind::NotFound,
            _ if error.is_already_exists() => ErrorKind::AlreadyExists,
            Error::Status { .. } => ErrorKind::Refused,
            Error::Transport(_) => ErrorKind::Unreachable,
            Error::Reply(_) => ErrorKind::Other,
            Error::Unusable(_) => ErrorKind::Input,
        };
        Self::of(kind, message)
    }
}
