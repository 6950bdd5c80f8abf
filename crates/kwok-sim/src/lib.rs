//! The simulator: plays nodes, pods and other objects from stages.
//!
//! `supervisor` runs one `controller` per kind. A controller asks the engine what is due and hands
//! it to a `play`, which makes the writes. `leases` and `events` work beside them.

mod addresses;
mod args;
mod clock;
mod context;
mod controller;
mod events;
mod explain;
mod leases;
mod logging;
pub mod manifests;
#[cfg(test)]
mod model_test;
mod nodes;
mod object;
mod play;
mod process;
mod readiness;
mod settings;
mod simulation;
mod startup;
mod stats;
mod supervisor;
mod timers;

pub use args::Args;
pub use explain::{Explanation, LastError, WaitingStage};
pub use logging::Verbosity;
pub use process::{run, version};
