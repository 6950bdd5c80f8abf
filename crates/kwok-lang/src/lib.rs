//! Go templates, jq and CEL, and the limits on one run of each.
//!
//! The languages read JSON in place, do no I/O, and are handed the time and a random source.
//! What is documented here is offered through `kwok-engine`; the rest is for that crate alone.

#[doc(hidden)]
pub mod cel;
mod error;
#[doc(hidden)]
pub mod go;
#[doc(hidden)]
pub mod host_functions;
pub mod jq;
mod json_text;
#[doc(hidden)]
pub mod limits;
mod regex;
#[doc(hidden)]
pub mod schema;
mod subject;
mod template;
#[cfg(test)]
mod testing;

pub use error::Error;
#[doc(hidden)]
pub use error::{Result, did_you_mean};
pub use subject::Subject;
pub use template::{Functions, Template};
