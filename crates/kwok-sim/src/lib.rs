//! The simulator: plays nodes, pods and other objects from stages.
//!
//! `supervisor` runs one `controller` per kind. A controller asks the engine what is due and hands
//! it to a `play`, which makes the writes. What is special about Pods and Nodes is in `kinds`.
//! `leases`, `sharing` and `events` work beside them, and [`offline`] runs one controller with no cluster.

mod addresses;
mod agents;
mod args;
mod clock;
mod configuration;
mod context;
mod controller;
mod credentials;
mod duties;
mod events;
mod explain;
mod kinds;
mod leases;
mod logging;
pub mod manifests;
#[cfg(test)]
mod model_test;
mod nodes;
mod observer;
pub mod offline;
mod play;
mod process;
mod reader;
mod readiness;
mod server_args;
mod services;
mod settings;
mod sharing;
mod simulation;
mod simulator;
mod stats;
mod stopped_nodes;
mod supervisor;
mod timers;
mod tracing_args;
mod wakeups;

pub use args::Args;
#[doc(hidden)]
pub use configuration::Configuration;
pub use explain::{Explanation, LastError, WaitingStage};
pub use logging::Verbosity;
pub use process::{run, version};
#[doc(hidden)]
pub use simulator::simulate;
