//! The objects that a cluster gets at its creation and after an etcd restore, and where they are kept.

use std::path::PathBuf;

use kwok_api::kwokctl::Component;
use kwok_api::kwokctl::policy::{Policy, Role};
use kwok_api::{Document, object, yaml};
use serde_json::Value;

use super::inputs::Inputs;
use super::routing;
use super::step::Step;
use crate::error::bad_input;
use crate::{Layout, Result};

/// An object with this annotation is left out of clusters before that version, such as `1.37`.
const OLDEST_VERSION: &str = "kwok.x-k8s.io/oldest-kube-version";

/// The objects that are applied at one moment, stored as a JSON array.
#[derive(Clone, Copy)]
pub(crate) enum Batch<'a> {
    /// As soon as the apiserver answers.
    Cluster,
    BeforeStartOf(&'a str),
    AfterStartOf(&'a str),
}

impl Batch<'_> {
    pub(crate) fn path(self, layout: &Layout) -> PathBuf {
        layout.join("manifests").join(match self {
            Self::Cluster => "kwok.json".to_owned(),
            Self::BeforeStartOf(component) => format!("{component}.before-start.json"),
            Self::AfterStartOf(component) => format!("{component}.after-start.json"),
        })
    }
}

/// Takes the manifests out of the policies, since `kwok.yaml` is read by every command.
pub(super) fn steps(
    inputs: &Inputs,
    components: &[Component],
    policies: &mut [Policy],
) -> Result<Vec<Step>> {
    let mut objects = inputs.manifests.to_vec();
    for component in components {
        for text in &component.manifest_contents {
            let label = format!("manifestContents of {}", component.name);
            objects.extend(checked(yaml::read_documents(text.as_bytes(), &label)?)?);
        }
    }
    let path = Batch::Cluster.path(inputs.layout);
    let mut steps = vec![Step::WriteManifests { path, objects }];

    let api = policies.iter().position(|policy| policy.role == Role::Api);
    let api = api.map(|index| &components[index]);
    let asked = inputs.settings.options.kube_version.as_deref();
    let version = api.and_then(|api| api.version.as_deref()).or(asked);
    // An unknown version counts as the newest.
    let minor = version.and_then(minor_of).unwrap_or(u64::MAX);
    for (Component { name, .. }, policy) in components.iter().zip(policies) {
        let manifests = std::mem::take(&mut policy.manifests);
        for (batch, objects) in [
            (Batch::BeforeStartOf(name), manifests.before_start),
            (Batch::AfterStartOf(name), manifests.after_start),
        ] {
            let label = format!("the manifests of {name}");
            let documents = objects
                .into_iter()
                .map(|it| Document::from_value(it, &label));
            let mut objects = Vec::new();
            for object in checked(documents)? {
                if oldest_minor(&object)? <= minor {
                    objects.push(object);
                }
            }
            if let Some(api) = api {
                objects = routing::reachable(objects, api, minor, inputs.layout)?;
            }
            if !objects.is_empty() {
                let path = batch.path(inputs.layout);
                steps.push(Step::WriteManifests { path, objects });
            }
        }
    }
    Ok(steps)
}

fn checked(documents: impl IntoIterator<Item = Document>) -> Result<Vec<Value>> {
    let check = |document: Document| {
        if [document.api_version(), document.kind(), document.name()].contains(&"") {
            let message = "an object needs an apiVersion, a kind and a name";
            return Err(document.error("", message).into());
        }
        Ok(document.value)
    };
    documents
        .into_iter()
        .flat_map(Document::into_items)
        .map(check)
        .collect()
}

fn minor_of(version: &str) -> Option<u64> {
    version.split('.').nth(1)?.parse().ok()
}

fn oldest_minor(manifest: &Value) -> Result<u64> {
    match &manifest["metadata"]["annotations"][OLDEST_VERSION] {
        Value::Null => Ok(0),
        version => version.as_str().and_then(minor_of).ok_or_else(|| {
            let name = object::name(manifest);
            bad_input(format!("{OLDEST_VERSION} of {name} is {version}"))
                .hint("write it like \"1.37\", in quotes")
        }),
    }
}
