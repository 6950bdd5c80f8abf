//! What a cloud tells of the machine under a Node, and how long that takes to boot.

use std::time::Duration;

use kwok_api::Quantity;
use kwok_api::kubelet_step::Wait;
use kwok_api::object::{self, annotation, label, text};
use serde_json::{Map, Value, json};

use crate::kubelet::draw;

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const BOOT_AFTER: &str = "kwok.sim/boot-after";
const REGION: &str = "topology.kubernetes.io/region";
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
/// Without it the controller manager attaches no volume to the node.
const ATTACHES: &str = "volumes.kubernetes.io/controller-managed-attach-detach";
const ZONES: [&str; 3] = ["a", "b", "c"];

/// The number at the end of a name, as in `node-000004` or `data-web-1`.
pub fn ordinal(name: &str) -> Option<u64> {
    name.rsplit('-').next()?.parse().ok()
}

/// A number that depends on `parts` alone, in every release.
pub fn lot(parts: &[&str]) -> u64 {
    draw::mix(draw::hash(parts))
}

/// The node's zone, or the one that it is to get. Numbered nodes take the zones in turn.
pub fn zone(node: &Value) -> &str {
    label(node, ZONE).unwrap_or_else(|| {
        let name = object::name(node);
        ZONES[(ordinal(name).unwrap_or_else(|| lot(&[name])) % ZONES.len() as u64) as usize]
    })
}

/// A merge patch with whatever a cloud would have set and the node lacks.
pub fn missing_facts(node: &Value) -> Option<Value> {
    let amount = |name: &str| text(&node["status"]["capacity"][name]).parse::<Quantity>();
    // A node that comes without a capacity gets one from its stages.
    let size = amount("cpu").ok().zip(amount("memory").ok());
    let size = size.map(|(cpu, memory)| format!("sim.{}c.{}g", cpu.value(), memory.value() >> 30));
    let facts = [
        (REGION, Some("sim-1")),
        (ZONE, Some(zone(node))),
        (INSTANCE_TYPE, size.as_deref()),
    ];
    let missing = facts
        .into_iter()
        .filter(|(key, _)| label(node, key).is_none());
    let labels: Map<_, _> = missing
        .filter_map(|(key, value)| Some((key.to_owned(), value?.into())))
        .collect();
    let mut patch = Value::Null;
    if !labels.is_empty() {
        patch["metadata"]["labels"] = labels.into();
    }
    if annotation(node, ATTACHES).is_none() {
        patch["metadata"]["annotations"] = json!({ATTACHES: "true"});
    }
    if text(&node["spec"]["providerID"]).is_empty() {
        patch["spec"] = json!({"providerID": format!("kwok://{}", object::name(node))});
    }
    Some(patch).filter(Value::is_object)
}

pub fn add_missing_facts(node: &mut Value) {
    if let Some(patch) = missing_facts(node) {
        json_patch::merge(node, &patch);
    }
}

/// How long the node takes to boot, if it says so. A range is drawn by its name.
pub fn boot_time(node: &Value) -> Option<Result<Duration, String>> {
    Some(match annotation(node, BOOT_AFTER)?.parse() {
        Ok(Wait::Never) => Ok(Duration::MAX),
        Ok(range) => {
            let nanos = draw::within(range, lot(&[BOOT_AFTER, object::name(node)]));
            Ok(Duration::from_nanos(nanos.unsigned_abs()))
        }
        Err(error) => Err(format!("annotation {BOOT_AFTER}: {error}")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_keeps_what_it_has_and_gets_the_rest_once() {
        let mut node = json!({
            "metadata": {"name": "node-000004", "labels": {REGION: "mine"}},
            "status": {"capacity": {"cpu": "3500m", "memory": "16Gi"}},
        });
        let patch = missing_facts(&node).unwrap();
        assert_eq!(
            patch["metadata"]["labels"],
            json!({ZONE: "b", INSTANCE_TYPE: "sim.4c.16g"})
        );
        add_missing_facts(&mut node);
        assert_eq!(node["spec"]["providerID"], "kwok://node-000004");
        assert_eq!(missing_facts(&node), None);
    }

    #[test]
    fn boot_times_spread_over_their_range() {
        let time = |index: u32| {
            let metadata =
                json!({"name": format!("n-{index}"), "annotations": {BOOT_AFTER: "60s..90s"}});
            boot_time(&json!({"metadata": metadata}))
                .unwrap()
                .unwrap()
                .as_secs()
        };
        let times: std::collections::BTreeSet<_> = (0..100).map(time).collect();
        assert!(times.len() > 20 && times.iter().all(|time| (60..=90).contains(time)));
    }
}
