//! Moves objects in and out of a cluster in bulk: scale and YAML snapshots.

mod direct;
mod error;
mod released;
mod report;
pub mod scale;
pub mod snapshot;

#[allow(deprecated)]
pub use direct::{Direct, EtcdAccess, EtcdCredentials, LeaseTerms};
pub use error::Error;
pub use released::Progress;
pub use report::Tally;

/// Requests in flight: enough to keep an apiserver busy, and few enough that leases and other
/// clients still get their turn.
const CONCURRENCY: usize = 16;
const FIELD_MANAGER: &str = "kwokctl";

/// The elements of a list; none for any other value.
fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string; empty for any other value.
fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Takes `key` out of the mapping at the JSON pointer `parent`.
fn remove(object: &mut serde_json::Value, parent: &str, key: &str) -> Option<serde_json::Value> {
    object.pointer_mut(parent)?.as_object_mut()?.remove(key)
}
