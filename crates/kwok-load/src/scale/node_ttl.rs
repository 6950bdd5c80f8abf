//! The controller manager patches every node whose TTL annotation does not suit the cluster's size.
//! Setting it first saves that write; a wrong guess only brings the write back.

use serde_json::Value;

const ANNOTATION: &str = "/metadata/annotations/node.alpha.kubernetes.io~1ttl";

/// For a node that makes the cluster `nodes` large, if its template has the smallest cluster's value.
pub(super) fn anticipate(node: &mut Value, nodes: usize) {
    let seconds = match nodes {
        ..=100 => "0",
        101..=500 => "15",
        501..=1000 => "30",
        1001..=2000 => "60",
        2001.. => "300",
    };
    if let Some(ttl) = node.pointer_mut(ANNOTATION).filter(|ttl| **ttl == "0") {
        *ttl = seconds.into();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_value_of_a_small_cluster_is_replaced() {
        let with =
            |ttl: &str| json!({"metadata": {"annotations": {"node.alpha.kubernetes.io/ttl": ttl}}});
        let after = |mut node: Value, nodes| {
            anticipate(&mut node, nodes);
            node
        };
        assert_eq!(after(with("0"), 100), with("0"));
        assert_eq!(after(with("0"), 101), with("15"));
        assert_eq!(after(with("0"), 20_000), with("300"));
        assert_eq!(after(with("7"), 101), with("7"));
        assert_eq!(after(json!({}), 101), json!({}));
    }
}
