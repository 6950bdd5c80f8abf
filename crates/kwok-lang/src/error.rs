/// A template, expression or patch that could not be compiled or run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct Error {
    message: String,
    line: Option<usize>,
    limit: bool,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    #[doc(hidden)]
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            line: None,
            limit: false,
        }
    }

    pub(crate) fn limit(what: impl std::fmt::Display) -> Self {
        Self {
            limit: true,
            ..Self::new(format!("stopped at the limit of {what}"))
        }
    }

    /// Keeps the innermost line.
    pub(crate) fn at_line(mut self, line: usize) -> Self {
        self.line.get_or_insert(line);
        self
    }

    #[doc(hidden)]
    pub fn within(mut self, context: impl std::fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// Names the program that failed, ahead of the line within it.
    #[doc(hidden)]
    pub fn in_program(self, name: impl std::fmt::Display) -> Self {
        Self {
            message: format!("{name}: {self}"),
            line: None,
            ..self
        }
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

impl From<Error> for kwok_api::Error {
    fn from(error: Error) -> Self {
        Self::of(kwok_api::ErrorKind::Input, error.to_string())
    }
}

/// Returns early with a formatted [`Error`].
#[doc(hidden)]
#[macro_export]
macro_rules! bail {
    ($($arg:tt)*) => { return Err($crate::Error::new(format!($($arg)*))) };
}
pub(crate) use bail;

/// `; did you mean ...?` for the candidate nearest to `name`, or nothing when none is near.
pub fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    kwok_api::nearest(name, candidates)
        .map(|candidate| format!("; did you mean `{candidate}`?"))
        .unwrap_or_default()
}

/// A program as it is quoted in a message.
pub(crate) fn one_line(source: &str) -> String {
    source.lines().map(str::trim).collect::<Vec<_>>().join(" ")
}
