//! The Stage resource, as written in files and served by the CRD.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::kubelet_step::KubeletStep;

/// When an object of one kind looks like this, wait, then do these things.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Stage {
    pub api_version: String,
    pub kind: String,
    pub metadata: Value,
    pub spec: Spec,
    pub status: Value,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub resource_ref: ResourceRef,
    /// A stage without a selector matches nothing; an empty one matches everything.
    pub selector: Option<Selector>,
    pub weight: i64,
    pub weight_from: Option<Source>,
    pub delay: Option<Delay>,
    pub immediate_next_stage: bool,
    pub steps: Vec<Step>,
    /// The older form of `steps`, used only when there are none.
    pub next: Option<Next>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceRef {
    /// Despite the name, a whole apiVersion. Empty means `v1`.
    pub api_group: String,
    pub kind: String,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: BTreeMap<String, String>,
    pub match_annotations: BTreeMap<String, String>,
    pub match_expressions: Vec<MatchExpression>,
}

/// One of `jq`, the older top-level `key`, or `cel`, in that priority.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MatchExpression {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
    pub jq: Option<JqRequirement>,
    pub cel: Option<Expression>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JqRequirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Expression {
    pub expression: String,
}

/// A value read from the object: `cel`, `jq` or `expressionFrom` (jq), in that priority.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    pub cel: Option<Expression>,
    pub jq: Option<Expression>,
    pub expression_from: String,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Delay {
    pub duration_milliseconds: Option<i64>,
    pub duration_from: Option<Source>,
    /// The upper bound of the wait, not an addition to it.
    pub jitter_duration_milliseconds: Option<i64>,
    pub jitter_duration_from: Option<Source>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Step {
    pub event: Option<Event>,
    pub finalizers: Option<Finalizers>,
    pub delete: bool,
    pub patch: Option<Patch>,
    pub apply: Option<Apply>,
    pub kubelet: Option<KubeletStep>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Next {
    pub event: Option<Event>,
    pub finalizers: Option<Finalizers>,
    pub delete: bool,
    pub patches: Vec<Patch>,
    pub status_template: String,
    /// `status` when absent; an empty string means the main resource.
    pub status_subresource: Option<String>,
    pub status_patch_as: Option<Impersonation>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Event {
    pub r#type: String,
    pub reason: String,
    pub message: String,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Finalizers {
    pub add: Vec<FinalizerItem>,
    pub remove: Vec<FinalizerItem>,
    pub empty: bool,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FinalizerItem {
    pub value: String,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Patch {
    pub template: String,
    pub root: String,
    pub subresource: String,
    pub r#type: String,
    pub impersonation: Option<Impersonation>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Apply {
    pub template: String,
    pub subresource: String,
    pub r#type: String,
    pub impersonation: Option<Impersonation>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Impersonation {
    pub username: String,
}
