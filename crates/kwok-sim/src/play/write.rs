//! The writes that a play makes to its own object, as conditional requests.

use std::collections::BTreeMap;

use kwok_api::object;
use kwok_client::{Error, Request, Resource};
use kwok_engine::kubelet::{FIELD_MANAGER, STAGE_FIELD_MANAGER};
use kwok_engine::{Finalizers, Patch, PatchType, patch};
use serde_json::{Value, json};

use super::lost_reply;
use super::refusal::Refusal;

#[derive(Debug)]
pub(crate) enum Write {
    Patch(Patch),
    Finalizers(Finalizers),
    Delete,
    /// The kubelet model's whole status. A PUT costs the apiserver less than a patch.
    KubeletStatus(Value),
    /// Bound to the UID alone: nothing that happens to an ended pod is a reason to keep it.
    KubeletDelete,
}

impl Write {
    pub(super) fn is_delete(&self) -> bool {
        matches!(self, Self::Delete | Self::KubeletDelete)
    }

    /// The request for this version of the object, or `None` if it would change nothing.
    pub(super) fn request(
        &self,
        resource: &Resource,
        current: &Value,
    ) -> Result<Option<Request>, Refusal> {
        let (namespace, name) = (object::namespace(current), object::name(current));
        let version = object::version(current);
        let request = match self {
            Self::Patch(patch) => {
                if patch.r#type != PatchType::Apply && !patch::changes(current, patch)? {
                    return Ok(None);
                }
                patch_request(
                    resource,
                    namespace,
                    name,
                    patch,
                    &at_version(patch.body.clone(), version),
                )
            }
            Self::Finalizers(edit) => {
                let before = object::finalizers(current);
                let after = edit.apply(&before);
                if after == before {
                    return Ok(None);
                }
                let body = json!({"metadata": {"resourceVersion": version, "finalizers": after}});
                Request::patch(
                    resource,
                    namespace,
                    name,
                    kwok_client::PatchType::Merge,
                    &body,
                )
                .field_manager(STAGE_FIELD_MANAGER)
            }
            Self::Delete | Self::KubeletDelete => {
                if object::is_past_grace(current) && !object::finalizers(current).is_empty() {
                    return Ok(None);
                }
                let mut preconditions = json!({"uid": object::uid(current)});
                if matches!(self, Self::Delete) {
                    preconditions["resourceVersion"] = version.into();
                }
                Request::delete(resource, namespace, name)
                    .json(&json!({"gracePeriodSeconds": 0, "preconditions": preconditions}))
            }
            Self::KubeletStatus(status) => {
                Request::update(resource, namespace, name, &with_status(current, status))
                    .subresource("status")
                    .field_manager(FIELD_MANAGER)
            }
        };
        Ok(Some(request))
    }

    /// If `fresh` shows that this write landed on `before`, what it made of it.
    pub(super) fn landed(&self, before: &Value, fresh: &Value) -> Option<Value> {
        let mut expected = before.clone();
        match self {
            Self::Delete | Self::KubeletDelete => {
                return object::is_past_grace(fresh).then(|| lost_reply::as_deleted(before));
            }
            Self::Patch(patch) => expected = patch::apply(before, patch).ok()?,
            Self::Finalizers(edit) => {
                expected["metadata"]["finalizers"] = edit.apply(&object::finalizers(before)).into()
            }
            Self::KubeletStatus(status) => expected["status"] = status.clone(),
        }
        lost_reply::shows_change(before, &expected, fresh).then_some(expected)
    }

    pub(super) fn refusal(&self, error: Error) -> Refusal {
        match self {
            Self::Patch(Patch {
                subresource: Some(name),
                ..
            }) if error.is_not_found() => Refusal::NoSubresource(name.clone()),
            _ => Refusal::Write(error),
        }
    }
}

pub(super) fn patch_request(
    resource: &Resource,
    namespace: &str,
    name: &str,
    patch: &Patch,
    body: &Value,
) -> Request {
    let kind = match patch.r#type {
        PatchType::Json => kwok_client::PatchType::Json,
        PatchType::Merge => kwok_client::PatchType::Merge,
        PatchType::Strategic => kwok_client::PatchType::Strategic,
        PatchType::Apply => kwok_client::PatchType::Apply,
    };
    let request = Request::patch(resource, namespace, name, kind, body)
        .subresource(patch.subresource.as_deref().unwrap_or_default())
        .impersonate(patch.user.as_deref())
        .field_manager(STAGE_FIELD_MANAGER);
    if patch.r#type == PatchType::Apply {
        request.query("force", true)
    } else {
        request
    }
}

/// The apiserver takes a version inside a patch as a precondition.
fn at_version(mut body: Value, version: &str) -> Value {
    match &mut body {
        Value::Array(operations) => {
            operations
                .push(json!({"op": "add", "path": "/metadata/resourceVersion", "value": version}));
        }
        Value::Object(fields) => match fields.get_mut("metadata") {
            Some(Value::Object(metadata)) => {
                drop(metadata.insert("resourceVersion".into(), version.into()))
            }
            _ => drop(fields.insert("metadata".into(), json!({"resourceVersion": version}))),
        },
        _ => {}
    }
    body
}

/// Borrows the pod's fields. `managedFields` is left out: the server ignores it on a subresource.
fn with_status<'a>(pod: &'a Value, status: &'a Value) -> impl serde::Serialize + 'a {
    #[derive(serde::Serialize)]
    struct Update<'a> {
        #[serde(rename = "apiVersion")]
        api_version: &'a Value,
        kind: &'a Value,
        metadata: BTreeMap<&'a String, &'a Value>,
        spec: &'a Value,
        status: &'a Value,
    }
    let metadata = pod["metadata"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "managedFields");
    Update {
        api_version: &pod["apiVersion"],
        kind: &pod["kind"],
        metadata: metadata.collect(),
        spec: &pod["spec"],
        status,
    }
}
