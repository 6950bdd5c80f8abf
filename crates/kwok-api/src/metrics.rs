//! The specs of Metric, ResourceUsage and ClusterResourceUsage. Expressions are CEL.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::Quantity;
use crate::pod_rules::PodSelector;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MetricSpec {
    /// Starts with `/metrics`; a segment `{nodeName}` stands for any node.
    pub path: String,
    pub metrics: Vec<Family>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Family {
    pub name: String,
    pub help: String,
    /// `counter`, `gauge` or `histogram`.
    pub kind: String,
    /// `node` (the default), `pod` or `container`.
    pub dimension: String,
    pub labels: Vec<Label>,
    pub value: String,
    pub buckets: Vec<Bucket>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Label {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Bucket {
    pub le: f64,
    /// The count in this bucket alone.
    pub value: String,
    /// Not shown, but counted in the buckets above it.
    pub hidden: bool,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UsageSpec {
    pub selector: PodSelector,
    pub usages: Vec<ContainerUsage>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ContainerUsage {
    pub containers: Vec<String>,
    /// By resource name, such as `cpu`.
    pub usage: BTreeMap<String, UsageValue>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UsageValue {
    /// Wins over `expression`.
    pub value: Option<Quantity>,
    pub expression: Option<String>,
}
