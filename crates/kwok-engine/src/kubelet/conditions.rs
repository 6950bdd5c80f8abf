//! The conditions that a kubelet owns.

use kwok_api::object::{items, text};
use serde_json::{Map, Value, json};

use super::clock::{self, Nanos};
use super::container::Container;
use super::pod::{Pod, RESIZE_IN_PROGRESS, RESIZE_PENDING, Resize};
use super::role::Role;
use super::stop::{Ending, FinalPhase};

const RESTARTING_ALL: &str = "AllContainersRestarting";

/// The five that every pod has.
const OWNED: [&str; 5] = [
    "PodReadyToStartContainers",
    "Initialized",
    "Ready",
    "ContainersReady",
    "PodScheduled",
];

/// A condition's place among the kubelet's, which stand after everyone else's.
pub(super) fn rank(condition: &Value) -> Option<usize> {
    let order = [RESIZE_PENDING, RESIZE_IN_PROGRESS]
        .into_iter()
        .chain(OWNED);
    order
        .chain([RESTARTING_ALL])
        .position(|kind| condition["type"] == kind)
}

/// The reasons with which the model itself turns a condition False.
const OWN_REASONS: [&str; 5] = [
    "ContainersNotInitialized",
    "ContainersNotReady",
    "ReadinessGatesNotReady",
    "PodFailed",
    "PodCompleted",
];

#[derive(Clone)]
struct Condition {
    holds: bool,
    reason: Option<&'static str>,
    message: Option<String>,
    /// The transition time to restore if another writer has flipped or dropped the condition.
    since: Nanos,
}

impl Condition {
    fn met(since: Nanos) -> Self {
        Condition {
            holds: true,
            reason: None,
            message: None,
            since,
        }
    }

    fn because(pod: &Pod<'_>, reason: &'static str, message: &str) -> Self {
        Condition {
            holds: true,
            ..Self::unmet(pod, Some(reason), Some(message.to_owned()))
        }
    }

    fn unmet(pod: &Pod<'_>, reason: Option<&'static str>, message: Option<String>) -> Self {
        Condition {
            holds: false,
            reason,
            message,
            since: pod.now,
        }
    }
}

/// The stored conditions with the kubelet's brought up to date. Their order is kept.
pub(super) fn render(pod: &Pod<'_>, ending: Option<Ending>) -> Vec<Value> {
    let mut conditions = items(&pod.stored["conditions"]).to_vec();
    let final_phase = ending.and_then(|ending| ending.final_phase);
    if !pod.is_strict() && ending.is_none() {
        for gate in gates(pod).filter(|gate| pod.condition(gate).is_null() && !OWNED.contains(gate))
        {
            set(&mut conditions, gate, Condition::met(pod.now), pod.now);
        }
    }
    let containers_ready = containers_ready(pod, final_phase);
    let wanted = [
        sandbox(pod, ending),
        initialized(pod, final_phase, ending),
        ready(pod, &containers_ready, &conditions),
        containers_ready,
        Condition::met(pod.admitted),
    ];
    for (kind, wanted) in OWNED.into_iter().zip(wanted) {
        set(&mut conditions, kind, wanted, pod.now);
    }
    let has_ended = ending.is_some_and(|ending| ending.done);
    resizing(pod, has_ended, &mut conditions);
    if pod.containers.iter().any(Container::may_restart_all) {
        set(
            &mut conditions,
            RESTARTING_ALL,
            restarting_all(pod, ending),
            pod.now,
        );
    }
    if let Some(verdict) = pod.verdict.as_ref().filter(|it| it.disrupts && has_ended) {
        let wanted = Condition::because(pod, "TerminationByKubelet", &verdict.message);
        let set = set(&mut conditions, "DisruptionTarget", wanted, pod.now);
        if let Some((set, generation)) = set
            .zip(pod.metadata.get("generation"))
            .filter(|_| !pod.is_mirror())
        {
            set.insert("observedGeneration".into(), generation.clone());
        }
    }
    conditions
}

fn resizing(pod: &Pod<'_>, has_ended: bool, conditions: &mut Vec<Value>) {
    let wanted = match &pod.resize {
        _ if has_ended => None,
        Resize::Unexamined => return,
        Resize::Settled | Resize::Applied => None,
        Resize::Pending(reason, message) => {
            Some((RESIZE_PENDING, Condition::because(pod, reason, message)))
        }
        Resize::InProgress(since) => Some((RESIZE_IN_PROGRESS, Condition::met(*since))),
    };
    let kept = wanted.as_ref().map(|(kind, _)| *kind);
    conditions.retain(|it| match text(&it["type"]) {
        kind @ (RESIZE_PENDING | RESIZE_IN_PROGRESS) => Some(kind) == kept,
        _ => true,
    });
    if let Some(set) = wanted.and_then(|(kind, wanted)| set(conditions, kind, wanted, pod.now))
        && set.get("lastProbeTime").is_none_or(Value::is_null)
    {
        set.insert("lastProbeTime".into(), clock::write(pod.now));
    }
}

fn restarting_all(pod: &Pod<'_>, ending: Option<Ending>) -> Condition {
    let is_cause = |it: &Container<'_>| {
        it.stopped_run()
            .is_some_and(|run| it.restarts_all_after(run))
    };
    match ending.map(|ending| ending.final_phase) {
        Some(Some(FinalPhase::Succeeded)) => Condition::unmet(pod, Some("PodCompleted"), None),
        Some(Some(FinalPhase::Failed)) => Condition::unmet(pod, Some("PodFailed"), None),
        None if pod.containers.iter().any(is_cause) => Condition::because(
            pod,
            "RestartAllContainersStarted",
            "container exited with restart policy rule",
        ),
        _ => Condition::unmet(pod, None, None),
    }
}

