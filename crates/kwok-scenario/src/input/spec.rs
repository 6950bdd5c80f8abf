//! The scenario's file, field by field.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kwok_api::Quantity;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::units;

pub(crate) const API_VERSION: &str = "kwok.sim/v1alpha1";
pub(crate) const KIND: &str = "Scenario";

/// A length of time: seconds, or a duration such as `1h30m`.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct Span(pub(crate) f64);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        units::seconds(&text).map(Self)
    }
}

/// Nodes, a workload, and what to compare on them.
#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct Scenario {
    #[serde(default)]
    pub(crate) metadata: Metadata,
    pub(crate) spec: Spec,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
pub(crate) struct Metadata {
    /// The title of the results. By default the file's name.
    pub(crate) name: Option<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    /// Decides generated jobs, and which objects a share is drawn from.
    pub(crate) seed: u64,
    /// The longest skip of the virtual clock.
    pub(crate) step: Option<Span>,
    /// Ends each run at this time, in place of when the last job has ended.
    pub(crate) duration: Option<Span>,
    /// Options of every variant's cluster.
    pub(crate) options: BTreeMap<String, Value>,
    /// Configuration files of every variant's cluster.
    pub(crate) config: Vec<PathBuf>,
    pub(crate) node_pools: Vec<Pool>,
    pub(crate) workloads: Vec<Workload>,
    pub(crate) timeline: Vec<TimelineEntry>,
    pub(crate) variants: Vec<Variant>,
    /// CEL expressions over the results, which must all be true.
    pub(crate) expect: Vec<String>,
}

/// Nodes that are alike, or that come from one file.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Pool {
    pub(crate) name: String,
    pub(crate) replicas: Option<usize>,
    /// openb's node list, or Node objects.
    pub(crate) path: Option<PathBuf>,
    /// Given to the nodes in turn.
    pub(crate) zones: Option<Vec<String>>,
    #[serde(default)]
    pub(crate) allocatable: BTreeMap<String, Quantity>,
    #[serde(default)]
    pub(crate) labels: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) taints: Option<Vec<Taint>>,
    /// Of one node.
    pub(crate) price_per_hour: Option<f64>,
}

#[derive(Clone, Debug, Deserialize, serde::Serialize, JsonSchema)]
pub(crate) struct Taint {
    pub(crate) key: String,
    #[serde(default)]
    pub(crate) value: String,
    pub(crate) effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, Deserialize, serde::Serialize, JsonSchema)]
pub(crate) enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// One of `trace`, `generate` and `manifests`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Workload {
    pub(crate) trace: Option<Trace>,
    pub(crate) generate: Option<Generator>,
    pub(crate) manifests: Option<Manifests>,
    /// When it begins.
    pub(crate) at: Span,
    /// A Go template of the objects that stand for a job.
    pub(crate) template: Option<String>,
    /// A merge patch of the Job that stands for a job.
    pub(crate) patch: Option<Value>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Trace {
    /// A CSV of jobs, an openb, SWF or SimKube trace, or a recording.
    pub(crate) path: PathBuf,
    /// For SWF: the most processors in one pod.
    pub(crate) processors_per_pod: Option<u32>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(crate) struct Generator {
    pub(crate) jobs: u64,
    /// The time from one submission to the next. By default all come at once.
    pub(crate) arrival: Option<Distribution>,
    pub(crate) duration: Distribution,
    /// Each job takes one, drawn by weight.
    #[serde(default)]
    pub(crate) sizes: Vec<Size>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Distribution {
    Constant(Span),
    Exponential { mean: Span },
    Uniform { min: Span, max: Span },
    LogNormal { median: Span, sigma: f64 },
    Pareto { min: Span, max: Span, shape: f64 },
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Size {
    pub(crate) weight: Option<f64>,
    pub(crate) cpu: Option<Quantity>,
    pub(crate) memory: Option<Quantity>,
    pub(crate) gpu: u32,
    pub(crate) replicas: Option<u32>,
    pub(crate) priority: i32,
}

/// Kubernetes objects from a file, written in place, or both.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Manifests {
    pub(crate) path: Option<PathBuf>,
    pub(crate) objects: Vec<Value>,
}

/// A time, and one action.
#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct TimelineEntry {
    pub(crate) at: Span,
    pub(crate) apply: Option<Manifests>,
    pub(crate) patch: Option<ObjectPatch>,
    pub(crate) delete: Option<ObjectName>,
    pub(crate) resize: Option<Resize>,
    pub(crate) fail: Option<Failure>,
    pub(crate) heal: Option<Failure>,
    /// How long a failure lasts.
    pub(crate) r#for: Option<Span>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ObjectName {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ObjectPatch {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    /// A JSON merge patch.
    pub(crate) merge: serde_json::Map<String, Value>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct Resize {
    pub(crate) pool: String,
    pub(crate) replicas: usize,
}

/// As the flags of `kwokctl fail`. The selectors narrow each other.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Failure {
    /// By default `silent` for nodes, and `crash` for pods.
    pub(crate) kind: Option<String>,
    /// Selects pods, as a kind that only pods have does by itself.
    pub(crate) pods: bool,
    pub(crate) name: Option<String>,
    pub(crate) names: Vec<String>,
    pub(crate) pool: Option<String>,
    pub(crate) zone: Option<String>,
    /// A label selector.
    pub(crate) labels: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) all_namespaces: bool,
    /// Such as `10%` or `0.1`.
    pub(crate) share: Option<String>,
    pub(crate) count: Option<usize>,
    /// The warning before a `reclaim`.
    pub(crate) notice: Option<Span>,
}

/// One of the clusters to compare.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Variant {
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) options: BTreeMap<String, Value>,
    #[serde(default)]
    pub(crate) config: Vec<PathBuf>,
    /// As in a KwokctlConfiguration.
    #[serde(default)]
    pub(crate) components: Vec<Value>,
    /// As in a KwokctlConfiguration.
    #[serde(default)]
    pub(crate) components_patches: Vec<Value>,
    /// Changes to the pools of these names, and further pools.
    #[serde(default)]
    pub(crate) node_pools: Vec<Pool>,
}
