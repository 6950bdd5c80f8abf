//! Counting nodes and pods. Field numbers are those of Kubernetes' generated.proto.

use std::collections::{BTreeMap, HashMap};

use kwok_client::etcd::protobuf::{bytes, number};
use kwok_client::{Client, Resource};
use kwok_engine::failure::{FAIL, FailureKind, Order, Record};
use kwok_engine::kubelet::Resources;
use serde_json::{Map, Value, json};

use super::wire::{at, each_item, pairs, text};
use crate::Result;
use crate::failure::POOL_LABELS;

const METADATA: u64 = 1;
const SPEC: u64 = 2;
const STATUS: u64 = 3;

mod meta {
    pub(super) const NAME: u64 = 1;
    pub(super) const NAMESPACE: u64 = 3;
    pub(super) const DELETION_TIMESTAMP: u64 = 9;
    pub(super) const LABELS: u64 = 11;
    pub(super) const ANNOTATIONS: u64 = 12;
}

mod node {
    pub(super) const UNSCHEDULABLE: u64 = 4;
    pub(super) const ALLOCATABLE: u64 = 2;
    pub(super) const CONDITIONS: u64 = 4;
}

mod pod {
    pub(super) const CONTAINERS: u64 = 2;
    pub(super) const NODE_NAME: u64 = 10;
    pub(super) const SCHEDULER_NAME: u64 = 19;
    pub(super) const INIT_CONTAINERS: u64 = 20;
    pub(super) const OVERHEAD: u64 = 32;
    pub(super) const RESOURCES: u64 = 40;
    pub(super) const PHASE: u64 = 1;
    pub(super) const CONDITIONS: u64 = 2;
    pub(super) const CONTAINER_STATUSES: u64 = 8;
    pub(super) const INIT_CONTAINER_STATUSES: u64 = 10;
}

mod container {
    pub(super) const RESOURCES: u64 = 8;
    pub(super) const RESTART_POLICY: u64 = 24;
    pub(super) const REQUESTS: u64 = 2;
    pub(super) const WAITING_REASON: &[u64] = &[2, 1, 1];
}

mod condition {
    pub(super) const TYPE: u64 = 1;
    pub(super) const STATUS: u64 = 2;
    pub(super) const REASON: u64 = 5;
    pub(super) const MESSAGE: u64 = 6;
}

/// A cluster's nodes and pods in figures.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Census {
    /// For each pool, how many nodes are `Ready`, `Cordoned` (and Ready), `NotReady` or `Unknown`.
    /// The pool of nodes that have none is "".
    pub nodes: BTreeMap<String, BTreeMap<String, u64>>,
    /// How many pods are in each phase.
    pub pods: BTreeMap<String, u64>,
    /// The Running pods that are not ready.
    pub unready_pods: u64,
    /// The pods that are being deleted, in whatever phase.
    pub terminating_pods: u64,
    /// Each resource that nodes offer or their pods request.
    pub resources: BTreeMap<String, Fullness>,
    /// Why pods are Pending and how many, the commonest first.
    pub pending: Vec<(String, u64)>,
    /// The failures in force: those of nodes, and then those of pods.
    pub failures: Vec<Failing>,
}

/// How much of a resource is taken: in cores, bytes or pieces.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Fullness {
    /// By the pods that have a node and have not ended.
    pub requested: f64,
    /// On all nodes, whatever their state.
    pub allocatable: f64,
}

/// The objects that have one failure.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failing {
    /// Which failure.
    pub kind: FailureKind,
    /// Whether they are nodes, and not pods.
    pub are_nodes: bool,
    /// Sorted, and for pods as `namespace/name`.
    pub names: Vec<String>,
}

/// Most objects ask for or offer the same as many others, so each shape is worked out once.
type Shapes = HashMap<Vec<u8>, (Resources, u64)>;

#[derive(Default)]
struct Tally {
    census: Census,
    offers: Shapes,
    requests: Shapes,
    pending: HashMap<String, u64>,
}

pub(super) async fn take(client: &Client) -> Result<Census> {
    let mut tally = Tally::default();
    each_item(client, &Resource::nodes(), |node| tally.node(node)).await?;
    each_item(client, &Resource::pods(), |pod| tally.pod(pod)).await?;
    Ok(tally.finish())
}

