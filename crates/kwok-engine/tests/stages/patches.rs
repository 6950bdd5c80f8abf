//! Local patching, the no-op check, and the order of a stage's effects.

use kwok_api::yaml;
use kwok_engine::{Finalizers, Patch, PatchType, dry_run, patch};
use serde_json::{Value, json};

use crate::{documents, pod, stage};

fn status_patch(r#type: PatchType, body: &str) -> Patch {
    Patch {
        r#type,
        body: yaml::parse(body).unwrap(),
        subresource: Some("status".into()),
        user: None,
    }
}

fn running() -> Value {
    pod(
        "status: {phase: Running, startTime: '2024-01-01T00:00:00Z', conditions: [{type: A, status: x, reason: r}, {type: B}, {type: C}], \
         containerStatuses: [{name: app, imageID: '', lastState: {}, started: true}]}",
    )
}

#[test]
fn strategic_patches_merge_lists_as_the_server_does() {
    for (patch, expected) in [
        (
            "[{type: A, status: z, reason: null}]",
            "[{type: A, status: z}, {type: B}, {type: C}]",
        ),
        (
            "[{type: D}, {type: C}]",
            "[{type: D}, {type: A, status: x, reason: r}, {type: B}, {type: C}]",
        ),
        ("[{type: A, $patch: delete}]", "[{type: B}, {type: C}]"),
        ("[{type: D}, {$patch: replace}]", "[{type: D}]"),
        ("null", "null"),
    ] {
        let patched = patch::apply(
            &running(),
            &status_patch(
                PatchType::Strategic,
                &format!("status: {{conditions: {patch}}}"),
            ),
        )
        .unwrap();
        assert_eq!(
            patched["status"]["conditions"],
            yaml::parse(expected).unwrap(),
            "{patch}"
        );
    }
}

#[test]
fn only_a_patch_that_changes_something_is_sent() {
    for (r#type, body, expected) in [
        (
            PatchType::Strategic,
            "status: {phase: Running, conditions: [{type: B, reason: ''}], podIPs: []}",
            false,
        ),
        (
            PatchType::Strategic,
            "status: {startTime: '2024-01-01T00:00:00.5Z', containerStatuses: [{name: app, started: true}]}",
            false,
        ),
        (
            PatchType::Strategic,
            "status: {containerStatuses: [{name: app, started: false}]}",
            true,
        ),
        (PatchType::Strategic, "metadata: {labels: {role: ''}}", true),
        (PatchType::Merge, "status: {conditions: [{type: B}]}", true),
        (
            PatchType::Json,
            "[{op: replace, path: /status/phase, value: Running}]",
            false,
        ),
        (
            PatchType::Json,
            "[{op: remove, path: /status/conditions/0}]",
            true,
        ),
    ] {
        assert_eq!(
            patch::changes(&running(), &status_patch(r#type, body)),
            Ok(expected),
            "{body}"
        );
    }
}

#[test]
fn a_patch_that_cannot_apply_is_an_error() {
    let doubling = format!(
        "[{}]",
        (0..60)
            .map(|n| format!("{{op: copy, from: /status, path: /status/k{n}}},"))
            .collect::<String>()
    );
    for (r#type, body, expected) in [
        (
            PatchType::Json,
            "[{op: remove, path: /status/absent}]",
            "operation 1 of the json patch fails at /status/absent",
        ),
        (PatchType::Json, &doubling, "stopped at the limit"),
        (
            PatchType::Strategic,
            "status: {conditions: [{status: x}]}",
            "an item of status.conditions has no `type`",
        ),
    ] {
        let error = patch::changes(&running(), &status_patch(r#type, body)).unwrap_err();
        assert!(error.to_string().starts_with(expected), "{error}");
    }
}

#[test]
fn a_patch_cannot_deepen_an_object_or_take_quadratic_work_without_end() {
    let json_patch = |body| Patch {
        body,
        ..status_patch(PatchType::Json, "[]")
    };
    let deepening =
        (1..200).map(|depth| json!({"op": "add", "path": "/a".repeat(depth), "value": {}}));
    let prepending = std::iter::repeat_n(
        json!({"op": "add", "path": "/status/conditions/0", "value": 0}),
        5000,
    );
    for body in [deepening.collect(), prepending.collect()] {
        assert!(
            patch::changes(&running(), &json_patch(body))
                .unwrap_err()
                .is_limit()
        );
    }

    let conditions: Value = (0..5000).map(|n| json!({"type": n.to_string()})).collect();
    let long = Patch {
        body: json!({"status": {"conditions": conditions}}),
        ..status_patch(PatchType::Strategic, "{}")
    };
    assert!(patch::apply(&running(), &long).unwrap_err().is_limit());
    assert_eq!(patch::changes(&running(), &long), Ok(true));
}

#[test]
fn finalizers_are_edited_by_value() {
    let names = |names: &[&str]| {
        names
            .iter()
            .map(|name| (*name).to_owned())
            .collect::<Vec<_>>()
    };
    let edit = Finalizers {
        add: names(&["b", "c"]),
        remove: names(&["a"]),
        empty: false,
    };
    assert_eq!(
        edit.apply(&names(&["a", "b", "theirs"])),
        ["b", "theirs", "c"]
    );
    assert_eq!(
        Finalizers {
            empty: true,
            ..edit
        }
        .apply(&names(&["theirs"])),
        ["b", "c"]
    );
}

#[test]
fn next_becomes_steps_in_the_stated_order() {
    let spec = "selector: {}, immediateNextStage: true, next: {delete: true, event: {type: Normal, reason: R, message: M}, \
                finalizers: {remove: [{value: a}]}, patches: [{template: '{{/* nothing */}}', root: status}, \
                {type: json, root: status, template: '[{op: add, path: /x, value: yes}]', impersonation: {username: me}}]}";
    let round = dry_run(
        &documents(&stage("s", "Pod", spec)),
        &pod("metadata: {finalizers: [b, a]}"),
    )
    .unwrap();
    let json_patch = "application/json-patch+json";
    let expected = json!([
        {"kind": "event", "type": "Normal", "reason": "R", "message": "M"},
        {"kind": "patch", "type": json_patch, "data": [{"op": "remove", "path": "/metadata/finalizers/1"}]},
        {"kind": "patch", "type": json_patch, "data": [{"op": "add", "path": "/status/x", "value": true}], "impersonation": "me"},
        {"kind": "delete"},
        {"kind": "immediate"},
    ]);
    assert_eq!(round["stages"][0]["next"], expected);
}
