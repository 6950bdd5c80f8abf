//! What a Node's annotations make of its own status.

use jiff::{SignedDuration, Timestamp};
use kwok_engine::kubelet::{declared_features, rule_node};
use serde_json::{Value, json};

use crate::recording::condition;

const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);

fn node(key: &str, value: &str) -> Value {
    let conditions =
        json!([{"type": "Ready", "status": "True"}, {"type": "Other", "status": "True"}]);
    json!({"metadata": {"annotations": {format!("kwok.sim/{key}"): value}}, "status": {"conditions": conditions}})
}

/// Writes what is ruled, after which nothing more may be.
fn play(node: &mut Value, recovers: bool) -> String {
    node["status"] = rule_node(node, NOW, recovers, true).status.unwrap();
    assert_eq!(rule_node(node, NOW, recovers, true).status, None);
    let kinds = ["Ready", "MemoryPressure", "DiskPressure", "Other"].into_iter();
    kinds
        .filter(|kind| condition(&node["status"], kind)["status"] == "True")
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_failure_shows_until_its_annotation_goes() {
    for (key, value, expected) in [
        ("kubelet", "not-ready", "Other"),
        ("pressure", "memory", "Ready MemoryPressure Other"),
        (
            "pressure",
            "disk, memory",
            "Ready MemoryPressure DiskPressure Other",
        ),
    ] {
        let mut node = node(key, value);
        assert_eq!(play(&mut node, false), expected);
        node["metadata"] = json!({});
        assert_eq!(
            rule_node(&node, NOW, false, true).status,
            None,
            "another writer's failure stays"
        );
        node["metadata"] = json!({"managedFields": [{"manager": "kwok-kubelet"}]});
        assert_eq!(play(&mut node, false), "Ready Other");
    }
}

#[test]
fn without_a_lease_a_failing_node_keeps_beating() {
    let mut node = node("pressure", "disk");
    play(&mut node, false);
    let next = NOW + SignedDuration::from_secs(20);
    assert_eq!(rule_node(&node, NOW, false, false).wake, Some(next));
    assert!(
        rule_node(&node, next, false, false).status.is_some()
            && rule_node(&node, next, false, true).status.is_none()
    );
}

#[test]
fn each_reboot_has_its_own_id() {
    let id = |time| {
        rule_node(&node("booted", time), NOW, false, true)
            .status
            .map(|it| it["nodeInfo"]["bootID"].clone())
    };
    assert_ne!(
        id("2030-01-01T00:00:00Z").unwrap(),
        id("2030-01-01T00:00:01Z").unwrap()
    );
    assert_eq!(id("2031-01-01T00:00:00Z"), None);
}

#[test]
fn a_bad_value_is_named_and_changes_nothing() {
    for (key, value) in [
        ("kubelet", "down"),
        ("pressure", "memory,cpu"),
        ("booted", "now"),
        ("strict", "yes"),
        ("hold", "1"),
    ] {
        let ruling = rule_node(&node(key, value), NOW, false, true);
        assert!(ruling.status.is_none() && ruling.waiting_for.is_none());
        assert!(
            ruling.warnings[0].starts_with(&format!("annotation kwok.sim/{key}: \"")),
            "{ruling:?}"
        );
    }
}

#[test]
fn a_misspelt_or_misplaced_key_is_named() {
    for (key, expected) in [
        (
            "kublet",
            Some("there is no such key; did you mean kwok.sim/kubelet?"),
        ),
        (
            "run-for",
            Some("it has no effect on a Node; put it on a Pod"),
        ),
        ("fail", None),
        ("fail-for", None),
        ("boot-after", None),
    ] {
        let expected = expected.map(|problem| format!("annotation kwok.sim/{key}: {problem}"));
        assert_eq!(
            rule_node(&node(key, "1s"), NOW, false, true).warnings,
            expected.as_slice()
        );
    }
}

#[test]
fn features_are_declared_from_1_36_and_in_order() {
    assert!(declared_features(35).is_empty());
    assert!(
        declared_features(36).is_sorted()
            && declared_features(37).contains(&"RestartAllContainersOnContainerExits")
    );
}
