//! Scenarios: from a workload to an answer. This is what `kwokctl run` does.
//!
//! ```no_run
//! use kwok_scenario::{Options, Scenario};
//!
//! # async fn example() -> kwok::Result<()> {
//! let scenario = Scenario::load("scenario.yaml", &kwok::Environment::new()).await?;
//! let outcome = scenario.run(&Options::new("results"), std::future::pending()).await?;
//! print!("{}", outcome.table);
//! assert!(outcome.failures.is_empty());
//! # Ok(())
//! # }
//! ```

#![deny(missing_docs)]

mod expect;
mod input;
mod measure;
mod output;
mod play;
mod results;
mod scenario;
mod statistics;

#[doc(hidden)]
pub use input::schema::schema;
pub use scenario::{Options, Outcome, Scenario};
