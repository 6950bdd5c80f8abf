//! The crate's one error type.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong in words for the user and, where there is one, the way out.
#[derive(Debug)]
pub struct Error {
    message: String,
    hint: Option<String>,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: None,
        }
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn way_out(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// Says what was being done, keeping the hint.
    #[must_use]
    pub(crate) fn during(mut self, what: impl fmt::Display) -> Self {
        self.message = format!("{what}: {}", self.message);
        self
    }

    /// The text of a foreign error and of its causes.
    pub(crate) fn from_cause(error: &dyn std::error::Error) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::new(message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let converted = Self::from_cause(&error);
        match error.kind() {
            std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded => {
                converted.hint("free some space on that disk, then run the command again")
            }
            _ => converted,
        }
    }
}

/// Adds what was being done to any error.
pub(crate) trait Context<T> {
    fn context(self, what: impl fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(|error| {
            let error: Box<dyn std::error::Error> = Box::new(error);
            match error.downcast::<Error>() {
                Ok(ours) => *ours,
                Err(other) => match other.downcast::<std::io::Error>() {
                    Ok(io) => Error::from(*io),
                    Err(other) => Error::from_cause(&*other),
                },
            }
            .during(what)
        })
    }
}

impl From<kwok_api::Diagnostic> for Error {
    fn from(diagnostic: kwok_api::Diagnostic) -> Self {
        Self::new(diagnostic.to_string())
    }
}

impl From<crate::artifacts::Error> for Error {
    fn from(error: crate::artifacts::Error) -> Self {
        let error = kwok_api::Error::from(error);
        Self {
            message: error.to_string(),
            hint: error.way_out().map(str::to_owned),
        }
    }
}

impl From<crate::kubeconfig::Error> for Error {
    fn from(error: crate::kubeconfig::Error) -> Self {
        Self::from_cause(&error)
    }
}
