//! The error that all others convert into: a kind for programs, a message and a hint for people.

use std::fmt;

use crate::Diagnostic;

/// What sort of thing went wrong. Match on this, and never on a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, flag or option is wrong.
    Input,
    /// The cluster, component, program or object does not exist.
    NotFound,
    /// Something of that name exists already.
    AlreadyExists,
    /// This runtime, version or platform cannot do it.
    Unsupported,
    /// A server or container engine gave no answer.
    Unreachable,
    /// A server or container engine answered, and refused.
    Refused,
    /// A component that should be running has stopped.
    ComponentStopped,
    /// A wait reached its limit.
    TimedOut,
    /// The work was done for some objects, and failed for others.
    Incomplete,
    /// A disk, or etcd, is full.
    StorageFull,
    /// A file or process could not be used.
    Io,
    /// Whoever was reading the output has stopped reading.
    BrokenPipe,
    /// None of the above. A later release may give such an error a kind of its own.
    Other,
}

/// What went wrong and, where there is one, the way out. `Display` gives the message without the hint.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
}

impl Error {
    /// An error of the kind [`ErrorKind::Other`].
    pub fn new(message: impl Into<String>) -> Self {
        Self::of(ErrorKind::Other, message)
    }

    /// An error of the given kind.
    pub fn of(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            hint: None,
        }
    }

    /// Adds the way out.
    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The hint: what the user can do about it.
    pub fn way_out(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Says what was being done, keeping the kind and the hint.
    #[doc(hidden)]
    #[must_use]
    pub fn during(mut self, what: impl fmt::Display) -> Self {
        self.message = format!("{what}: {}", self.message);
        self
    }

    /// The text of a foreign error and of its causes, since the outermost alone often says little.
    #[doc(hidden)]
    pub fn from_cause(error: &dyn std::error::Error) -> Self {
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
            std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded => converted
                .with_kind(ErrorKind::StorageFull)
                .hint("free some space on that disk, then run the command again"),
            std::io::ErrorKind::BrokenPipe => converted.with_kind(ErrorKind::BrokenPipe),
            _ => converted.with_kind(ErrorKind::Io),
        }
    }
}

impl From<Diagnostic> for Error {
    fn from(mut diagnostic: Diagnostic) -> Self {
        let hint = diagnostic.take_hint();
        Self {
            kind: ErrorKind::Input,
            message: diagnostic.to_string(),
            hint,
        }
    }
}

/// Adds what was being done to any error.
#[doc(hidden)]
pub trait Context<T> {
    fn context(self, what: impl fmt::Display) -> Result<T, Error>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context(self, what: impl fmt::Display) -> Result<T, Error> {
        self.map_err(|error| convert(Box::new(error)).during(what))
    }
}

fn convert(error: Box<dyn std::error::Error>) -> Error {
    error
        .downcast::<Error>()
        .map(|ours| *ours)
        .or_else(|other| other.downcast::<Diagnostic>().map(|it| Error::from(*it)))
        .or_else(|other| {
            other
                .downcast::<std::io::Error>()
                .map(|it| Error::from(*it))
        })
        .unwrap_or_else(|other| Error::from_cause(&*other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_kind_and_keeps_the_hint_out_of_the_message() {
        let diagnostic = Diagnostic::error("a.yaml", "no kind").hint("add one");
        let error = Err::<(), _>(diagnostic).context("loading").unwrap_err();
        let error = Err::<(), _>(error).context("creating").unwrap_err();
        assert_eq!(error.to_string(), "creating: loading: a.yaml: no kind");
        assert_eq!(
            (error.kind(), error.way_out()),
            (ErrorKind::Input, Some("add one"))
        );

        let full = std::io::Error::from(std::io::ErrorKind::StorageFull);
        let error = Err::<(), _>(full).context("saving").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        assert!(error.way_out().is_some());
    }
}
