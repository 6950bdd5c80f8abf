//! The kubelet's side of a Node: what its annotations mean for its pods and for its own status.

use std::str::FromStr;

use jiff::Timestamp;
use kwok_api::object::{self, items, text};
use serde_json::{Value, json};

use super::FIELD_MANAGER;
use super::annotations::{Annotations, Time, one_of};
use super::clock::{self, Nanos, SECOND};
use super::draw::{hash, mix};
use super::resources::Resources;

/// Without a lease, only its status shows that a node is alive.
const HEARTBEAT: Nanos = 20 * SECOND;

/// A condition's type, status, reason and message.
type Report = [&'static str; 4];

const HEALTHY: [Report; 4] = [
    [
        "MemoryPressure",
        "False",
        "KubeletHasSufficientMemory",
        "kubelet has sufficient memory available",
    ],
    [
        "DiskPressure",
        "False",
        "KubeletHasNoDiskPressure",
        "kubelet has no disk pressure",
    ],
    [
        "PIDPressure",
        "False",
        "KubeletHasSufficientPID",
        "kubelet has sufficient PID available",
    ],
    [
        "Ready",
        "True",
        "KubeletReady",
        "kubelet is posting ready status",
    ],
];
const LOW_MEMORY: Report = [
    "MemoryPressure",
    "True",
    "KubeletHasInsufficientMemory",
    "kubelet has insufficient memory available",
];
const LOW_DISK: Report = [
    "DiskPressure",
    "True",
    "KubeletHasDiskPressure",
    "kubelet has disk pressure",
];
const NOT_READY: Report = [
    "Ready",
    "False",
    "KubeletNotReady",
    "container runtime is down",
];
const SHUTTING_DOWN: Report = ["Ready", "False", "KubeletNotReady", "node is shutting down"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kubelet {
    Stopped,
    NotReady,
    ShuttingDown,
}

impl FromStr for Kubelet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let choices = [
            ("stopped", Self::Stopped),
            ("not-ready", Self::NotReady),
            ("shutting-down", Self::ShuttingDown),
        ];
        one_of(text, &choices)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pressure {
    pub memory: bool,
    pub disk: bool,
}

impl FromStr for Pressure {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut pressure = Self::default();
        for word in text.split(',') {
            match one_of(word, &[("memory", true), ("disk", false)])? {
                true => pressure.memory = true,
                false => pressure.disk = true,
            }
        }
        Ok(pressure)
    }
}

/// What a Node's annotations ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Failures {
    kubelet: Option<Kubelet>,
    pub pressure: Pressure,
    pub booted: Option<Nanos>,
}

impl Failures {
    fn read(annotations: &mut Annotations<'_>) -> Self {
        Self {
            kubelet: annotations.get("kubelet"),
            pressure: annotations.get("pressure").unwrap_or_default(),
            booted: annotations.get("booted").map(|Time(time)| time),
        }
    }

    pub(super) fn is_shutting_down(self) -> bool {
        self.kubelet == Some(Kubelet::ShuttingDown)
    }

    fn reports(self) -> impl Iterator<Item = Report> {
        let reports = [
            (self.pressure.memory, LOW_MEMORY),
            (self.pressure.disk, LOW_DISK),
            (self.kubelet == Some(Kubelet::NotReady), NOT_READY),
            (self.is_shutting_down(), SHUTTING_DOWN),
        ];
        reports
            .into_iter()
            .filter_map(|(holds, report)| holds.then_some(report))
    }
}

/// All that the model needs of a Node for its pods, small enough to keep for every node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeState {
    pub(super) failures: Failures,
    pub(super) allocatable: Resources,
    /// See [`Self::traits`]. Few pods are ever held against these, so they stay text.
    traits: Box<str>,
}

impl NodeState {
    pub fn of(node: &Value) -> Self {
        let traits = [
            &node["metadata"]["labels"],
            &node["spec"]["taints"],
            &node["status"]["nodeInfo"]["operatingSystem"],
        ];
        Self {
            failures: Failures::read(&mut Annotations::of(node)),
            allocatable: Resources::allocatable(node),
            traits: serde_json::to_string(&traits).unwrap_or_default().into(),
        }
    }

    /// Its labels, its taints and its operating system.
    pub(super) fn traits(&self) -> [Value; 3] {
        serde_json::from_str(&self.traits).unwrap_or_default()
    }

    /// Whether its annotations keep its kubelet from starting pods as usual.
    pub fn is_failing(&self) -> bool {
        self.failures.kubelet.is_some() || self.failures.pressure != Pressure::default()
    }

    /// Whether the pods that ran on the node as it was `before` need a step.
    pub fn stops_pods_since(&self, before: &Self) -> bool {
        let (now, before) = (self.failures, before.failures);
        now.is_shutting_down() && !before.is_shutting_down()
            || now.booted.is_some() && now.booted != before.booted
    }

    /// Whether a resize that waited for room on the node as it was `before` needs a step.
    pub fn resized_since(&self, before: &Self) -> bool {
        self.allocatable != before.allocatable
    }
}

pub(super) fn is_stopped(node: &Value) -> bool {
    Annotations::of(node).get("kubelet") == Some(Kubelet::Stopped)
}

