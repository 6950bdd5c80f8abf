//! Failures by name, as they are written on nodes and pods.
//!
//! Whoever wants one writes an [`Order`]. The simulator carries it out, and keeps a [`Record`] of
//! what it changed beside it, so that any later simulator can end it.

mod eviction;
mod kind;
mod order;
mod record;

pub use self::eviction::next_victim;
pub use self::kind::FailureKind;
pub use self::order::{FAIL, FAIL_FOR, FAIL_ID, FAIL_NOTICE, ORDER_KEYS, Order};
pub use self::record::{FAILING, Record, keep_as_saved};

/// The extended resources, such as GPUs, in one of a Node's lists: `capacity` or `allocatable`.
pub fn devices<'a>(
    node: &'a serde_json::Value,
    list: &str,
) -> impl Iterator<Item = (&'a String, &'a serde_json::Value)> + use<'a> {
    let amounts = node["status"][list].as_object().into_iter().flatten();
    amounts.filter(|(name, amount)| crate::kubelet::is_extended(name) && **amount != "0")
}
