//! Selectors, weights and delays.

use std::collections::BTreeMap;
use std::time::Duration;

use kwok_engine::{Choice, Matches, ResourceRef, Subject};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::Value;

use crate::{NOW, cluster, documents, node, pod, stage};

fn matching(stages: &str, object: &Value) -> Matches {
    let set = cluster(&documents(stages), "").of_kind(&ResourceRef::of(object));
    set.matching(&Subject::new(object), NOW, &mut StdRng::seed_from_u64(0))
}

fn draws(stages: &str, object: &Value) -> Vec<Choice> {
    let (matches, mut rng) = (matching(stages, object), StdRng::seed_from_u64(0));
    (0..1000)
        .filter_map(|_| matches.choose(&Subject::new(object), NOW, &mut rng))
        .collect()
}

#[test]
fn operators_follow_the_outputs() {
    let object = pod(
        "{metadata: {labels: {a: b}}, spec: {priority: 0, hostNetwork: false}, status: {phase: Running}}",
    );
    for (requirement, expected) in [
        (
            "key: .status.phase, operator: In, values: [Pending, Running]",
            true,
        ),
        ("key: .status.phase, operator: In, values: [running]", false),
        (
            "jq: {key: .status.podIP, operator: NotIn, values: [x]}",
            true,
        ),
        ("key: .spec.hostNetwork, operator: Exists", true),
        (
            "key: .spec.hostNetwork, operator: In, values: ['false']",
            true,
        ),
        ("key: .spec.priority, operator: In, values: ['0']", true),
        (
            "key: '.spec.containers | length', operator: In, values: [1]",
            true,
        ),
        ("key: .metadata.labels, operator: In, values: ['{}']", false),
        ("key: '.status.conditions[]', operator: DoesNotExist", true),
        (
            "key: '.status.phase, .status.conditions[]', operator: Exists",
            false,
        ),
        ("cel: {expression: 'self.status.podIP == \"\"'}", true),
    ] {
        let stages = stage(
            "s",
            "Pod",
            &format!("selector: {{matchLabels: {{a: b}}, matchExpressions: [{{{requirement}}}]}}"),
        );
        assert_eq!(
            matching(&stages, &object).stages.len(),
            usize::from(expected),
            "{requirement}"
        );
    }
}

#[test]
fn a_failing_selector_is_reported_and_spares_the_other_stages() {
    let failing = |name, requirement| {
        stage(
            name,
            "Pod",
            &format!("selector: {{matchExpressions: [{requirement}]}}"),
        )
    };
    let stages = failing(
        "cel",
        "{cel: {expression: 'self.metadata.labels.a == \"\"'}}",
    ) + &failing("loop", "{key: 'def f: f; f', operator: DoesNotExist}")
        + &stage("sound", "Pod", "selector: {}")
        + &stage("ignored", "Pod", "weight: 9");
    let matches = matching(&stages, &pod("{}"));
    assert_eq!(
        matches
            .stages
            .iter()
            .map(|stage| stage.name())
            .collect::<Vec<_>>(),
        ["sound"]
    );
    assert_eq!(
        matches
            .errors
            .iter()
            .map(|error| error.stage.as_str())
            .collect::<Vec<_>>(),
        ["cel", "loop"]
    );
}

#[test]
fn weights_share_out_the_draws() {
    let object = pod("{metadata: {annotations: {hex: '0x3', junk: x, negative: '-5'}}}");
    let read =
        |key| format!("weight: 1, weightFrom: {{expressionFrom: .metadata.annotations.{key}}}");
    for (first, second, expected_of_first) in [
        ("weight: 0".into(), "weight: 0".into(), 450..550),
        ("weight: 1".into(), "weight: 0".into(), 1000..1001),
        (read("hex"), read("absent"), 700..800),
        (read("junk"), "weight: 0".into(), 0..1),
        (read("negative"), "weight: 2".into(), 0..1),
        (read("junk"), read("negative"), 450..550),
        (
            "weightFrom: {cel: {expression: '1 + 2'}}".into(),
            "weightFrom: {jq: {expression: '1'}}".to_owned(),
            700..800,
        ),
    ] {
        let stages = stage("first", "Pod", &format!("selector: {{}}, {first}"))
            + &stage("second", "Pod", &format!("selector: {{}}, {second}"));
        let wins = draws(&stages, &object)
            .iter()
            .filter(|choice| choice.stage.name() == "first")
            .count();
        assert!(
            expected_of_first.contains(&wins),
            "{first} against {second}: {wins}"
        );
    }
}

#[test]
fn a_heartbeat_yields_to_its_equals_only() {
    for (weight, winner) in [(0, "taint"), (1, "node-heartbeat")] {
        let stages = stage(
            "node-heartbeat",
            "Node",
            &format!("selector: {{}}, weight: {weight}"),
        ) + &stage("taint", "Node", "selector: {}");
        assert!(
            draws(&stages, &node("{}"))
                .iter()
                .all(|choice| choice.stage.name() == winner)
        );
    }
}

