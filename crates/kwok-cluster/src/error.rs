//! The error of this crate is the one that all share.

pub use kwok_api::Error;
pub(crate) use kwok_api::{Context, ErrorKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A file, flag or option is wrong.
pub(crate) fn bad_input(message: impl Into<String>) -> Error {
    Error::of(ErrorKind::Input, message)
}

/// A name that is not among the `known` ones, with the likeliest of them as the hint.
pub(crate) fn unknown(what: &str, name: &str, known: &[&str]) -> Error {
    let error = bad_input(format!("unknown {what}: {name:?}"));
    match kwok_api::nearest(name, known.iter().copied()) {
        Some(nearest) => error.hint(format!("did you mean {nearest}?")),
        None => error.hint(format!("use one of: {}", known.join(", "))),
    }
}
