use std::collections::BTreeMap;

use jiff::Timestamp;
use kwok_api::kubelet_step::annotations::HOLD;
use kwok_api::object::{self, annotation, items};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kind::FailureKind;
use super::order::{FAIL, ORDER_KEYS};

pub const FAILING: &str = "kwok.sim/failing";
const VERSION: u32 = 1;

/// What admission lets a pod tolerate for five minutes, unless the pod says otherwise.
const OUTAGE_TAINTS: [&str; 2] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
];
const OUTAGE_SECONDS: i64 = 300;

/// A failure under way, and what it takes to undo it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    version: u32,
    #[serde(rename = "as")]
    kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// The annotations that it has set, as they were before.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub was: BTreeMap<String, Option<String>>,
    /// The allocatable amounts that it has taken.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub devices: BTreeMap<String, Value>,
    /// The limits that it has lifted from a pod's tolerations, in their order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub toleration_seconds: Vec<Option<i64>>,
    /// The pod was saved while it was being deleted, so its deletion is part of what is kept.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deleting: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_eviction: Option<Timestamp>,
    /// Why the simulator cannot carry it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}

impl Record {
    pub fn new(kind: FailureKind) -> Self {
        Self {
            version: VERSION,
            kind: kind.to_string(),
            ..Self::default()
        }
    }

    /// One that cannot be parsed is of no kind, and has nothing to undo.
    pub fn read(object: &Value) -> Option<Self> {
        annotation(object, FAILING).map(|text| serde_json::from_str(text).unwrap_or_default())
    }

    pub fn kind(&self) -> Option<FailureKind> {
        self.kind.parse().ok()
    }

    /// Notes the object's present value of an annotation that the failure is about to set.
    pub fn remember(&mut self, object: &Value, key: &str) {
        let before = || annotation(object, key).map(str::to_owned);
        self.was.entry(key.to_owned()).or_insert_with(before);
    }

    /// The value of [`FAILING`].
    pub fn text(&self) -> String {
        json!(self).to_string()
    }

    /// A pod's tolerations with their limits back, if any were lifted.
    pub fn tolerations(&self, pod: &Value) -> Option<Vec<Value>> {
        let mut tolerations = items(&pod["spec"]["tolerations"]).to_vec();
        for (toleration, seconds) in tolerations.iter_mut().zip(&self.toleration_seconds) {
            if let Some(seconds) = seconds.filter(|_| toleration["effect"] == "NoExecute") {
                toleration["tolerationSeconds"] = seconds.into();
            }
        }
        (!self.toleration_seconds.is_empty()).then_some(tolerations)
    }
}

/// Marks a saved node or pod so that its status stays as it is until it is healed. A pod that is
/// `on_unready_node` also tolerates that for good, or Kubernetes would evict it within minutes.
pub fn keep_as_saved(saved: &mut Value, on_unready_node: bool) {
    // A failure that was under way stays too, and the same healing undoes it.
    let mut record = Record::read(saved).unwrap_or_default();
    (record.version, record.kind) = (VERSION, FailureKind::AsSaved.to_string());
    (record.id, record.since, record.refused) = (String::new(), None, None);
    record.deleting = saved["kind"] == "Pod" && object::is_deleting(saved);
    record.remember(saved, HOLD);
    if on_unready_node && record.toleration_seconds.is_empty() && saved["spec"].is_object() {
        record.toleration_seconds = lift_limits(&mut saved["spec"]["tolerations"]);
    }
    let annotations = &mut saved["metadata"]["annotations"];
    let mut all = annotations.as_object().cloned().unwrap_or_default();
    all.retain(|key, _| !ORDER_KEYS.contains(&key.as_str()));
    all.insert(FAIL.into(), record.kind.as_str().into());
    all.insert(HOLD.into(), "true".into());
    all.insert(FAILING.into(), record.text().into());
    *annotations = all.into();
}

fn lift_limits(tolerations: &mut Value) -> Vec<Option<i64>> {
    let mut all = items(tolerations).to_vec();
    for taint in OUTAGE_TAINTS {
        let covers = |toleration: &Value| {
            [taint, ""].contains(&object::text(&toleration["key"]))
                && ["NoExecute", ""].contains(&object::text(&toleration["effect"]))
        };
        if !all.iter().any(covers) {
            all.push(json!({"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": OUTAGE_SECONDS}));
        }
    }
    let lift =
        |toleration: &mut Value| object::remove(toleration, "", "tolerationSeconds")?.as_i64();
    let limits = all.iter_mut().map(lift).collect();
    *tolerations = all.into();
    limits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_pod_tolerates_its_node_until_the_limits_are_put_back() {
        let own = json!({"key": OUTAGE_TAINTS[1], "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 2});
        let mut pod = json!({"kind": "Pod", "metadata": {}, "spec": {"tolerations": [own]}});
        keep_as_saved(&mut pod, true);
        assert!(!pod["spec"].to_string().contains("tolerationSeconds"));
        let once = pod.clone();
        keep_as_saved(&mut pod, true);
        assert_eq!(pod, once, "a snapshot of a kept pod is kept the same way");

        let record = Record::read(&pod).unwrap();
        assert_eq!(record.was, BTreeMap::from([(HOLD.to_owned(), None)]));
        let back = record.tolerations(&pod).unwrap();
        assert_eq!(
            (&back[0], &back[1]["tolerationSeconds"]),
            (&own, &json!(300))
        );
    }
}
