//! What every kind of workload is read into.

use std::collections::BTreeMap;
use std::fmt;

use kwok_api::Quantity;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const GPU: &str = "nvidia.com/gpu";
pub(crate) const GPU_MODEL: &str = "nvidia.com/gpu.product";
/// Kubernetes' limit for a PriorityClass of one's own.
pub(super) const HIGHEST_PRIORITY: i64 = 1_000_000_000;
pub(super) const MOST_REPLICAS: i64 = 100_000;

/// One job. Its resources are those of each of its pods.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) duration: f64,
    pub(crate) cpu: Quantity,
    pub(crate) memory: Quantity,
    pub(crate) gpu: u32,
    /// Any of these will do; with none, any at all.
    pub(crate) gpu_models: Vec<String>,
    pub(crate) replicas: u32,
    pub(crate) priority: i32,
    /// The trace's other cells, for a template.
    pub(crate) columns: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) enum Work {
    Job(Row),
    Apply(Value),
    Delete(Value),
}

/// What rows add up to, by which a user sees that they were read as meant.
#[derive(Debug, Default)]
pub(crate) struct Demand {
    last_submission: f64,
    pods: u64,
    /// Of pods, CPUs, GiB and GPUs.
    hours: [f64; 4],
}

impl Demand {
    pub(super) fn add(&mut self, at: f64, row: &Row) {
        self.last_submission = self.last_submission.max(at);
        self.pods += u64::from(row.replicas);
        let gibibytes = row.memory.as_f64() / f64::from(1 << 30);
        let amounts = [1.0, row.cpu.as_f64(), gibibytes, row.gpu.into()];
        for (sum, amount) in self.hours.iter_mut().zip(amounts) {
            *sum += amount * f64::from(row.replicas) * row.duration / 3600.0;
        }
    }
}

impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [pods, cpus, gibibytes, gpus] = self.hours;
        write!(
            f,
            "{} pods, the last at {:.1} s, for {pods:.3} pod hours, {cpus:.3} CPU hours, {gibibytes:.3} GiB hours and {gpus:.3} GPU hours",
            self.pods, self.last_submission
        )
    }
}

pub(crate) fn priority_class(priority: i32) -> String {
    let sign = if priority < 0 { "minus-" } else { "" };
    format!("priority-{sign}{}", priority.unsigned_abs())
}

/// Calls `edit` on each pod and pod template in an object of any kind, and says how many there are.
pub(super) fn edit_pods(object: &mut Value, edit: &mut impl FnMut(&mut Value)) -> usize {
    if object["spec"]["containers"].is_array() {
        edit(object);
        return 1;
    }
    match object {
        Value::Object(fields) => fields.values_mut().map(|it| edit_pods(it, edit)).sum(),
        Value::Array(items) => items.iter_mut().map(|it| edit_pods(it, edit)).sum(),
        _ => 0,
    }
}

/// Sets a label or an annotation, whatever the metadata was before.
pub(super) fn set_metadata(object: &mut Value, section: &str, key: &str, value: &str) {
    let patch = serde_json::json!({"metadata": {section: {key: value}}});
    json_patch::merge(object, &patch);
}
