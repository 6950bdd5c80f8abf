//! What is refused at load, what lint warns of, and which stages end up in force.

use std::time::Duration;

use kwok_engine::builtin::Set;
use kwok_engine::{InForce, Selection, Stage, in_force, lint};

use crate::{cluster, documents, stage};

fn names(stages: &InForce) -> String {
    stages
        .stages
        .iter()
        .map(|stage| stage.name())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn what_cannot_work_is_refused() {
    for (spec, expected) in [
        (
            "selector: {matchExpresions: []}",
            "unknown field `spec.selector.matchExpresions`; did you mean `matchExpressions`?",
        ),
        (
            "selector: {matchExpressions: [{key: .a, operator: Exists, value: b}]}",
            "did you mean `values`?",
        ),
        (
            "selector: {matchExpressions: [{key: .a, operator: Exist}]}",
            "unknown operator `Exist`; did you mean `Exists`?",
        ),
        (
            "selector: {matchExpressions: [{key: .a, operator: In}]}",
            "In needs at least one of `values`",
        ),
        (
            "selector: {matchExpressions: [{key: .a, operator: Exists, values: [b]}]}",
            "Exists takes no `values`",
        ),
        (
            "selector: {matchExpressions: [{operator: Exists}]}",
            "has none of `key`, `jq` and `cel`",
        ),
        (
            "selector: {matchExpressions: [{key: status.phase, operator: Exists}]}",
            "invalid jq program: unknown function `status`",
        ),
        (
            "selector: {matchExpressions: [{cel: {expression: self.status.phase}}]}",
            "gives string, but a selector needs a bool",
        ),
        ("weight: -1", "spec.weight is -1, but cannot be negative"),
        (
            "delay: {durationFrom: {cel: {expression: '1 +'}}}",
            "invalid CEL expression",
        ),
        ("next: {event: {type: Info}}", "unknown event type `Info`"),
        (
            "next: {statusTemplate: '{{ NodeName }}'}",
            "function `NodeName` is only for Node stages",
        ),
        (
            "steps: [{patch: {type: apply}}]",
            "unknown patch type `apply`",
        ),
        (
            "steps: [{kubelet: {}}, {delete: true}]",
            "must be the only action",
        ),
    ] {
        let error = Stage::compile(&documents(&stage("broken", "Pod", spec))[0]).unwrap_err();
        assert!(
            error.message().starts_with("stage broken: ") && error.message().contains(expected),
            "{spec}: {error}"
        );
    }
}

#[test]
fn an_error_in_a_template_points_at_its_line_of_the_file() {
    let text = "kind: Stage\nmetadata:\n  name: s\nspec:\n  resourceRef: {kind: Pod}\n  next:\n    statusTemplate: |\n      phase: Running\n      startTime: {{ Nwo }}\n";
    let error = Stage::compile(&documents(text)[0]).unwrap_err();
    assert_eq!(error.line(), Some(9));
    assert!(
        error.to_string().contains("stages.yaml:9")
            && error.to_string().contains("startTime: {{ Nwo }}"),
        "{error}"
    );
}

#[test]
fn lint_warns_of_each_mistake_once() {
    let when = |phase| {
        format!(
            "selector: {{matchExpressions: [{{key: .status.phase, operator: In, values: [{phase}]}}, {{key: .metadata.deletionTimestamp, operator: DoesNotExist}}]}}"
        )
    };
    let add = "next: {finalizers: {add: [{value: a/b}]}}";
    for (stages, sets, expected) in [
        (
            stage("s", "Secret", "selector: {}, imediateNextStage: true"),
            "",
            "is ignored; did you mean `immediateNextStage`?",
        ),
        (stage("s", "Secret", "weight: 1"), "", "it has no selector"),
        (
            stage(
                "s",
                "Secret",
                "selector: {}, delay: {durationMilliseconds: 10000, jitterDurationMilliseconds: 5000}",
            ),
            "",
            "waits 10s, where upstream KWOK waits 5s",
        ),
        (
            stage("s", "Secret", &format!("selector: {{}}, {add}")),
            "",
            "a/b, which no stage removes",
        ),
        (
            stage(
                "s",
                "Secret",
                "selector: {}, steps: [{delete: true}, {patch: {}}]",
            ),
            "",
            "this never runs",
        ),
        (
            stage("a", "Secret", &when("A")) + &stage("b", "Secret", &when("A, B")),
            "",
            "together with a",
        ),
        (
            stage("s", "Pod", &when("Pending")),
            "fast",
            "together with pod-ready",
        ),
        (
            stage("s", "Pod", &when("Running")),
            "",
            "would start a plain pod",
        ),
        (
            stage("s", "Node", &when("Running")),
            "",
            "would make a plain node Ready",
        ),
        (
            stage(
                "s",
                "Pod",
                &format!(
                    "{}, next: {{statusTemplate: '{{{{ len .x }}}}'}}",
                    when("Running")
                ),
            ),
            "kubelet",
            "matches a plain Pod, and then fails",
        ),
    ] {
        let warnings = lint(&cluster(&documents(&stages), sets));
        assert!(
            matches!(&warnings[..], [only] if only.message().contains(expected)),
            "{expected}: {warnings:#?}"
        );
    }
}

#[test]
fn lint_is_silent_on_sound_stages() {
    for sets in [
        &[Set::Fast][..],
        &[Set::Node, Set::General, Set::Chaos, Set::Volume],
        &[Set::Kubelet],
    ] {
        let copies: Vec<_> = sets
            .iter()
            .flat_map(|set| set.documents().unwrap())
            .collect();
        let warnings = lint(&cluster(&copies, ""));
        assert!(warnings.is_empty(), "{warnings:#?}");
    }
}

#[test]
fn defaults_are_replaced_by_kind_and_built_in_stages_by_name() {
    const NODES: &str = "node-initialize node-heartbeat-with-lease";
    let own = |name, kind| documents(&stage(name, kind, "selector: {}"));
    assert_eq!(names(&cluster(&[], "")), format!("{NODES} pod-kubelet"));
    assert_eq!(
        names(&cluster(&own("mine", "Pod"), "")),
        format!("{NODES} mine")
    );
    assert_eq!(
        names(&cluster(&own("mine", "Node"), "")),
        "pod-kubelet mine"
    );
    assert_eq!(
        names(&cluster(&own("mine", "Pod"), "kubelet")),
        format!("{NODES} pod-kubelet mine")
    );
    assert_eq!(
        names(&cluster(&[], "heartbeat")),
        "node-initialize pod-kubelet node-heartbeat"
    );
    assert!(
        names(&cluster(&[], "chaos")).starts_with(&format!("{NODES} pod-kubelet node-not-ready"))
    );

    let replaced = cluster(&own("pod-ready", "Pod"), "fast");
    assert_eq!(
        names(&replaced),
        format!("{NODES} pod-complete pod-delete pod-ready")
    );
    assert_eq!(replaced.stages[4].builtin_set(), None);
    assert_eq!(names(&in_force([], &Selection::default()).unwrap()), "");
    assert!(
        "fats"
            .parse::<Set>()
            .unwrap_err()
            .to_string()
            .ends_with("did you mean `fast`?")
    );
}

#[test]
fn without_leases_the_heartbeat_follows_the_status_frequency() {
    let selection = Selection {
        defaults: true,
        status_frequency: Some(Duration::from_secs(50)),
        ..Selection::default()
    };
    let heartbeat = in_force([], &selection).unwrap().stages.remove(1);
    assert_eq!(heartbeat.name(), "node-heartbeat");
    assert_eq!(
        heartbeat.document().value["spec"]["delay"],
        serde_json::json!({"durationMilliseconds": 50_000, "jitterDurationMilliseconds": 55_000})
    );
}
