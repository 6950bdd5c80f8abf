//! Errors and warnings that point at a place in the user's input.

use std::fmt;

/// Longer source lines, such as one-line JSON, are shown as a window around the column.
const SNIPPET_WIDTH: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Warning,
    Error,
}

/// A message about an input. `Display` gives the place, the message, the source line and the
/// hint; the caller adds the word "error" or "warning".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    severity: Severity,
    label: String,
    message: String,
    path: String,
    hint: Option<String>,
    snippet: Option<Snippet>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Snippet {
    line: usize,
    column: usize,
    shown: String,
    caret: usize,
}

impl Diagnostic {
    /// An error about the input called `label` as a whole.
    pub fn error(label: impl Into<String>, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            severity: Severity::Error,
            label: label.into(),
            message: message.into(),
            path: String::new(),
            hint: None,
            snippet: None,
        }))
    }

    /// A warning about the input called `label` as a whole.
    pub fn warning(label: impl Into<String>, message: impl Into<String>) -> Self {
        Self::error(label, message).with_severity(Severity::Warning)
    }

    /// Adds the way out.
    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    #[must_use]
    pub fn with_severity(mut self, severity: Severity) -> Self {
        self.0.severity = severity;
        self
    }

    pub(crate) fn take_hint(&mut self) -> Option<String> {
        self.0.hint.take()
    }

    pub(crate) fn in_field(mut self, path: &str) -> Self {
        self.0.path = path.to_owned();
        self
    }

    /// Points at `column` (from 0) of `text`, which is line `line` (from 1) of the input.
    pub(crate) fn at(mut self, line: usize, column: usize, text: &str) -> Self {
        let skipped = column.saturating_sub(SNIPPET_WIDTH * 2 / 3);
        let shown = text
            .chars()
            .skip(skipped)
            .take(SNIPPET_WIDTH)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        self.0.snippet = Some(Snippet {
            line,
            column,
            shown,
            caret: column - skipped,
        });
        self
    }

    pub fn severity(&self) -> Severity {
        self.0.severity
    }

    pub fn is_error(&self) -> bool {
        self.0.severity == Severity::Error
    }

    /// The file name, or whatever else names the input.
    pub fn label(&self) -> &str {
        &self.0.label
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The field that the message is about; empty for a whole document.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    pub fn hint_text(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    pub fn line(&self) -> Option<usize> {
        self.0.snippet.as_ref().map(|snippet| snippet.line)
    }

    /// The place and the message on one line, for logs and events.
    pub fn summary(&self) -> String {
        let Details {
            label,
            message,
            path,
            ..
        } = &*self.0;
        match &self.0.snippet {
            Some(at) => format!("{label}:{}:{}: {message}", at.line, at.column + 1),
            None if path.is_empty() => format!("{label}: {message}"),
            None => format!("{label}: {path}: {message}"),
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        if let Some(snippet) = &self.0.snippet {
            let number = snippet.line.to_string();
            write!(f, "\n  {number} | {}", snippet.shown.trim_end())?;
            let (gutter, caret) = (" ".repeat(number.len()), " ".repeat(snippet.caret));
            write!(f, "\n  {gutter} | {caret}^")?;
        }
        match &self.0.hint {
            Some(hint) => write!(f, "\nhint: {hint}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Diagnostic {}
