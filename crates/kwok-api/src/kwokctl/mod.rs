//! `KwokctlConfiguration`: what `kwokctl create cluster` builds.

mod component;
mod options;
mod setting;

use serde::{Deserialize, Serialize};

pub use component::{
    Component, ComponentPatch, Env, ExtraArg, Health, MetricEndpoint, Port, Volume,
};
pub use options::{DEFAULT_COMPONENTS, DEFAULT_KUBE_VERSION, OptionInfo, Options};

pub const API_VERSION: &str = "config.kwok.x-k8s.io/v1alpha1";
pub const KIND: &str = "KwokctlConfiguration";

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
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

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Status {
    /// The version of kwokctl that created the cluster.
    pub version: String,
}
