use std::path::PathBuf;

use kwok_api::ErrorKind;

use super::SOURCE_VARIABLE;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{SOURCE_VARIABLE} is `{0}`; it must be `local`, `release` or `conda`")]
    UnknownSource(String),
    #[error("`{text}` is not a version of {program}; write it like `v1.34.3` or `1.34`")]
    Version { program: &'static str, text: String },
    #[error("cannot use `{location}`: {reason}")]
    Location { location: String, reason: String },
    #[error("cannot download {url}: {reason}")]
    Download { url: String, reason: String },
    #[error(
        "{url} has SHA-256 {actual}, but {expected} is published for it; the download was discarded"
    )]
    Checksum {
        url: String,
        expected: String,
        actual: String,
    },
    #[error("cannot take {member} out of {archive}: {reason}")]
    Archive {
        archive: String,
        member: String,
        reason: String,
    },
    #[error("{0}")]
    Conda(String),
    #[error("cannot run {}: {reason}", path.display())]
    NotRunnable { path: PathBuf, reason: String },
    #[error("cannot get {wanted}. Tried:\n  - {}", tried.join("\n  - "))]
    Unavailable {
        wanted: String,
        tried: Vec<String>,
        hint: String,
    },
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<Error> for kwok_api::Error {
    fn from(error: Error) -> Self {
        let of = |kind| Self::of(kind, error.to_string());
        match &error {
            Error::UnknownSource(_) | Error::Version { .. } | Error::Location { .. } => {
                of(ErrorKind::Input)
            }
            Error::Download { .. } | Error::Conda(_) => of(ErrorKind::Unreachable),
            Error::Checksum { .. } => of(ErrorKind::Other)
                .hint("try again; if it repeats, a proxy or mirror is changing the file"),
            Error::Archive { .. } | Error::NotRunnable { .. } => of(ErrorKind::Io),
            Error::Unavailable { hint, .. } => of(ErrorKind::NotFound).hint(hint),
            Error::Io(cause) => std::io::Error::new(cause.kind(), cause.to_string()).into(),
        }
    }
}

impl Error {
    pub(super) fn location(location: &str, reason: impl ToString) -> Self {
        Self::Location {
            location: location.to_owned(),
            reason: reason.to_string(),
        }
    }
}
