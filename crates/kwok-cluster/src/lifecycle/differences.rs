//! How a cluster that exists differs from the one that was asked for.

use kwok_api::kwokctl::{self, KwokctlConfiguration};
use serde_json::Value;

use super::inputs;
use super::spec::ClusterSpec;
use crate::error::Context;
use crate::{Cluster, Result};

/// Only what the user gave is compared: a bare `create cluster` differs from nothing.
pub(super) fn between(cluster: &Cluster, spec: &ClusterSpec) -> Result<Vec<String>> {
    let asked = inputs::anchored(spec.config.clone())?;
    let encode = |options, additions| {
        let config = KwokctlConfiguration {
            options,
            ..KwokctlConfiguration::default()
        };
        let encoded = kwokctl::to_value(&config, additions).context("cannot compare the options");
        encoded.map(|mut document| document["options"].take())
    };
    let (given, resolved) = (
        encode(asked.options.clone(), &spec.additions)?,
        encode(asked.options.with_defaults(), &spec.additions)?,
    );
    let stored = encode(cluster.options().clone(), &cluster.additions)?;
    let show = |value: &Value| {
        if value.is_null() {
            "unset".to_owned()
        } else {
            value.to_string()
        }
    };

    let mut differences = Vec::new();
    for field in given
        .as_object()
        .into_iter()
        .flat_map(|options| options.keys())
    {
        let (is, wanted) = (&stored[field], &resolved[field]);
        let is_any_port = field.ends_with("Port") && *wanted == 0;
        // A foreign cluster's source is compared by the server that it names.
        let is_source = cluster.is_foreign() && field.starts_with("from");
        if is != wanted && !is_any_port && !is_source && field != "quietPull" {
            differences.push(format!("{field} is {}, not {}", show(is), show(wanted)));
        }
    }
    for patch in asked
        .components_patches
        .iter()
        .filter(|patch| !cluster.config.components_patches.contains(patch))
    {
        differences.push(format!(
            "the extra arguments, variables or volumes of {} differ",
            patch.name
        ));
    }
    for own in asked
        .components
        .iter()
        .filter(|own| cluster.component(&own.name).is_err())
        .filter(|own| {
            spec.additions
                .policies
                .get(&own.name)
                .is_none_or(|it| it.served_by.is_none())
        })
    {
        differences.push(format!("it has no component {}", own.name));
    }
    for document in &spec.documents {
        if !cluster
            .documents
            .documents
            .iter()
            .any(|stored| stored.value == *document)
        {
            let [kind, name] = [&document["kind"], &document["metadata"]["name"]]
                .map(|text| text.as_str().unwrap_or_default());
            differences.push(format!(
                "{} is new or changed",
                format!("{kind} {name}").trim_end()
            ));
        }
    }
    if let Some(nodes) = spec
        .nodes
        .filter(|&nodes| Some(nodes) != cluster.record.nodes)
    {
        differences.push(format!(
            "it was created with {} nodes, not {nodes}",
            cluster.record.nodes.unwrap_or(0)
        ));
    }
    if spec.owner.is_some() && spec.owner != cluster.record.owner {
        differences.push("it is not tied to the process that --ephemeral names".to_owned());
    }
    Ok(differences)
}
