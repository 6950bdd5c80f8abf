//! The order in which a kubelet evicts pods under pressure.

use std::cmp::Reverse;

use kwok_api::Quantity;
use kwok_api::object::{self, annotation, items, text};
use serde_json::Value;

use crate::kubelet::is_critical;

/// What a container that requests nothing uses, as in the default resource metrics.
const IDLE_BYTES: i64 = 1 << 20;
const MEMORY_USAGE: &str = "kwok.x-k8s.io/usage-memory";

/// The pod to evict for lack of `resource`: of those that use more than they request, the least
/// important, and then the one furthest over. Critical and static pods are spared.
pub fn next_victim<'a>(
    pods: impl IntoIterator<Item = &'a Value>,
    resource: &str,
) -> Option<&'a Value> {
    let priority = |pod: &Value| pod["spec"]["priority"].as_i64().unwrap_or(0);
    let evictable = pods.into_iter().filter(|pod| !is_critical(pod));
    evictable.min_by_key(|pod| {
        let excess = excess(pod, resource);
        let class = ["BestEffort", "Burstable", "Guaranteed"]
            .iter()
            .position(|class| pod["status"]["qosClass"] == *class);
        (
            excess <= 0,
            priority(pod),
            Reverse(excess),
            class,
            object::key(pod),
        )
    })
}

/// Usage less requests. A container uses what it requests, unless the pod's annotation says more.
fn excess(pod: &Value, resource: &str) -> i64 {
    let bytes = |text: &str| text.parse().ok().map(Quantity::value);
    let stated = annotation(pod, MEMORY_USAGE).filter(|_| resource == "memory");
    let of_container = |container: &Value| {
        let request = bytes(text(&container["resources"]["requests"][resource]));
        let usage = stated.and_then(bytes).or(request).unwrap_or(IDLE_BYTES);
        usage.saturating_sub(request.unwrap_or(0))
    };
    let containers = items(&pod["spec"]["containers"]).iter();
    containers.map(of_container).fold(0, i64::saturating_add)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn pods_over_their_requests_go_first_and_critical_ones_never() {
        let pod = |name: &str,
                   priority: i64,
                   class: &str,
                   request: Option<&str>,
                   usage: Option<&str>| {
            json!({
                "metadata": {"name": name, "annotations": {MEMORY_USAGE: usage}},
                "spec": {"priority": priority, "containers": [{"resources": {"requests": {"memory": request}}}]},
                "status": {"qosClass": class},
            })
        };
        let mut pods = vec![
            pod("a-guaranteed", 0, "Guaranteed", Some("1Gi"), None),
            pod("burstable", 0, "Burstable", Some("1Gi"), None),
            pod("critical", 2_000_000_000, "BestEffort", None, None),
            pod("humble", -5, "Guaranteed", Some("1Gi"), None),
            pod("important", 10, "BestEffort", None, None),
            pod("idle", 0, "BestEffort", None, None),
            pod("leaking", 0, "Burstable", Some("1Gi"), Some("2Gi")),
        ];
        let mut order = Vec::new();
        while let Some(victim) = next_victim(&pods, "memory").cloned() {
            pods.retain(|pod| *pod != victim);
            order.push(object::name(&victim).to_owned());
        }
        assert_eq!(
            order,
            [
                "leaking",
                "idle",
                "important",
                "humble",
                "burstable",
                "a-guaranteed"
            ]
        );
    }
}