#[test]
fn every_kind_of_delay_has_its_stated_wait() {
    let tunable = "durationMilliseconds: 1000, durationFrom: {expressionFrom: .metadata.annotations.d}, \
                   jitterDurationMilliseconds: 5000, jitterDurationFrom: {expressionFrom: .metadata.annotations.j}";
    let by_cel = "durationMilliseconds: 1000, durationFrom: {cel: {expression: 'duration(self.metadata.annotations.d)'}}";
    let deadline = "durationMilliseconds: 9000, jitterDurationFrom: {cel: {expression: self.metadata.deletionTimestamp}}";
    // The delay, the annotations, the wait in whole seconds, and the number of warnings.
    for (delay, annotations, seconds, warnings) in [
        (tunable, "", 1..=4, 0),
        (tunable, "d: 30s", 30..=30, 0),
        (tunable, "d: 30s, j: 40s", 30..=39, 0),
        (tunable, "d: 30s, j: 2s", 2..=2, 0),
        (tunable, "d: '2023-11-14T22:14:20Z'", 60..=60, 0),
        (tunable, "d: ''", 0..=0, 0),
        (tunable, "d: -3s", 0..=0, 0),
        (tunable, "d: soon", 1..=4, 1),
        (tunable, "d: '30'", 1..=4, 1),
        (tunable, "j: ''", 1..=1, 0),
        (tunable, "j: '2001-01-01T00:00:00Z'", 0..=0, 0),
        (tunable, "j: late", 1..=4, 1),
        (
            "durationMilliseconds: 10000, jitterDurationMilliseconds: 5000",
            "",
            10..=10,
            0,
        ),
        (by_cel, "d: 2m", 120..=120, 0),
        (by_cel, "", 0..=0, 1),
        (deadline, "", 3..=3, 0),
    ] {
        let object = pod(&format!(
            "metadata: {{deletionTimestamp: '2023-11-14T22:13:23Z', annotations: {{{annotations}}}}}"
        ));
        let choices = draws(
            &stage("s", "Pod", &format!("selector: {{}}, delay: {{{delay}}}")),
            &object,
        );
        let waits: BTreeMap<u64, usize> = choices
            .iter()
            .map(|choice| (choice.wait.as_secs(), choice.warnings.len()))
            .collect();
        assert_eq!(
            waits,
            seconds.map(|second| (second, warnings)).collect(),
            "{annotations} under {delay}"
        );
    }
}

#[test]
fn a_wait_that_upstream_would_cut_short_is_noted_with_both_waits() {
    let stages = stage(
        "s",
        "Pod",
        "selector: {}, delay: {durationFrom: {expressionFrom: .metadata.annotations.d}, jitterDurationMilliseconds: 5000}",
    );
    let choice = draws(&stages, &pod("metadata: {annotations: {d: 30s}}")).remove(0);
    assert_eq!(choice.wait, Duration::from_secs(30));
    assert!(
        choice
            .note
            .unwrap()
            .ends_with("the stage waits 30s, where upstream KWOK waits 5s")
    );
}

#[test]
fn the_fingerprint_follows_what_the_stage_reads_and_nothing_else() {
    let spec = "selector: {}, weightFrom: {cel: {expression: 'Rand() + Now().UnixSecond()'}}, delay: {durationFrom: {expressionFrom: .metadata.annotations.d}}";
    let set =
        cluster(&documents(&stage("s", "Pod", spec)), "").of_kind(&ResourceRef::new("", "Pod"));
    let later = NOW + Duration::from_secs(9);
    let fingerprint = |patch, now, seed| {
        set.matching(
            &Subject::new(&pod(patch)),
            now,
            &mut StdRng::seed_from_u64(seed),
        )
        .fingerprint()
    };
    let first = fingerprint("metadata: {annotations: {d: 3s}}", NOW, 1);
    assert_eq!(
        first,
        fingerprint("metadata: {annotations: {d: 3s}, labels: {a: b}}", later, 2)
    );
    assert_ne!(
        first,
        fingerprint("metadata: {annotations: {d: 4s}}", NOW, 1)
    );
    assert_ne!(
        first,
        matching(
            &stage("s", "Pod", &format!("{spec}, weight: 1")),
            &pod("metadata: {annotations: {d: 3s}}")
        )
        .fingerprint()
    );
}

#[test]
fn an_explanation_names_the_requirement_and_the_value() {
    let set = cluster(&[], "fast").of_kind(&ResourceRef::new("v1", "Pod"));
    let reports = set.explain(&Subject::new(&pod("status: {phase: Pending}")), NOW);
    assert_eq!(reports[0].to_string(), "pod-ready: matches");
    assert_eq!(
        reports[1].to_string(),
        "pod-complete: does not match\n  needs .status.phase In [\"Running\"]; found \"Pending\"\n  \
         needs .metadata.ownerReferences[] | select(.apiVersion == \"batch/v1\") | .kind In [\"Job\"]; found nothing (cannot iterate over null)"
    );
}

#[test]
fn a_limit_is_told_apart_from_a_message_that_reads_like_one() {
    let endless = "'last(repeat(1))'";
    let stages = [
        stage(
            "selector",
            "Pod",
            &format!("selector: {{matchExpressions: [{{key: {endless}, operator: Exists}}]}}"),
        ),
        stage(
            "weight",
            "Pod",
            &format!("selector: {{}}, weightFrom: {{expressionFrom: {endless}}}"),
        ),
        stage(
            "delay",
            "Pod",
            &format!("selector: {{}}, delay: {{durationFrom: {{expressionFrom: {endless}}}}}"),
        ),
        stage(
            "words",
            "Pod",
            r#"selector: {matchExpressions: [{cel: {expression: 'int("stopped at the limit of") > 0'}}]}"#,
        ),
    ];
    let set = cluster(&documents(&stages.concat()), "").of_kind(&ResourceRef::new("", "Pod"));
    let (_, at_limit) = kwok_engine::Schedule::default().decide(
        &set,
        &pod("{}"),
        NOW,
        &mut StdRng::seed_from_u64(1),
        &mut |_, _, _| Default::default(),
    );
    let names: Vec<_> = at_limit.iter().map(|stage| stage.name()).collect();
    assert_eq!(names, ["selector", "weight", "delay"]);
}
