//! Renders a pod's status over the stored one.
//!
//! Fields that older apiservers drop are only ever added to a write that is needed anyway.
//! Otherwise their absence would ask for the same write again and again.

use std::net::IpAddr;

use kwok_api::object::{items, text};
use serde_json::{Map, Value, json};

use super::clock::{self, STEP};
use super::conditions::{self, rank};
use super::container::{Container, State, Waiting, unlocated};
use super::image::Image;
use super::pod::{Pod, Resize};
use super::role::Role;
use super::stop::{DEADLINE_MESSAGE, DEADLINE_REASON, Ending, FinalPhase};

type Object = Map<String, Value>;

/// The new status, unless it would be the stored one.
pub(super) fn render(
    pod: &Pod<'_>,
    ending: Option<Ending>,
    pod_ips: &mut dyn FnMut() -> Vec<String>,
) -> Option<Value> {
    let (phase, has_ended) = (phase(pod, ending), ending.is_some_and(|ending| ending.done));
    let mut status = base(pod, phase);
    let cause = match &pod.verdict {
        _ if ending.is_some_and(|ending| ending.past_deadline) => {
            Some((DEADLINE_REASON, DEADLINE_MESSAGE))
        }
        Some(verdict) if phase == "Failed" => Some((verdict.reason, verdict.message.as_str())),
        _ => None,
    };
    if let Some((reason, message)) = cause.filter(|_| has_ended) {
        status.insert("reason".into(), reason.into());
        status.insert("message".into(), message.into());
    }
    if !status.contains_key("hostIP") {
        set_addresses(&mut status, "hostIP", pod.input.node.ips);
    }
    if !status.contains_key("podIP") {
        if pod.spec["hostNetwork"] == true {
            set_addresses(&mut status, "podIP", pod.input.node.ips);
        } else if pod.has_sandbox()
            && (ending.is_none() || pod.containers.iter().any(|it| it.just_started))
        {
            set_addresses(&mut status, "podIP", &pod_ips());
        }
    }
    for listed in [Role::Init, Role::App, Role::Ephemeral] {
        let containers = pod
            .containers
            .iter()
            .filter(|it| it.role.lists() == listed.lists());
        let mut entries: Vec<_> = containers.map(|container| entry(pod, container)).collect();
        if listed != Role::Init {
            entries.sort_by(|a, b| text(&a["name"]).cmp(text(&b["name"])));
        }
        if !entries.is_empty() {
            status.insert(listed.lists().1.into(), entries.into());
        }
    }
    status.insert("conditions".into(), conditions::render(pod, ending).into());

    let has_resources = pod.spec["resources"].is_object();
    if has_resources {
        resize(pod, &mut status, pod.spec, true);
    }

    let observed = pod.stored.get("observedGeneration").zip(generation(pod));
    let is_behind = observed.is_some_and(|(observed, current)| observed != current);
    if !is_behind && Some(&status) == pod.stored.as_object() {
        return None;
    }
    if has_resources && pod.has_sandbox() && !status.contains_key("resources") {
        apply(&mut status, pod.spec);
    }
    let was_stopped = pod.deletion.is_some() || cause.is_some();
    forget_attempts(pod, has_ended && !was_stopped, &mut status);
    Some(finish(pod, status))
}

/// A kubelet does not follow a mirror pod's spec.
fn generation<'a>(pod: &Pod<'a>) -> Option<&'a Value> {
    pod.metadata.get("generation").filter(|_| !pod.is_mirror())
}

/// The stored status with a phase and a start time.
pub(super) fn base(pod: &Pod<'_>, phase: &str) -> Object {
    let mut status = pod.stored.as_object().cloned().unwrap_or_default();
    status.insert("phase".into(), phase.into());
    if pod.stored["startTime"].is_null() {
        status.insert("startTime".into(), clock::write(pod.admitted));
    }
    status
}

/// Orders the conditions and notes the generation, in a status that is going to be written.
pub(super) fn finish(pod: &Pod<'_>, mut status: Object) -> Value {
    let generation = generation(pod);
    if let Some(Value::Array(conditions)) = status.get_mut("conditions") {
        conditions.sort_by_key(rank);
        if let Some(generation) = generation {
            for condition in conditions
                .iter_mut()
                .filter(|condition| rank(condition).is_some())
            {
                condition["observedGeneration"] = generation.clone();
            }
        }
    }
    status
        .extend(generation.map(|generation| ("observedGeneration".to_owned(), generation.clone())));
    status.into()
}

fn phase(pod: &Pod<'_>, ending: Option<Ending>) -> &'static str {
    match ending.filter(|ending| ending.done || pod.is_terminal()) {
        Some(Ending {
            final_phase: Some(FinalPhase::Succeeded),
            ..
        }) => "Succeeded",
        Some(_) => "Failed",
        None if pod.stored["phase"] == "Running"
            || pod.with_role(Role::App).all(Container::has_run) =>
        {
            "Running"
        }
        None => "Pending",
    }
}

/// The first address of each family, which is all that the apiserver accepts.
pub(super) fn one_per_family<'a>(addresses: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut kept: Vec<IpAddr> = Vec::new();
    for address in addresses.filter_map(|address| address.parse::<IpAddr>().ok()) {
        if kept
            .iter()
            .all(|other| other.is_ipv4() != address.is_ipv4())
        {
            kept.push(address);
        }
    }
    kept.iter().map(IpAddr::to_string).collect()
}

