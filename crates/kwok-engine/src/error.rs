use serde::Serialize;

const STOPPED_AT_LIMIT: &str = "stopped at the limit of";

/// A template, expression or patch that could not be compiled or run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct Error {
    message: String,
    line: Option<usize>,
    limit: bool,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            line: None,
            limit: false,
        }
    }

    pub(crate) fn limit(what: impl std::fmt::Display) -> Self {
        Self {
            limit: true,
            ..Self::new(format!("{STOPPED_AT_LIMIT} {what}"))
        }
    }

    /// Keeps the innermost line.
    pub(crate) fn at_line(mut self, line: usize) -> Self {
        self.line.get_or_insert(line);
        self
    }

    pub(crate) fn within(mut self, context: impl std::fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// The text without its line.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The line within the template, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// Whether the program was stopped for looping or growing. Such an error cannot be caught.
    pub fn is_limit(&self) -> bool {
        self.limit
    }
}

/// Returns early with a formatted [`Error`].
macro_rules! bail {
    ($($arg:tt)*) => { return Err($crate::Error::new(format!($($arg)*))) };
}
pub(crate) use bail;

/// Something that went wrong in one stage for one object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("stage {stage}: {message}")]
pub struct StageError {
    pub stage: String,
    pub message: String,
}

impl StageError {
    /// Whether a program of the stage was stopped for looping or growing.
    pub fn is_limit(&self) -> bool {
        self.message.contains(STOPPED_AT_LIMIT)
    }
}

/// `; did you mean ...?` for the candidate nearest to `name`, or nothing when none is near.
pub(crate) fn did_you_mean<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> String {
    kwok_api::nearest(name, candidates)
        .map(|candidate| format!("; did you mean `{candidate}`?"))
        .unwrap_or_default()
}
