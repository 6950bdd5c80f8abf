use serde_json::json;

use super::{Program, Value};
use crate::error::Result;
use crate::schema::{POD, Schema};
use crate::testing::fixed_rng;

fn holds(source: &str, schema: Option<&'static Schema>) -> Result<bool> {
    let pod = json!({
        "metadata": {"name": "web", "creationTimestamp": "2024-03-01T10:00:00Z", "labels": {"app": "web"}},
        "spec": {"priority": 5, "containers": [{"name": "app", "resources": {"requests": {"cpu": "250m"}}}]},
        "status": {"containerStatuses": [{"state": {"running": {}}, "lastState": {}}]},
    });
    let program = Program::for_stage(source, schema)?;
    let result = program.evaluate_on(
        &pod,
        "2024-03-01T10:01:30Z".parse().unwrap(),
        &mut fixed_rng(),
    )?;
    Ok(matches!(result, Value::Bool(true)))
}

fn assert_all_hold(cases: &str, schema: Option<&'static Schema>) {
    for source in cases.lines().filter(|line| !line.trim().is_empty()) {
        assert_eq!(holds(source, schema), Ok(true), "{source}");
    }
}

#[test]
fn a_pod_reads_as_gos_struct() {
    let cases = r#"
        self.status.phase == "" && !self.spec.hostNetwork && self.metadata.generation == 0 && size(self.spec.volumes) == 0
        has(self.metadata.labels) && !has(self.metadata.deletionTimestamp) && !has(self.spec.affinity.nodeAffinity)
        self.status.containerStatuses.all(c, has(c.state.running) && !has(c.state.waiting) && !has(c.lastState))
        !("k" in self.metadata.annotations) && self.metadata.labels["app"] == self.metadata.labels.app
        self.spec.containers[0].resources.requests["cpu"] * 2 == Quantity("0.5")
        self.spec.containers[0].resources.limits["cpu"] == "0".Quantity()
        Now() - self.metadata.creationTimestamp == duration("1m30s") && self.SinceSecond() == 90.0
        self.metadata.creationTimestamp.UnixSecond() == 1709287200.0 && self.metadata.creationTimestamp.getHours("+02:00") == 12
    "#;
    assert_all_hold(cases, Some(&POD));
}

#[test]
fn the_standard_language_and_quantities() {
    let cases = r#"
        self.spec.priority + 1 == 6 && 7 / 2 == 3 && 7 % 2 == 1 && 1u < 2 && 1.5 * 2.0 == 3 && -(1) < 0
        self.metadata.creationTimestamp.startsWith("2024") && self.metadata.name.matches("^w.b$") && size("é") == 1
        [1, 2, 3].filter(n, n > 1).map(n, n * 2) == [4, 6] && [1, 2].exists_one(n, n == 2) && 2 in [1, 2]
        {"app": "web"} == self.metadata.labels && self.metadata.labels.all(key, key == "app") && {1: "a"}[1] == "a"
        (self.absent || true) && !(self.absent && false) && [0, 1].exists(n, 1 / n == 1)
        int("42") == 42 && string(1.5) == "1.5" && double(2) == 2.0 && type(1) == int && string(b"a" + b"b") == "ab"
        Rand() >= 0.0 && Rand() < 1.0 && (true ? "a" : "b") + "c" == "ac"
        Quantity("100m") * 2 == Quantity("200m") && string(Quantity("256Gi") * 0.5) == "128Gi"
        Quantity("100m") * 0.29 == Quantity("29m") && Quantity("1") / 3 == Quantity("333m") && 2 * Quantity("1k") == Quantity("2000")
        -Quantity("1") + Quantity("1Ki") - Quantity("23") == Quantity("1k") && Quantity("1Mi") > Quantity("1M")
    "#;
    assert_all_hold(cases, None);
}

#[test]
fn mistakes_are_named() {
    for (source, schema, expected) in [
        (
            "self.status.phse == ''",
            Some(&*POD),
            "PodStatus has no field `phse`; did you mean `phase`?",
        ),
        (
            "self.spec.containers.all(c, c.imag == '')",
            Some(&*POD),
            "Container has no field `imag`; did you mean `image`?",
        ),
        (
            "self.spec.priority == '5'",
            Some(&*POD),
            "cannot compare a number with string",
        ),
        (
            "self.metadata.annotations['k'] == ''",
            Some(&*POD),
            "no such key: \"k\"",
        ),
        (
            "now() > 1",
            None,
            "unknown function `now`; did you mean `Now`?",
        ),
        (
            "pod.spec",
            None,
            "unknown name `pod`; the variables here are: self",
        ),
        ("has(self.absent.deeper)", None, "no such key: \"absent\""),
        ("[0, 1].all(n, 1 / n == 1)", None, "division by zero"),
        (
            "9223372036854775807 + 1 > 0",
            None,
            "the result is out of range",
        ),
        (
            "self.spec.priority + 1.0 > 0",
            None,
            "`+` does not apply to (int, double)",
        ),
    ] {
        assert_eq!(
            holds(source, schema).unwrap_err().to_string(),
            expected,
            "{source}"
        );
    }
    assert_eq!(holds("true &&\n== 1", None).unwrap_err().line(), Some(2));
}

#[test]
fn loops_and_explosions_stop_at_a_limit() {
    let looping =
        "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9].all(n, ".repeat(8) + "true" + &")".repeat(8) + " || true";
    let doubling = |value| format!("['x']{} == []", format!(".map(s, {value})").repeat(40));
    for source in [
        looping,
        doubling("s + s"),
        doubling("[s, s]"),
        " ".repeat(20_000),
    ] {
        let error = holds(&source, None).unwrap_err();
        assert!(error.is_limit(), "{source:.60}: {error}");
    }
    assert!(holds(&("1 + ".repeat(3000) + "1"), None).is_err());
    assert!(holds(&format!("{}1{}", "(".repeat(5000), ")".repeat(5000)), None).is_err());
}
