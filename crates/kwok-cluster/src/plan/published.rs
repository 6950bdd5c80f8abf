//! Manifests that were written for a real cluster, made fit for a component that runs beside this one.
//!
//! Applied as they are, they would give a simulated pod that looks healthy, and webhooks that never answer.

use kwok_api::kwokctl::policy::{Configuration, Policy};
use kwok_api::object::{self, text};
use kwok_api::{Document, yaml};
use serde_json::Value;

use super::placeholders::CA_BUNDLE;
use super::router::serves_our_certificate;
use crate::Result;
use crate::error::bad_input;
use crate::router::callers::calls;

/// The component takes the place of these.
const WORKLOADS: [(&str, &str); 7] = [
    ("", "Pod"),
    ("apps", "DaemonSet"),
    ("apps", "Deployment"),
    ("apps", "ReplicaSet"),
    ("apps", "StatefulSet"),
    ("batch", "CronJob"),
    ("batch", "Job"),
];
/// Objects for cert-manager and the Prometheus operator, whose work kwokctl does.
const HELPERS: [&str; 2] = ["cert-manager.io", "monitoring.coreos.com"];

/// Adds what is to be applied of `documents` to the component's manifests.
pub(super) fn take_in(component: &str, documents: &[Document], policy: &mut Policy) -> Result<()> {
    let is_defined = |group: &str| {
        let is_its = |it: &Document| it.value["spec"]["group"] == group;
        (documents.iter()).any(|it| it.kind() == "CustomResourceDefinition" && is_its(it))
    };
    let mut before: Vec<Value> = Vec::new();
    for document in documents {
        let (kind, version) = (document.kind(), document.api_version());
        if [version, kind, document.name()].contains(&"") {
            let message = "an object needs an apiVersion, a kind and a name";
            return Err(document.error("", message).into());
        }
        let group = version.rsplit_once('/').map_or("", |(group, _)| group);
        if WORKLOADS.contains(&(group, kind)) || (HELPERS.contains(&group) && !is_defined(group)) {
            continue;
        }
        let mut object = document.value.clone();
        let mut is_served = true;
        for call in calls(&document.value) {
            let (namespace, name) = call.service;
            let mut services = policy.services.iter();
            is_served = services.any(|it| it.namespace == namespace && it.name == name);
            if !is_served && kind != "APIService" {
                let message = format!(
                    "the {kind} {} calls the Service {namespace}/{name}, which {component} does not serve",
                    document.name()
                );
                return Err(document
                    .error("", message)
                    .hint(format!(
                        "add it to the `services` of {component}, or take that object out"
                    ))
                    .into());
            }
            if let Some(config) = object.pointer_mut(&call.place)
                && call.bundle.is_some()
                && serves_our_certificate(policy)
            {
                config["caBundle"] = CA_BUNDLE.into();
            }
        }
        match (kind, is_served) {
            // One that does not answer breaks discovery, and keeps namespaces from going.
            ("APIService", false) => {}
            ("APIService", true) => {
                let [group, version] = ["group", "version"].map(|it| text(&object["spec"][it]));
                policy.readiness.apis.push(format!("{group}/{version}"));
                policy.manifests.after_start.push(object);
            }
            _ => {
                // A later file overrides an earlier one.
                before.retain(|it| it["kind"] != kind || object::key(it) != object::key(&object));
                before.push(object);
            }
        }
    }
    // Its webhooks cannot answer for its own objects yet.
    before.sort_by_key(|object| match text(&object["kind"]) {
        "Namespace" => 0,
        kind if kind.ends_with("WebhookConfiguration") => 2,
        _ => 1,
    });
    policy.manifests.before_start.splice(..0, before);
    Ok(())
}

/// The component's own file, with its placeholders still to be filled. `documents` are absent until fetched.
pub(super) fn configuration(
    component: &str,
    documents: Option<&[Document]>,
    wanted: &Configuration,
) -> Result<Value> {
    let Some(documents) = documents else {
        return Ok(wanted.patch.clone());
    };
    let (name, key) = (&wanted.config_map, &wanted.key);
    let is_it = |it: &&Document| it.kind() == "ConfigMap" && it.name() == name;
    let holder = documents.iter().rfind(is_it).ok_or_else(|| {
        bad_input(format!(
            "the manifests of {component} have no ConfigMap {name}"
        ))
        .hint("name the whole manifests of its release")
    })?;
    let content = holder.value["data"][key].as_str();
    let content =
        content.ok_or_else(|| holder.error("data", format!("{name} has no key {key}")))?;
    if wanted.patch.is_null() {
        return Ok(content.into());
    }
    let mut content = yaml::parse(content).map_err(|error| {
        let message = format!("line {} of {key}: {}", error.line, error.message);
        holder.error("data", message)
    })?;
    json_patch::merge(&mut content, &wanted.patch);
    Ok(content)
}
