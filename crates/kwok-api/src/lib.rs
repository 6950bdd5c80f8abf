//! Configuration and resource types, quantities, durations, YAML in and out.

#[doc(hidden)]
pub mod addresses;
#[doc(hidden)]
pub mod atomic;
pub mod config;
mod diagnostic;
mod document;
pub mod duration;
mod error;
#[doc(hidden)]
pub mod flags;
pub mod kubelet_step;
mod kwok_configuration;
pub mod kwokctl;
mod kwokctl_resource;
mod label_selector;
pub mod metrics;
#[doc(hidden)]
pub mod object;
pub mod pod_rules;
pub mod progress;
mod quantity;
#[doc(hidden)]
pub mod schema;
#[doc(hidden)]
pub mod shell;
pub mod stage;
pub mod yaml;

pub use diagnostic::{Diagnostic, Severity};
pub use document::decode::{UnknownField, nearest};
pub use document::{Document, Origin};
#[doc(hidden)]
pub use error::Context;
pub use error::{Error, ErrorKind};
pub use kwok_configuration::{KwokConfiguration, KwokOptions, Tracing};
pub use kwokctl_resource::KwokctlResource;
pub use label_selector::{LabelOperator, LabelRequirement, LabelSelector, SelectorError};
pub use quantity::{Quantity, QuantityError};