fn set_addresses(status: &mut Object, field: &str, addresses: &[String]) {
    let addresses = one_per_family(addresses.iter().map(String::as_str));
    if let Some(primary) = addresses.first() {
        status.insert(field.into(), primary.as_str().into());
        status.insert(
            format!("{field}s"),
            addresses.iter().map(|ip| json!({"ip": ip})).collect(),
        );
    }
}

fn entry(pod: &Pod<'_>, container: &Container<'_>) -> Value {
    let mut entry = container
        .stored
        .as_object()
        .cloned()
        .unwrap_or_else(|| first_entry(container));
    if container.just_started {
        describe_run(&mut entry, pod, container);
    } else if !container.has_run() {
        entry.insert("image".into(), container.image().into());
    }
    resize(
        pod,
        &mut entry,
        container.spec,
        container.running_since().is_some(),
    );
    let mut previous = container.previous.as_ref();
    let waiting = |waiting: &Waiting<'_>| {
        let fields = [("reason", waiting.reason), ("message", &waiting.message)];
        json!({"waiting": fields.into_iter().filter(|(_, text)| !text.is_empty()).collect::<Value>()})
    };
    let state = match &container.state {
        State::Creating => json!({"waiting": {"reason": pod.creating_reason()}}),
        State::Blocked(why) => waiting(why),
        State::Running { since } => json!({"running": {"startedAt": clock::write(*since)}}),
        State::Exited(run) => json!({"terminated": run.report}),
        State::Waiting(run, why) => {
            previous = Some(&run.report);
            waiting(why)
        }
        State::Lost => json!({"terminated": unlocated()}),
    };
    entry.insert("state".into(), state);
    entry.insert(
        "lastState".into(),
        previous.map_or_else(|| json!({}), |report| json!({"terminated": report})),
    );
    entry.insert("restartCount".into(), container.restarts.into());
    entry.insert("ready".into(), pod.is_ready(container).into());
    if container.role != Role::Ephemeral {
        entry.insert("started".into(), pod.is_started(container).into());
    }
    entry.into()
}

fn first_entry(container: &Container<'_>) -> Object {
    let mut entry = Object::new();
    entry.insert("name".into(), container.name.into());
    entry.insert("image".into(), container.image().into());
    entry.insert("imageID".into(), "".into());
    let mounts = items(&container.spec["volumeMounts"]);
    if !mounts.is_empty() {
        entry.insert(
            "volumeMounts".into(),
            mounts.iter().map(mount_status).collect(),
        );
    }
    entry
}

fn mount_status(mount: &Value) -> Value {
    let mut status = json!({"name": mount["name"], "mountPath": mount["mountPath"]});
    if mount["readOnly"] == true {
        let is_recursive = matches!(text(&mount["recursiveReadOnly"]), "Enabled" | "IfPossible");
        status["readOnly"] = true.into();
        status["recursiveReadOnly"] = if is_recursive { "Enabled" } else { "Disabled" }.into();
    }
    status
}

/// Adds what the runtime knows of a container once it has created it.
fn describe_run(entry: &mut Object, pod: &Pod<'_>, container: &Container<'_>) {
    let image = Image::parse(container.image());
    entry.insert("image".into(), image.name().into());
    entry.insert("imageID".into(), image.id().into());
    entry.insert(
        "containerID".into(),
        container.behaviour.container_id(container.restarts).into(),
    );
    if !(matches!(pod.resize, Resize::Pending(..)) && entry.contains_key("resources")) {
        apply(entry, container.spec);
    }
}

/// Copies a container's or a pod's requests into its status, as set aside on the node.
fn allocate(status: &mut Object, spec: &Value) {
    match spec["resources"].get("requests") {
        Some(requests) => status.insert("allocatedResources".into(), requests.clone()),
        None => status.remove("allocatedResources"),
    };
}

/// Likewise with its requests and limits, as in force.
fn apply(status: &mut Object, spec: &Value) {
    allocate(status, spec);
    let resources = spec["resources"].as_object().cloned().unwrap_or_default();
    status.insert("resources".into(), resources.into());
}

/// Brings the resources that a status shows as far as the resize has come.
fn resize(pod: &Pod<'_>, status: &mut Object, spec: &Value, is_running: bool) {
    match pod.resize {
        _ if !status.contains_key("resources") => {}
        Resize::InProgress(_) if is_running => allocate(status, spec),
        Resize::InProgress(_) | Resize::Applied => apply(status, spec),
        Resize::Unexamined | Resize::Settled | Resize::Pending(..) => {}
    }
}

/// The runtime clears away a container's earlier run once the next has ended, which shows from the next write on.
/// A pod that `has_finished` its work has had that write; one that was stopped has not.
fn forget_attempts(pod: &Pod<'_>, has_finished: bool, status: &mut Object) {
    let any_started = pod.containers.iter().any(|it| it.just_started);
    let cleared = pod.containers.iter().filter(|it| match &it.state {
        State::Exited(run) if it.previous.is_some() && !run.is_unlocated() => {
            let is_done = it.succeeded() && it.final_run().is_some();
            has_finished
                || run.finished.saturating_add(STEP) <= pod.now
                || is_done && (any_started || !it.just_exited)
        }
        _ => false,
    });
    for container in cleared {
        let entries = status
            .get_mut(container.role.lists().1)
            .and_then(Value::as_array_mut);
        for entry in entries
            .into_iter()
            .flatten()
            .filter(|it| it["name"] == container.name)
        {
            entry["lastState"] = json!({});
        }
    }
}