fn set<'a>(
    conditions: &'a mut Vec<Value>,
    kind: &str,
    wanted: Condition,
    now: Nanos,
) -> Option<&'a mut Map<String, Value>> {
    let position = conditions
        .iter()
        .position(|it| it["type"] == kind)
        .unwrap_or_else(|| {
            conditions.push(json!({"type": kind, "lastProbeTime": null}));
            conditions.len() - 1
        });
    let condition = conditions[position].as_object_mut()?;
    let status = if wanted.holds { "True" } else { "False" };
    if condition
        .get("status")
        .is_none_or(|stored| stored != status)
    {
        let was_own = condition
            .get("reason")
            .is_some_and(|reason| OWN_REASONS.contains(&text(reason)));
        let since = if was_own { now } else { wanted.since.min(now) };
        condition.insert("status".into(), status.into());
        condition.insert("lastTransitionTime".into(), clock::write(since));
    }
    for (field, value) in [
        ("reason", wanted.reason.map(str::to_owned)),
        ("message", wanted.message),
    ] {
        match value {
            Some(value) => condition.insert(field.into(), value.into()),
            None => condition.remove(field),
        };
    }
    Some(condition)
}

fn gates<'a>(pod: &Pod<'a>) -> impl Iterator<Item = &'a str> {
    items(&pod.spec["readinessGates"])
        .iter()
        .map(|gate| text(&gate["conditionType"]))
}

fn names<'a>(containers: impl Iterator<Item = &'a Container<'a>>) -> String {
    containers
        .map(|container| container.name)
        .collect::<Vec<_>>()
        .join(" ")
}

fn sandbox(pod: &Pod<'_>, ending: Option<Ending>) -> Condition {
    if pod.has_sandbox() && !ending.is_some_and(|ending| ending.done) {
        Condition::met(
            pod.containers
                .iter()
                .filter_map(Container::started_at)
                .min()
                .unwrap_or(pod.now),
        )
    } else {
        Condition::unmet(pod, None, None)
    }
}

fn initialized(
    pod: &Pod<'_>,
    final_phase: Option<FinalPhase>,
    ending: Option<Ending>,
) -> Condition {
    let met = Condition::met(pod.initialized.unwrap_or(pod.now));
    if final_phase == Some(FinalPhase::Succeeded) {
        return Condition {
            reason: Some("PodCompleted"),
            ..met
        };
    }
    let stopped = ending.is_some_and(|ending| ending.done);
    if pod.initialized.is_some() && !stopped || pod.with_role(Role::App).any(Container::has_run) {
        return met;
    }
    let incomplete = names(
        pod.containers
            .iter()
            .filter(|container| match container.role {
                Role::Init => !container.succeeded(),
                Role::Sidecar => !pod.is_started(container),
                Role::App | Role::Ephemeral => false,
            }),
    );
    if incomplete.is_empty() {
        return met;
    }
    let message = format!("containers with incomplete status: [{incomplete}]");
    Condition::unmet(pod, Some("ContainersNotInitialized"), Some(message))
}

fn containers_ready(pod: &Pod<'_>, final_phase: Option<FinalPhase>) -> Condition {
    match final_phase {
        Some(FinalPhase::Succeeded) => return Condition::unmet(pod, Some("PodCompleted"), None),
        Some(FinalPhase::Failed) => return Condition::unmet(pod, Some("PodFailed"), None),
        None => {}
    }
    let serving = || pod.with_role(Role::Sidecar).chain(pod.with_role(Role::App));
    let unready = names(serving().filter(|container| !pod.is_ready(container)));
    if !unready.is_empty() {
        let message = format!("containers with unready status: [{unready}]");
        return Condition::unmet(pod, Some("ContainersNotReady"), Some(message));
    }
    let stored = pod.condition("ContainersReady");
    let since = clock::read(&stored["lastTransitionTime"]).filter(|_| stored["status"] == "True");
    let since = since.or_else(|| {
        serving()
            .filter_map(|it| it.ready_at().max(it.running_since()))
            .max()
    });
    Condition::met(since.unwrap_or(pod.now))
}

fn ready(pod: &Pod<'_>, containers_ready: &Condition, conditions: &[Value]) -> Condition {
    if !containers_ready.holds {
        return containers_ready.clone();
    }
    let mut since = containers_ready.since;
    let mut unmet = Vec::new();
    for gate in gates(pod) {
        match conditions
            .iter()
            .find(|condition| condition["type"] == gate)
        {
            None => unmet.push(format!(
                "corresponding condition of pod readiness gate {gate:?} does not exist."
            )),
            Some(condition) if condition["status"] == "True" => {
                since = since.max(clock::read(&condition["lastTransitionTime"]).unwrap_or(0));
            }
            Some(condition) => unmet.push(format!(
                "the status of pod readiness gate {gate:?} is not \"True\", but {}",
                text(&condition["status"])
            )),
        }
    }
    if unmet.is_empty() {
        Condition::met(since)
    } else {
        Condition::unmet(pod, Some("ReadinessGatesNotReady"), Some(unmet.join(", ")))
    }
}
