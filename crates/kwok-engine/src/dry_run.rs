//! One round of matching with placeholder functions, in the format of upstream KWOK's stage tests.

use std::sync::Arc;

use jiff::Timestamp;
use kwok_api::Document;
use kwok_api::object::finalizers;
use serde_json::{Value, json};

use crate::stage::{Dialect, Wait, fixed_rng};
use crate::{Effect, Finalizers, PatchType, ResourceRef, Stage, StageError, StageSet, Subject};

const PLACEHOLDERS: &[&str] = &[
    "Now",
    "now",
    "Version",
    "NodeIP",
    "NodeName",
    "NodePort",
    "PodIP",
    "NodeIPWith",
    "PodIPWith",
    "NodeIPsWith",
    "PodIPsWith",
];
/// 2006-01-02T15:04:05Z, Go's reference time.
const NOW: Timestamp = Timestamp::constant(1_136_214_245, 0);

/// Every stage that could be chosen for the object, with its weight, delay and rendered actions.
///
/// The object is taken as it is and as an untyped kind. Functions that depend on the time or on the
/// simulator give their own name, such as `<Now>`, so that the result can be kept in a file.
pub fn dry_run<'a>(
    documents: impl IntoIterator<Item = &'a Document>,
    object: &Value,
) -> Result<Value, StageError> {
    let resource = ResourceRef::of(object);
    let mut stages = Vec::new();
    for document in documents {
        let compiled = Stage::compile_as(document, Dialect::Placeholders(PLACEHOLDERS));
        let stage = compiled.map_err(|error| StageError {
            stage: document.name().into(),
            message: error.summary(),
        })?;
        stages.extend((*stage.resource() == resource).then(|| Arc::new(stage)));
    }
    let (subject, rng) = (Subject::new(object), &mut fixed_rng());
    let matches = StageSet::new(stages).matching(&subject, NOW, rng);
    if let Some(error) = matches.errors.first() {
        return Err(error.clone());
    }

    let mut reports = Vec::new();
    for (stage, weight) in matches.candidates(&subject, NOW, rng, &mut Vec::new()) {
        let effects = stage
            .render_with(&subject, &mut placeholder, NOW, rng)
            .map_err(|error| stage.error(error))?;
        let mut next: Vec<Value> = effects
            .into_iter()
            .filter_map(|effect| action(effect, object))
            .collect();
        next.extend(stage.immediate_next().then(|| json!({"kind": "immediate"})));
        let delay = stage
            .has_delay()
            .then(|| nanoseconds(&stage.wait(&subject, NOW, rng, &mut Vec::new())));
        reports.push(without_nulls(
            json!({"stage": stage.name(), "weight": weight, "delay": delay, "next": next}),
        ));
    }
    let metadata = &object["metadata"];
    Ok(without_nulls(json!({
        "apiGroup": resource.api_version,
        "kind": resource.kind,
        "name": metadata["name"],
        "namespace": metadata["namespace"],
        "stages": reports,
    })))
}

fn placeholder(function: &str, args: &[Value]) -> Result<Value, String> {
    let call = match args {
        [] => function.to_owned(),
        _ => format!(
            "{function}({})",
            args.iter()
                .map(Value::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        ),
    };
    Ok(match function {
        "NodeIPsWith" | "PodIPsWith" => {
            (0..2).map(|index| format!("<{index} of {call}>")).collect()
        }
        _ => format!("<{call}>").into(),
    })
}

fn nanoseconds(wait: &Wait) -> Value {
    [wait.least]
        .into_iter()
        .chain(wait.below)
        .map(|bound| u64::try_from(bound.as_nanos()).unwrap_or(u64::MAX))
        .collect()
}

fn action(effect: Effect, object: &Value) -> Option<Value> {
    let write = |kind,
                 r#type: PatchType,
                 data: Value,
                 subresource: Option<String>,
                 user: Option<String>| {
        without_nulls(
            json!({"kind": kind, "type": r#type.media_type(), "data": data, "subresource": subresource, "impersonation": user}),
        )
    };
    Some(match effect {
        Effect::Event(event) => {
            json!({"kind": "event", "type": event.r#type, "reason": event.reason, "message": event.message})
        }
        Effect::Finalizers(edit) => write(
            "patch",
            PatchType::Json,
            finalizer_operations(&edit, object)?,
            None,
            None,
        ),
        Effect::Patch(patch) => write(
            "patch",
            patch.r#type,
            patch.body,
            patch.subresource,
            patch.user,
        ),
        Effect::Apply(apply) => write(
            "apply",
            apply.r#type,
            apply.object,
            apply.subresource,
            apply.user,
        ),
        Effect::Delete => json!({"kind": "delete"}),
    })
}

fn finalizer_operations(edit: &Finalizers, object: &Value) -> Option<Value> {
    const PATH: &str = "/metadata/finalizers";
    let current = finalizers(object);
    let mut operations = Vec::new();
    if edit.empty || current.is_empty() {
        operations.extend((!current.is_empty()).then(|| json!({"op": "remove", "path": PATH})));
        operations.extend(
            (!edit.add.is_empty()).then(|| json!({"op": "add", "path": PATH, "value": edit.add})),
        );
    } else {
        let removed = (0..current.len())
            .rev()
            .filter(|index| edit.remove.contains(&current[*index]));
        operations.extend(
            removed.map(|index| json!({"op": "remove", "path": format!("{PATH}/{index}")})),
        );
        let added = edit.add.iter().filter(|name| !current.contains(name));
        operations.extend(
            added.map(|name| json!({"op": "add", "path": format!("{PATH}/-"), "value": name})),
        );
    }
    (!operations.is_empty()).then(|| operations.into())
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, field| !field.is_null());
    }
    object
}
