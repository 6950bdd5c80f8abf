//! Says in a few words what a write changed.

use std::collections::BTreeSet;

use kwok_api::object::items;
use serde_json::Value;

use crate::Effect;

pub(super) fn effect(effect: &Effect, before: &Value, after: &Value) -> String {
    let as_user = |user: &Option<String>| {
        user.as_ref()
            .map(|user| format!(" (as {user})"))
            .unwrap_or_default()
    };
    match effect {
        Effect::Event(event) => {
            format!("event {} {}: {}", event.r#type, event.reason, event.message)
        }
        Effect::Finalizers(_) => format!(
            "finalizers [{}]",
            items(&after["metadata"]["finalizers"])
                .iter()
                .map(text)
                .collect::<Vec<_>>()
                .join(", ")
        ),
        Effect::Patch(patch) => changes(before, after) + &as_user(&patch.user),
        Effect::Apply(apply) => {
            let (kind, metadata) = (text(&apply.object["kind"]), &apply.object["metadata"]);
            let outcome = (before != after).then(|| format!(": {}", changes(before, after)));
            format!(
                "apply {kind} {}{}{}",
                text(metadata.get("name").unwrap_or(&metadata["generateName"])),
                outcome.unwrap_or_default(),
                as_user(&apply.user)
            )
        }
        Effect::Delete => "delete".into(),
    }
}

/// The phase, Ready and the containers where they changed; failing those, the fields that did.
fn changes(before: &Value, after: &Value) -> String {
    let earlier = facts(&before["status"]);
    let mut changes: Vec<String> = facts(&after["status"])
        .into_iter()
        .filter(|fact| !earlier.contains(fact))
        .collect();
    let status_is_told = !changes.is_empty();
    for section in differing(before, after)
        .into_iter()
        .filter(|section| *section != "status" || !status_is_told)
    {
        let fields = differing(&before[section], &after[section]);
        changes.extend(fields.is_empty().then(|| format!("{section} changed")));
        changes.extend(
            fields
                .iter()
                .map(|field| format!("{section}.{field} changed")),
        );
    }
    if changes.is_empty() {
        "no change".into()
    } else {
        changes.join(", ")
    }
}

fn differing<'a>(before: &'a Value, after: &'a Value) -> BTreeSet<&'a str> {
    let keys = [before, after]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|fields| fields.keys());
    keys.map(String::as_str)
        .filter(|key| before[key] != after[key])
        .collect()
}

fn facts(status: &Value) -> Vec<String> {
    let phase = status["phase"]
        .as_str()
        .map(|phase| format!("phase {phase}{}", in_brackets(&[&status["reason"]])));
    let ready = items(&status["conditions"])
        .iter()
        .filter(|condition| condition["type"] == "Ready");
    let ready = ready.map(|condition| format!("Ready {}", text(&condition["status"])));
    let containers = items(&status["initContainerStatuses"])
        .iter()
        .chain(items(&status["containerStatuses"]));
    phase
        .into_iter()
        .chain(ready)
        .chain(containers.map(container))
        .collect()
}

fn container(status: &Value) -> String {
    let (state, details) = status["state"]
        .as_object()
        .into_iter()
        .flatten()
        .next()
        .map_or(("unknown", &Value::Null), |(state, details)| {
            (state, details)
        });
    let exit = details["exitCode"]
        .as_i64()
        .map(|code| format!("exit code {code}"))
        .into();
    let restarts = status["restartCount"]
        .as_i64()
        .filter(|count| *count > 0)
        .map(|count| format!("restart {count}"))
        .into();
    format!(
        "{} {state}{}",
        text(&status["name"]),
        in_brackets(&[&details["reason"], &exit, &restarts])
    )
}

fn in_brackets(parts: &[&Value]) -> String {
    let present: Vec<&str> = parts.iter().filter_map(|part| part.as_str()).collect();
    if present.is_empty() {
        String::new()
    } else {
        format!(" ({})", present.join(", "))
    }
}

fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), String::from)
}
