use std::time::Duration;

use kwok_api::duration;
use kwok_api::object::annotation;
use serde_json::{Value, json};

use super::kind::FailureKind;

pub const FAIL: &str = "kwok.sim/fail";
pub const FAIL_FOR: &str = "kwok.sim/fail-for";
pub const FAIL_NOTICE: &str = "kwok.sim/fail-notice";
pub const FAIL_ID: &str = "kwok.sim/fail-id";
pub const ORDER_KEYS: [&str; 4] = [FAIL, FAIL_FOR, FAIL_NOTICE, FAIL_ID];

/// The failure that an object's annotations ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    pub kind: FailureKind,
    /// Tells it from an earlier one of the same kind. May be empty.
    pub id: String,
    /// From when the simulator begins it, so that only the cluster's clock counts.
    pub lasts: Option<Duration>,
    pub notice: Option<Duration>,
}

impl Order {
    /// `is_node`: the object is a Node, and not a Pod.
    pub fn read(object: &Value, is_node: bool) -> Result<Option<Self>, String> {
        let Some(kind) = annotation(object, FAIL) else {
            return Ok(None);
        };
        let wrong = |key, error: &dyn std::fmt::Display| format!("annotation {key}: {error}");
        let time = |key| {
            let time = annotation(object, key).map(|text| duration::parse(text.trim()));
            time.transpose().map_err(|error| wrong(key, &error))
        };
        let order = Self {
            kind: kind.parse().map_err(|error| wrong(FAIL, &error))?,
            id: annotation(object, FAIL_ID).unwrap_or_default().to_owned(),
            lasts: time(FAIL_FOR)?,
            notice: time(FAIL_NOTICE)?,
        };
        order.check(is_node).map_err(|error| wrong(FAIL, &error))?;
        Ok(Some(order))
    }

    pub fn check(&self, is_node: bool) -> Result<(), String> {
        let (kind, is_reclaim) = (self.kind, self.kind == FailureKind::Reclaim);
        Err(if !kind.fits(is_node) {
            let noun = if is_node { "node" } else { "pod" };
            let kinds = FailureKind::listed(is_node);
            format!("a {noun} cannot fail as {kind}; its failures are {kinds}")
        } else if is_reclaim && self.lasts.is_some() {
            "a reclaimed node does not come back, so reclaim takes a notice and no duration".into()
        } else if !is_reclaim && self.notice.is_some() {
            format!("only reclaim has a notice, and {kind} has none")
        } else if self.lasts == Some(Duration::ZERO) {
            "a failure cannot last 0s; leave the duration out for one that lasts until it is healed"
                .into()
        } else {
            return Ok(());
        })
    }

    /// As a merge patch, which replaces any earlier order.
    pub fn annotations(&self) -> Value {
        json!({
            FAIL: self.kind.to_string(),
            FAIL_ID: Some(&self.id).filter(|id| !id.is_empty()),
            FAIL_FOR: self.lasts.map(duration::format),
            FAIL_NOTICE: self.notice.map(duration::format),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(annotations: Value, is_node: bool) -> Result<Option<Order>, String> {
        Order::read(&json!({"metadata": {"annotations": annotations}}), is_node)
    }

    #[test]
    fn an_order_reads_back_and_a_bad_one_names_its_annotation() {
        let order = Order {
            kind: FailureKind::Shutdown,
            id: "1".into(),
            lasts: Some(Duration::from_millis(1500)),
            notice: None,
        };
        assert_eq!(read(order.annotations(), true), Ok(Some(order)));
        assert_eq!(read(json!({FAIL_FOR: "1m"}), true), Ok(None));
        for (annotations, is_node, words) in [
            (json!({FAIL: "sillent"}), true, "did you mean `silent`?"),
            (json!({FAIL: "oom"}), true, "a node cannot fail as oom"),
            (json!({FAIL: "reboot"}), false, "crash, oom, unready"),
            (json!({FAIL: "oom", FAIL_FOR: "5"}), false, "fail-for: `5`"),
            (json!({FAIL: "oom", FAIL_FOR: "0s"}), false, "last 0s"),
            (json!({FAIL: "reclaim", FAIL_FOR: "1m"}), true, "come back"),
            (
                json!({FAIL: "silent", FAIL_NOTICE: "1m"}),
                true,
                "only reclaim",
            ),
        ] {
            let error = read(annotations, is_node).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
