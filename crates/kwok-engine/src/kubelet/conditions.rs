//! The five conditions that a kubelet owns.

use kwok_api::object::{items, text};
use serde_json::{Value, json};

use super::clock::{self, Nanos};
use super::container::Container;
use super::pod::Pod;
use super::role::Role;
use super::stop::{Ending, FinalPhase};

/// In the order in which a kubelet lists them, after everyone else's.
pub(super) const OWNED: [&str; 5] = [
    "PodReadyToStartContainers",
    "Initialized",
    "Ready",
    "ContainersReady",
    "PodScheduled",
];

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
    conditions
}

fn set(conditions: &mut Vec<Value>, kind: &str, wanted: Condition, now: Nanos) {
    let position = conditions
        .iter()
        .position(|it| it["type"] == kind)
        .unwrap_or_else(|| {
            conditions.push(json!({"type": kind, "lastProbeTime": null}));
            conditions.len() - 1
        });
    let Some(condition) = conditions[position].as_object_mut() else {
        return;
    };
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