/// What annotations make of an object, ahead of its stages.
#[derive(Debug, Default)]
pub struct Ruling {
    /// The whole new status, if it differs.
    pub status: Option<Value>,
    /// Why no stage may play, as a phrase for people.
    pub waiting_for: Option<&'static str>,
    pub wake: Option<Timestamp>,
    pub warnings: Vec<String>,
}

/// What `kwok.sim/hold` makes an object wait for.
pub const HELD: &str = "the annotation kwok.sim/hold to be removed";

/// Whether an object's status is to be left as it is.
pub fn is_held(object: &Value) -> bool {
    object::annotation(object, kwok_api::kubelet_step::annotations::HOLD) == Some("true")
}

/// `recovers`: an earlier ruling held the node's stages back, so what it shows has to be put right.
pub fn rule_node(node: &Value, now: Timestamp, recovers: bool, has_lease: bool) -> Ruling {
    let (now, mut annotations) = (clock::from_timestamp(now), Annotations::of(node));
    let failures = Failures::read(&mut annotations);
    let mut ruling = Ruling {
        warnings: annotations.into_node_warnings(),
        ..Ruling::default()
    };
    if is_held(node) {
        ruling.waiting_for = Some(HELD);
        return ruling;
    }
    // A stage has yet to give it a status.
    if items(&node["status"]["conditions"]).is_empty() {
        return ruling;
    }
    ruling.waiting_for = failures.reports().last().map(|[kind, ..]| match kind {
        "Ready" => "the annotation kwok.sim/kubelet to be removed",
        _ => "the annotation kwok.sim/pressure to be removed",
    });
    let (mut status, mut wake) = (None, failures.booted.filter(|booted| *booted > now));
    if ruling.waiting_for.is_some() || recovers || shows_own_failure(node) {
        let heard = clock::read(&object::condition(node, "Ready")["lastHeartbeatTime"]);
        let beat = (ruling.waiting_for.is_some() && !has_lease)
            .then(|| heard.unwrap_or(0).saturating_add(HEARTBEAT));
        wake = wake.into_iter().chain(beat).min();
        status = with_conditions(node, failures, now, beat.is_some_and(|due| due <= now));
    }
    if let Some(booted) = failures.booted.filter(|booted| *booted <= now) {
        let seed = hash(&[object::uid(node), &booted.to_string()]);
        let bytes = (u128::from(seed) << 64 | u128::from(mix(seed))).to_be_bytes();
        let id = uuid::Builder::from_random_bytes(bytes)
            .into_uuid()
            .to_string();
        if node["status"]["nodeInfo"]["bootID"] != id {
            let status = status.get_or_insert_with(|| node["status"].clone());
            json_patch::merge(status, &json!({"nodeInfo": {"bootID": id}}));
        }
    }
    Ruling {
        status,
        wake: wake.map(clock::to_timestamp),
        ..ruling
    }
}

fn shows(condition: &Value, [_, status, reason, message]: Report) -> bool {
    condition["status"] == status
        && condition["reason"] == reason
        && condition["message"] == message
}

/// A failure whose annotation went while the simulator was away.
fn shows_own_failure(node: &Value) -> bool {
    let mut writers = items(&node["metadata"]["managedFields"]).iter();
    writers.any(|entry| entry["manager"] == FIELD_MANAGER)
        && [LOW_MEMORY, LOW_DISK, NOT_READY, SHUTTING_DOWN]
            .into_iter()
            .any(|report| shows(object::condition(node, report[0]), report))
}

/// The status with the kubelet's four conditions, if one of them changes or a heartbeat is due.
fn with_conditions(
    node: &Value,
    failures: Failures,
    now: Nanos,
    beat_is_due: bool,
) -> Option<Value> {
    let wanted = HEALTHY.map(|healthy| {
        let mut failing = failures.reports();
        failing
            .find(|report| report[0] == healthy[0])
            .unwrap_or(healthy)
    });
    let is_shown = |report: &Report| shows(object::condition(node, report[0]), *report);
    if !beat_is_due && wanted.iter().all(is_shown) {
        return None;
    }
    let mut conditions = items(&node["status"]["conditions"]).to_vec();
    for [kind, status, reason, message] in wanted {
        let stored = object::condition(node, kind);
        let since = stored
            .get("lastTransitionTime")
            .filter(|_| text(&stored["status"]) == status);
        let condition = json!({
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message,
            "lastHeartbeatTime": clock::write(now),
            "lastTransitionTime": since.cloned().unwrap_or_else(|| clock::write(now)),
        });
        match conditions.iter_mut().find(|stored| stored["type"] == kind) {
            Some(stored) => *stored = condition,
            None => conditions.push(condition),
        }
    }
    let mut status = node["status"].clone();
    status["conditions"] = conditions.into();
    Some(status)
}

/// What a node of Kubernetes 1.`minor` declares, among the features that the model has.
pub fn declared_features(minor: u32) -> &'static [&'static str] {
    match minor {
        ..36 => &[],
        _ => &[
            "InPlacePodLevelResourcesVerticalScaling",
            "InPlacePodVerticalScalingInitContainers",
            "RestartAllContainersOnContainerExits",
        ],
    }
}
