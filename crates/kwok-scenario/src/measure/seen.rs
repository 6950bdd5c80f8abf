//! The little that is kept of a watch event.

use kwok_api::duration;
use kwok_api::object::{self, items, text};
use kwok_engine::kubelet::Resources;
use serde_json::Value;

use crate::input::objects::{JOB_LABEL, Pods, RUN_FOR};
use crate::input::pools::POOL_LABEL;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Added,
    Modified,
    Deleted,
}

#[derive(Debug)]
pub(crate) enum Seen {
    Node(Node),
    Job(Job),
    Pod(Pod),
}

/// Which job an object belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum JobKey {
    /// One that a workload's row made.
    Serial(u64),
    /// The UID of any other Job or lone pod.
    Uid(String),
}

fn serial(object: &Value) -> Option<JobKey> {
    Some(JobKey::Serial(
        object::label(object, JOB_LABEL)?.parse().ok()?,
    ))
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(super) name: String,
    pub(super) pool: String,
    pub(super) allocatable: Resources,
    pub(super) is_ready: bool,
    /// The taints of a node that is not ready have gone too.
    pub(super) is_usable: bool,
    pub(super) taints: usize,
    /// An autoscaler or a drain has marked it.
    pub(super) is_leaving: bool,
}

#[derive(Debug)]
pub(crate) struct Job {
    pub(super) key: JobKey,
    pub(super) name: String,
    pub(super) pods: Pods,
    pub(super) is_complete: bool,
    pub(super) failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Disruption {
    Preempted,
    Evicted,
}

#[derive(Debug)]
pub(crate) struct Pod {
    pub(super) uid: String,
    pub(super) name: String,
    pub(super) job: Option<JobKey>,
    /// No controller would replace it.
    pub(super) is_lone: bool,
    pub(super) node: String,
    pub(super) requests: Resources,
    pub(super) phase: Phase,
    pub(super) is_deleting: bool,
    pub(super) disruption: Option<Disruption>,
    /// Why the scheduler will not place it.
    pub(super) refusal: Option<String>,
    pub(super) restarts: u64,
    /// How long its containers run, if that is one fixed time.
    pub(super) run_for: Option<f64>,
    /// How long it can take to end, once it has a node. 0 if it does not end by itself.
    pub(super) longest_life: f64,
}

impl Seen {
    pub(crate) fn node(node: &Value) -> Self {
        let has_taint = |keys: &[&str]| {
            items(&node["spec"]["taints"])
                .iter()
                .any(|taint| keys.contains(&text(&taint["key"])))
        };
        Self::Node(Node {
            name: object::name(node).to_owned(),
            pool: object::label(node, POOL_LABEL)
                .unwrap_or_default()
                .to_owned(),
            allocatable: Resources::allocatable(node),
            is_ready: object::is_ready(node),
            is_usable: object::is_ready(node)
                && !has_taint(&[
                    "node.kubernetes.io/not-ready",
                    "node.kubernetes.io/unreachable",
                ]),
            taints: items(&node["spec"]["taints"]).len(),
            is_leaving: node["spec"]["unschedulable"] == true
                || has_taint(&["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"]),
        })
    }

    pub(crate) fn job(job: &Value) -> Self {
        let reason = || text(&object::condition(job, "Failed")["reason"]).to_owned();
        Self::Job(Job {
            key: serial(&job["spec"]["template"])
                .unwrap_or_else(|| JobKey::Uid(object::uid(job).to_owned())),
            name: object::key(job),
            pods: Pods::of_job(job),
            is_complete: object::has_condition(job, "Complete"),
            failure: object::has_condition(job, "Failed").then(reason),
        })
    }

    pub(crate) fn pod(pod: &Value) -> Self {
        let mut owners = items(&pod["metadata"]["ownerReferences"]).iter();
        let controller = owners.find(|owner| owner["controller"] == true);
        let longest_life = longest_life(pod);
        let is_timed = object::annotation(pod, RUN_FOR).is_some() && longest_life > 0.0;
        let owner = match controller {
            Some(owner) => (owner["kind"] == "Job").then(|| text(&owner["uid"])),
            None => is_timed.then(|| object::uid(pod)),
        };
        let scheduled = object::condition(pod, "PodScheduled");
        let disruption = object::condition(pod, "DisruptionTarget");
        let containers = items(&pod["status"]["containerStatuses"]).iter();
        let run_for = object::annotation(pod, RUN_FOR).and_then(|it| duration::parse(it).ok());
        Self::Pod(Pod {
            uid: object::uid(pod).to_owned(),
            name: object::key(pod),
            job: serial(pod).or(owner.map(|uid| JobKey::Uid(uid.to_owned()))),
            is_lone: controller.is_none(),
            node: text(&pod["spec"]["nodeName"]).to_owned(),
            requests: Resources::requests(pod),
            phase: match object::phase(pod) {
                "Running" => Phase::Running,
                "Succeeded" => Phase::Succeeded,
                "Failed" => Phase::Failed,
                _ => Phase::Pending,
            },
            is_deleting: object::is_deleting(pod),
            disruption: match text(&disruption["reason"]) {
                _ if pod["status"]["reason"] == "Evicted" => Some(Disruption::Evicted),
                _ if disruption["status"] != "True" => None,
                "PreemptionByScheduler" => Some(Disruption::Preempted),
                _ => Some(Disruption::Evicted),
            },
            refusal: (scheduled["status"] == "False").then(|| refusal(scheduled)),
            restarts: containers
                .filter_map(|it| it["restartCount"].as_u64())
                .max()
                .unwrap_or(0),
            run_for: run_for.map(|it| it.as_secs_f64()),
            longest_life,
        })
    }
}

fn longest_life(pod: &Value) -> f64 {
    /// For a pod whose end a stage or a flag decides.
    const UNKNOWN: f64 = 86400.0;
    let run_for = object::annotation(pod, RUN_FOR);
    if pod["spec"]["restartPolicy"] == "Always" || run_for == Some("never") {
        return 0.0;
    }
    let annotations = pod["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flatten();
    let waits = annotations
        .filter(|(key, _)| key.starts_with(RUN_FOR) || key.starts_with("kwok.sim/start-after"));
    let longest =
        |(_, wait): (_, &Value)| duration::parse(text(wait).rsplit("..").next()?.trim()).ok();
    let known: f64 = waits.filter_map(longest).map(|it| it.as_secs_f64()).sum();
    known + if run_for.is_some() { 1.0 } else { UNKNOWN }
}

/// The scheduler's reasons without their counts of nodes, so that like ones add up.
fn refusal(condition: &Value) -> String {
    let message = text(&condition["message"]);
    let Some((_, reasons)) = message.split_once("nodes are available: ") else {
        let whole = if message.is_empty() {
            text(&condition["reason"])
        } else {
            message
        };
        return whole.chars().take(200).collect();
    };
    let reasons = reasons
        .split(". ")
        .next()
        .unwrap_or_default()
        .trim_end_matches('.');
    let mut reasons: Vec<&str> = reasons
        .split(", ")
        .map(|it| it.trim_start_matches(char::is_numeric).trim())
        .collect();
    reasons.sort_unstable();
    reasons.dedup();
    reasons.join(", ")
}
