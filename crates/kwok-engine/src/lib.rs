//! The stage engine and the kubelet model.
//!
//! The engine takes an object, the time and a random source, and returns a decision or effects.
//! It does no I/O and has no clock or randomness of its own, so the offline commands and the live
//! simulator call the same functions.
//!
//! [`in_force`] turns documents into [`Stage`]s, a [`StageSet`] matches an object against those of
//! one kind, [`Matches::choose`] picks a stage and its wait, and [`Stage::render`] gives the
//! [`Effect`]s to carry out.

pub mod builtin;
mod dry_run;
mod effect;
mod error;
mod explain;
#[doc(hidden)]
pub mod failure;
mod host;
mod in_force;
pub mod kubelet;
mod lint;
#[doc(hidden)]
pub mod machine;
mod matching;
pub mod metrics;
pub mod patch;
mod released;
mod resource;
mod schedule;
mod stage;
#[doc(hidden)]
pub mod store;
pub mod timeline;

pub use dry_run::dry_run;
pub use effect::{Apply, Effect, Event, Finalizers, Patch, PatchType};
pub use error::StageError;
pub use explain::{RequirementReport, StageReport};
pub use host::Host;
pub use in_force::{InForce, Selection, in_force};
pub use kwok_lang::{Error, Functions, Subject, Template, jq};
#[allow(deprecated)]
pub use lint::lint;
#[doc(hidden)]
pub use lint::lint_with;
pub use matching::{Choice, KubeletStage, Matches, StageSet};
pub use resource::ResourceRef;
pub use schedule::{Decision, Model, Schedule, Turn};
pub use stage::Stage;