impl Tally {
    fn node(&mut self, object: &[u8]) {
        let [metadata, spec, status] = [METADATA, SPEC, STATUS].map(|it| at(object, &[it]));
        let label = |key| pairs(metadata, meta::LABELS).find(|it| it.0 == key);
        let pool = POOL_LABELS
            .into_iter()
            .find_map(label)
            .unwrap_or_default()
            .1;
        let ready = find_condition(status, node::CONDITIONS, "Ready");
        let state = match text(ready, &[condition::STATUS]) {
            "True" if number(spec, node::UNSCHEDULABLE) != 0 => "Cordoned",
            "True" => "Ready",
            "False" => "NotReady",
            _ => "Unknown",
        };
        let pool = self
            .census
            .nodes
            .entry(String::from_utf8_lossy(pool).into_owned());
        *pool.or_default().entry(state.to_owned()).or_default() += 1;
        let shape = shape(bytes(status, node::ALLOCATABLE));
        let offer = || {
            let allocatable = amounts(status, node::ALLOCATABLE);
            (
                Resources::allocatable(&json!({"status": {"allocatable": allocatable}})),
                0,
            )
        };
        self.offers.entry(shape).or_insert_with(offer).1 += 1;
        self.note_failure(metadata, true);
    }

    fn pod(&mut self, object: &[u8]) {
        let [metadata, spec, status] = [METADATA, SPEC, STATUS].map(|it| at(object, &[it]));
        let phase = Some(text(status, &[pod::PHASE])).filter(|phase| !phase.is_empty());
        let phase = phase.unwrap_or("Pending");
        *self.census.pods.entry(phase.to_owned()).or_default() += 1;
        let is_deleting = bytes(metadata, meta::DELETION_TIMESTAMP).next().is_some();
        self.census.terminating_pods += u64::from(is_deleting);
        let has_node = !at(spec, &[pod::NODE_NAME]).is_empty();
        match phase {
            "Succeeded" | "Failed" => return,
            "Pending" => {
                let reason = why_pending(spec, status, has_node);
                *self.pending.entry(reason).or_default() += 1;
            }
            "Running" => {
                let ready = find_condition(status, pod::CONDITIONS, "Ready");
                self.census.unready_pods += u64::from(text(ready, &[condition::STATUS]) != "True");
            }
            _ => {}
        }
        if has_node {
            let shape = self.requests.entry(request_shape(spec));
            shape.or_insert_with(|| (requests(spec), 0)).1 += 1;
        }
        self.note_failure(metadata, false);
    }

    fn note_failure(&mut self, metadata: &[u8], is_node: bool) {
        let annotations = || pairs(metadata, meta::ANNOTATIONS);
        if !annotations().any(|(key, _)| key == FAIL) {
            return;
        }
        let all = annotations().map(|(key, value)| (key, String::from_utf8_lossy(value)));
        let object = json!({"metadata": {"annotations": Value::from_iter(all)}});
        let is_refused = Record::read(&object).is_some_and(|it| it.refused.is_some());
        let (Ok(Some(Order { kind, .. })), false) = (Order::read(&object, is_node), is_refused)
        else {
            return;
        };
        let [namespace, name] = [meta::NAMESPACE, meta::NAME].map(|it| text(metadata, &[it]));
        let name = kwok_api::object::join_key(namespace, name);
        let failures = &mut self.census.failures;
        match (failures.iter_mut()).find(|it| (it.kind, it.are_nodes) == (kind, is_node)) {
            Some(failing) => failing.names.push(name),
            None => failures.push(Failing {
                kind,
                are_nodes: is_node,
                names: vec![name],
            }),
        }
    }

    fn finish(self) -> Census {
        let mut census = self.census;
        for (name, total) in totals(&self.offers) {
            census.resources.entry(name).or_default().allocatable = total;
        }
        for (name, total) in totals(&self.requests) {
            census.resources.entry(name).or_default().requested = total;
        }
        census.pending = self.pending.into_iter().collect();
        (census.pending).sort_by(|one, other| (other.1, &one.0).cmp(&(one.1, &other.0)));
        census.failures.iter_mut().for_each(|it| it.names.sort());
        (census.failures).sort_by_key(|it| (!it.are_nodes, it.kind.to_string()));
        census
    }
}

fn totals(shapes: &Shapes) -> impl Iterator<Item = (String, f64)> {
    let mut totals = BTreeMap::<&str, i128>::new();
    for (resources, count) in shapes.values() {
        for (name, amount) in resources.amounts().filter(|it| it.1 != 0) {
            *totals.entry(name).or_default() += i128::from(amount) * i128::from(*count);
        }
    }
    totals.into_iter().map(|(name, total)| {
        let per_unit = if name == "cpu" { 1000.0 } else { 1.0 };
        (name.to_owned(), total as f64 / per_unit)
    })
}

