//! The kubelet model: what a real kubelet would report for a pod, as a pure function.
//!
//! [`step`] reads where each container stands from the pod's own status, lets time pass up to
//! `now`, and renders the result. The caller writes [`Outcome::status`] and calls again on the
//! reply, until no status is returned; then it deletes or waits as the outcome says.

mod admission;
mod annotations;
mod behaviour;
mod clock;
mod conditions;
mod container;
pub(crate) mod draw;
mod eviction;
mod image;
mod kill;
mod launch;
mod mirror;
mod node;
mod notes;
mod pod;
mod probe;
mod resize;
mod resources;
mod restart;
mod role;
mod sources;
mod start;
mod status;
mod stop;
mod surroundings;
mod upstream_delays;

use jiff::Timestamp;
use kwok_api::kubelet_step::annotations::STRICT;
use kwok_api::kubelet_step::{KubeletStep, Wait};
use kwok_api::object::{annotation, items};
use serde_json::Value;

#[doc(hidden)]
pub use self::admission::tolerates;
pub(crate) use self::admission::{is_critical, is_extended};
pub use self::clock::Memory;
#[doc(hidden)]
pub use self::mirror::{is_mirror, next_mirror};
#[doc(hidden)]
pub use self::node::{HELD, NodeState, Ruling, declared_features, is_held, rule_node};
use self::pod::Pod;
pub use self::resources::Resources;
#[doc(hidden)]
pub use self::surroundings::{Found, HostPort, Need, Neighbours, Source, Surroundings};

/// The field manager under which the model's statuses are written.
pub const FIELD_MANAGER: &str = "kwok-kubelet";
/// The field manager under which stages write.
pub const STAGE_FIELD_MANAGER: &str = "kwok";

/// Everything that one step depends on.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub pod: &'a Value,
    pub node: NodeView<'a>,
    /// The step that handed the pod to the model.
    pub step: &'a KubeletStep,
    pub now: Timestamp,
    /// A stage is waiting on this pod, so no container exits by itself.
    pub hold_exit: bool,
    /// A stage has written the status (see [`written_by_stage`]), so the model handles only the
    /// pod's deadline and deletion.
    pub stage_wrote_status: bool,
    /// How long the app containers of a Job's pod run unless something says otherwise.
    pub job_run_for: Wait,
    /// From the last outcome that took effect. Without it, times are good to one second.
    pub memory: Option<&'a Memory>,
}

/// What the model needs to know of the pod's node.
#[derive(Clone, Copy, Default)]
pub struct NodeView<'a> {
    /// The node's addresses, primary first; see [`host_ips`].
    pub ips: &'a [String],
    /// See [`is_strict`].
    pub strict: bool,
    /// Read only when a pod is admitted strictly, or is to grow. `None` lets it.
    pub room: Option<Room<'a>>,
}

/// What a node offers, and what its other live pods have asked for.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    pub allocatable: &'a Resources,
    pub used: &'a Resources,
}

/// What to do about a pod now. If the write fails, drop the whole outcome and step again.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The whole new status, if it differs from the pod's.
    pub status: Option<Value>,
    /// To send from source `kubelet` once the status is written, or at once if there is none.
    pub events: Vec<Event>,
    /// Annotations that cannot be read. Every step repeats them, so limit their rate.
    pub warnings: Vec<String>,
    /// Delete the pod with a grace of 0 and a UID precondition. Never set beside a status.
    pub delete: bool,
    /// When to step again if the pod does not change first.
    pub wake: Option<Timestamp>,
    /// To hand back in the next [`Input`]. Absent once the pod has settled.
    pub memory: Option<Memory>,
    /// What the model is waiting for, as a phrase for people.
    pub waiting_for: String,
}

/// An event about the pod.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    /// `Normal` or `Warning`.
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub reason: String,
    pub message: String,
    /// For `involvedObject.fieldPath`; empty if the event is about the whole pod.
    pub field_path: String,
}

/// Decides what happens to a pod next. `pod_ips` is called at most once, when the pod needs
/// addresses, and returns them primary first.
pub fn step(input: Input<'_>, pod_ips: &mut dyn FnMut() -> Vec<String>) -> Outcome {
    step_among(input, Surroundings::default(), pod_ips)
}

/// As [`step`], for a caller that knows the pod's node, its neighbours and the objects that it needs.
#[doc(hidden)]
pub fn step_among<'a>(
    input: Input<'a>,
    around: Surroundings<'a>,
    pod_ips: &mut dyn FnMut() -> Vec<String>,
) -> Outcome {
    let mut pod = Pod::read(input, around);
    let has_ended = pod.is_terminal()
        && !pod.has_live_containers()
        && !admission::is_rejected_and_deleted(&pod);
    if has_ended || pod.is_being_removed() || pod.deletion.is_some() && pod.is_mirror() {
        return pod.at_rest();
    }
    if let Some(status) = around
        .earlier_mirror
        .filter(|_| pod.stored["startTime"].is_null() && pod.is_mirror())
    {
        return pod.into_outcome(Some(status.clone()));
    }
    if let Some(rejection) = admission::reject(&mut pod) {
        return rejection;
    }
    if pod.deletion.is_none() && !pod.is_terminal() && !input.stage_wrote_status {
        start::advance(&mut pod);
    }
    let ending = stop::advance(&mut pod);
    let silent = input.stage_wrote_status
        && !ending.is_some_and(|ending| ending.done || ending.past_deadline);
    let status = if silent {
        None
    } else {
        status::render(&pod, ending, pod_ips)
    };
    pod.into_outcome(status)
}

/// Whether the pod's `managedFields` show a stage's write to its status.
pub fn written_by_stage(pod: &Value) -> bool {
    items(&pod["metadata"]["managedFields"])
        .iter()
        .any(|entry| entry["manager"] == STAGE_FIELD_MANAGER && entry["subresource"] == "status")
}

/// Whether a Node asks for strict behaviour.
pub fn is_strict(node: &Value) -> bool {
    annotation(node, STRICT) == Some("true")
}

/// Whether a Node's kubelet is stopped. Its pods must not be stepped meanwhile.
pub fn is_stopped(node: &Value) -> bool {
    node::is_stopped(node)
}

/// A Node's addresses as its pods report them: one per family, internal ones first.
pub fn host_ips(node: &Value) -> Vec<String> {
    let addresses = items(&node["status"]["addresses"]);
    let of_type = |kind: &'static str| {
        addresses
            .iter()
            .filter(move |address| address["type"] == kind)
    };
    let all = of_type("InternalIP").chain(of_type("ExternalIP"));
    status::one_per_family(all.filter_map(|address| address["address"].as_str()))
}
