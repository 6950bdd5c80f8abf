//! Moves objects in and out of a cluster in bulk: scale, YAML snapshots and recordings.

mod direct;
mod error;
mod free_addresses;
#[doc(hidden)]
pub mod keys;
#[doc(hidden)]
pub mod recording;
mod released;
mod report;
pub mod scale;
pub mod snapshot;
mod store;

#[allow(deprecated)]
pub use direct::{Direct, EtcdAccess, EtcdCredentials, LeaseTerms};
pub use error::Error;
#[allow(deprecated)]
pub use released::Progress;
pub use report::Tally;

/// Requests in flight: enough to keep an apiserver busy, and few enough that leases and other
/// clients still get their turn.
const CONCURRENCY: usize = 16;
const FIELD_MANAGER: &str = "kwokctl";

/// The time on a cluster's clock.
fn now_ahead_by(offset: std::time::Duration) -> jiff::Timestamp {
    let now = jiff::Timestamp::now().saturating_add(offset);
    now.unwrap_or(jiff::Timestamp::MAX)
}
