use kwok_api::{Diagnostic, ErrorKind};

/// Why the server cannot start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {reason}")]
    Listen {
        address: String,
        reason: std::io::Error,
    },
    #[error("cannot use {what}: {reason}")]
    Certificate { what: String, reason: String },
    #[error(transparent)]
    Rule(#[from] Diagnostic),
}

impl From<Error> for kwok_api::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Rule(diagnostic) => diagnostic.into(),
            Error::Listen { .. } => Self::of(ErrorKind::Io, error.to_string()),
            Error::Certificate { .. } => Self::of(ErrorKind::Input, error.to_string()),
        }
    }
}