fn find_condition<'a>(status: &'a [u8], field: u64, kind: &str) -> &'a [u8] {
    let found = bytes(status, field).find(|it| text(it, &[condition::TYPE]) == kind);
    found.unwrap_or_default()
}

fn shape<'a>(parts: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    parts.fold(Vec::new(), |mut shape, part| {
        shape.extend(part.len().to_le_bytes());
        shape.extend_from_slice(part);
        shape
    })
}

/// Everything that [`requests`] reads.
fn request_shape(spec: &[u8]) -> Vec<u8> {
    let parts = |kind: &'static [u8], field| {
        bytes(spec, field).flat_map(move |it| {
            [
                kind,
                at(it, &[container::RESOURCES]),
                at(it, &[container::RESTART_POLICY]),
            ]
        })
    };
    let containers = parts(b"app", pod::CONTAINERS).chain(parts(b"init", pod::INIT_CONTAINERS));
    let whole = [at(spec, &[pod::RESOURCES])].into_iter();
    shape(whole.chain(containers).chain(bytes(spec, pod::OVERHEAD)))
}

fn requests(spec: &[u8]) -> Resources {
    let resources =
        |owner, field| json!({"requests": amounts(at(owner, &[field]), container::REQUESTS)});
    let containers = |field| {
        Value::from_iter(bytes(spec, field).map(|it| {
            let policy = text(it, &[container::RESTART_POLICY]);
            json!({"resources": resources(it, container::RESOURCES), "restartPolicy": policy})
        }))
    };
    Resources::requests(&json!({"spec": {
        "containers": containers(pod::CONTAINERS),
        "initContainers": containers(pod::INIT_CONTAINERS),
        "overhead": amounts(spec, pod::OVERHEAD),
        "resources": resources(spec, pod::RESOURCES),
    }}))
}

fn amounts(message: &[u8], field: u64) -> Map<String, Value> {
    let amount = |(name, quantity): (&str, &[u8])| (name.to_owned(), text(quantity, &[1]).into());
    pairs(message, field).map(amount).collect()
}

fn why_pending(spec: &[u8], status: &[u8], has_node: bool) -> String {
    if has_node {
        let lists = [pod::INIT_CONTAINER_STATUSES, pod::CONTAINER_STATUSES].into_iter();
        let containers = lists.flat_map(|field| bytes(status, field));
        let mut reasons = containers.map(|it| text(it, container::WAITING_REASON));
        let reason = reasons.find(|reason| !reason.is_empty());
        return reason.unwrap_or("not started by its node").to_owned();
    }
    let scheduled = find_condition(status, pod::CONDITIONS, "PodScheduled");
    match [condition::REASON, condition::MESSAGE].map(|it| text(scheduled, &[it])) {
        ["", _] => format!("not tried yet by {}", text(spec, &[pod::SCHEDULER_NAME])),
        ["Unschedulable", message] if !message.is_empty() => without_counts(message),
        [reason, _] => reason.to_owned(),
    }
}

/// The scheduler's message counts nodes, so that pods with one trouble would have many.
fn without_counts(message: &str) -> String {
    let causes = message.split_once(" nodes are available: ");
    let causes = causes.map_or(message, |(_, causes)| causes);
    let causes = causes.split(". ").next().unwrap_or(causes);
    let causes = causes.trim_end_matches('.').split(", ").map(|cause| {
        let counted = cause.split_once(' ');
        let counted = counted.filter(|(count, _)| count.parse::<u64>().is_ok());
        counted.map_or(cause, |(_, cause)| cause)
    });
    let mut causes: Vec<_> = causes.collect();
    causes.sort_unstable();
    causes.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_trouble_is_one_reason_whatever_the_counts() {
        for message in [
            "0/3 nodes are available: 1 node(s) were unschedulable, 2 Insufficient nvidia.com/gpu. preemption: 0/3 nodes are available: 3 No victims.",
            "0/9 nodes are available: 2 Insufficient nvidia.com/gpu, 7 node(s) were unschedulable.",
        ] {
            let reason = "Insufficient nvidia.com/gpu, node(s) were unschedulable";
            assert_eq!(without_counts(message), reason);
        }
    }
}
