//! `KwokctlConfiguration`: what `kwokctl create cluster` builds.

mod added_options;
mod component;
mod options;
#[doc(hidden)]
pub mod policy;
mod setting;
mod table;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::policy::{Policies, Policy};
use crate::config::Config;
use crate::{Diagnostic, Error, ErrorKind, UnknownField, nearest};

#[doc(hidden)]
pub use added_options::AddedOptions;
pub use component::{
    Component, ComponentPatch, Env, ExtraArg, Health, MetricEndpoint, Port, Volume,
};
pub use options::{DEFAULT_COMPONENTS, DEFAULT_KUBE_VERSION, Options};
pub use table::OptionInfo;

pub const API_VERSION: &str = "config.kwok.x-k8s.io/v1alpha1";
pub const KIND: &str = "KwokctlConfiguration";

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KwokctlConfiguration {
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "serde_json::Value::is_null")]
    pub metadata: serde_json::Value,
    pub options: Options,
    /// In a user's file, components of their own. In a cluster's directory, all of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<Component>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub components_patches: Vec<ComponentPatch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

impl Default for KwokctlConfiguration {
    fn default() -> Self {
        Self {
            api_version: API_VERSION.to_owned(),
            kind: KIND.to_owned(),
            metadata: serde_json::Value::Null,
            options: Options::default(),
            components: Vec::new(),
            components_patches: Vec::new(),
            status: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Status {
    /// The version of kwokctl that created the cluster.
    pub version: String,
}

/// What the document has beyond the fields of the released [`KwokctlConfiguration`].
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Additions {
    pub options: AddedOptions,
    pub policies: Policies,
}

/// The same, as a file has them.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct AddedFields {
    options: AddedOptions,
    components: Vec<Policy>,
}

/// Every option, in the order of the reference.
#[doc(hidden)]
pub fn option_rows() -> impl Iterator<Item = &'static OptionInfo> {
    AddedOptions::REFERENCE.iter().chain(Options::REFERENCE)
}

/// Sets the option that a file calls `field` from text, as a variable would hold it.
#[doc(hidden)]
pub fn set_option(
    (options, added): (&mut Options, &mut AddedOptions),
    field: &str,
    text: &str,
) -> Result<(), Error> {
    if options.set(field, text)? || added.set(field, text)? {
        return Ok(());
    }
    let error = Error::of(ErrorKind::Input, format!("there is no option {field:?}"));
    Err(match nearest(field, option_rows().map(|row| row.field)) {
        Some(near) => error.hint(format!("did you mean {near}?")),
        None => error,
    })
}

/// The merged documents of this kind, and a warning for each unknown field.
#[doc(hidden)]
pub fn read(
    config: &Config,
) -> Result<(KwokctlConfiguration, Additions, Vec<Diagnostic>), Diagnostic> {
    let Some(document) = config.merged(KIND) else {
        return Ok(Default::default());
    };
    // Two readings, since a flattened struct would lose the lines of its fields and their lenient forms.
    let (configuration, first) = document.decode()?;
    let (
        AddedFields {
            options,
            components,
        },
        second,
    ) = document.decode()?;
    let covers = |outer: &UnknownField, inner: &UnknownField| {
        let rest = inner.path.strip_prefix(&outer.path);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    let mut warnings = Vec::new();
    for one in &first {
        for other in &second {
            if covers(other, one) && (one.nearest.is_some() || !covers(one, other)) {
                warnings.push(one.warning(&document));
            } else if covers(one, other) {
                warnings.push(other.warning(&document));
            }
        }
    }
    let by_name = |mut policy: Policy| (std::mem::take(&mut policy.name), policy);
    let mut policies: Policies = components.into_iter().map(by_name).collect();
    policies.retain(|_, policy| *policy != Policy::default());
    Ok((configuration, Additions { options, policies }, warnings))
}

/// The document from which [`read`] gives these back.
#[doc(hidden)]
pub fn to_value(
    configuration: &KwokctlConfiguration,
    Additions { options, policies }: &Additions,
) -> serde_json::Result<Value> {
    let mut value = serde_json::to_value(configuration)?;
    for (field, content) in serde_json::to_value(options)?
        .as_object()
        .into_iter()
        .flatten()
    {
        value["options"][field] = content.clone();
    }
    for (index, component) in configuration.components.iter().enumerate() {
        let policy = serde_json::to_value(policies.get(&component.name))?;
        for (field, content) in policy.as_object().into_iter().flatten() {
            value["components"][index][field] = content.clone();
        }
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_text(text: &str) -> (KwokctlConfiguration, Additions, Vec<Diagnostic>) {
        let documents = crate::yaml::read_documents(text.as_bytes(), "a.yaml").unwrap();
        read(&Config::from_documents(documents).unwrap()).unwrap()
    }

    #[test]
    fn a_field_is_unknown_only_if_neither_a_component_nor_a_policy_has_it() {
        let (configuration, added, warnings) = read_text(
            "apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokctlConfiguration
options: {etcdPrefx: /x, clock: virtual, heartbeats: off, strikt: true}
components:
- {name: a, role: webhook, ports: [{port: '1', hostPrt: 2}], readiness: {apiz: []}}
- {name: b, binry: x, certificats: []}
",
        );
        let mut hints: Vec<_> = warnings
            .into_iter()
            .map(|warning| crate::Error::from(warning).way_out().unwrap().to_owned())
            .collect();
        hints.sort();
        let meant = [
            "apis",
            "binary",
            "certificates",
            "etcdPrefix",
            "hostPort",
            "strict",
        ];
        assert_eq!(hints, meant.map(|name| format!("did you mean `{name}`?")));
        assert_eq!(added.policies["a"].role, policy::Role::Webhook);
        assert!(added.options.has_virtual_clock() && !added.options.has_heartbeats());

        let text = crate::yaml::to_string(&to_value(&configuration, &added).unwrap());
        assert_eq!(read_text(&text), (configuration, added, Vec::new()));
    }
}
