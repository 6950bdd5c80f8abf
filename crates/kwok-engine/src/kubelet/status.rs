//! Renders a pod's status over the stored one.
//!
//! Fields that older apiservers drop are only ever added to a write that is needed anyway.
//! Otherwise their absence would ask for the same write again and again.

use std::net::IpAddr;

use kwok_api::object::{items, text};
use serde_json::{Map, Value, json};

use super::behaviour::{digest, hash};
use super::clock;
use super::conditions::{self, OWNED};
use super::container::{Container, State};
use super::pod::Pod;
use super::role::Role;
use super::stop::{DEADLINE_MESSAGE, DEADLINE_REASON, Ending, FinalPhase};

type Object = Map<String, Value>;

/// The new status, unless it would be the stored one.
pub(super) fn render(
    pod: &Pod<'_>,
    ending: Option<Ending>,
    pod_ips: &mut dyn FnMut() -> Vec<String>,
) -> Option<Value> {
    let mut status = base(pod, phase(pod, ending));
    if ending.is_some_and(|ending| ending.done && ending.past_deadline) {
        status.insert("reason".into(), DEADLINE_REASON.into());
        status.insert("message".into(), DEADLINE_MESSAGE.into());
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

    let is_behind = pod
        .stored
        .get("observedGeneration")
        .zip(pod.metadata.get("generation"));
    let is_behind = is_behind.is_some_and(|(observed, current)| observed != current);
    (is_behind || Some(&status) != pod.stored.as_object()).then(|| finish(pod, status))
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
    let generation = pod.metadata.get("generation");
    let rank = |condition: &Value| OWNED.iter().position(|kind| condition["type"] == *kind);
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
        describe_run(&mut entry, container);
    }
    let mut previous = container.previous.as_ref();
    let waiting =
        |reason: &str, message: &str| json!({"waiting": {"reason": reason, "message": message}});
    let state = match &container.state {
        State::Creating if items(&pod.spec["initContainers"]).is_empty() => {
            json!({"waiting": {"reason": "ContainerCreating"}})
        }
        State::Creating => json!({"waiting": {"reason": "PodInitializing"}}),
        State::NoImage(error) => waiting(error.reason(), &error.message(container.image())),
        State::Running { since } => json!({"running": {"startedAt": clock::write(*since)}}),
        State::Exited(run) => {
            // The runtime clears away earlier attempts once one has succeeded.
            previous = previous.filter(|_| run.failed || container.restarts_after(run));
            json!({"terminated": run.report})
        }
        State::BackingOff(run, message) => {
            previous = Some(&run.report);
            match message.as_ref() {
                "" => container.stored["state"].clone(),
                message => waiting("CrashLoopBackOff", message),
            }
        }
        State::Lost => json!({"terminated": {
            "exitCode": 137,
            "reason": "ContainerStatusUnknown",
            "message": "The container could not be located when the pod was terminated",
            "startedAt": null,
            "finishedAt": null,
        }}),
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
fn describe_run(entry: &mut Object, container: &Container<'_>) {
    let (image, image_id) = resolve_image(container.image());
    entry.insert("image".into(), image.into());
    entry.insert("imageID".into(), image_id.into());
    entry.insert(
        "containerID".into(),
        container.behaviour.container_id(container.restarts).into(),
    );
    let resources = &container.spec["resources"];
    entry.insert(
        "resources".into(),
        resources.as_object().cloned().unwrap_or_default().into(),
    );
    if let Some(requests) = resources.get("requests") {
        entry.insert("allocatedResources".into(), requests.clone());
    }
}

/// The runtime's spelling of an image, and a digest reference for it.
fn resolve_image(image: &str) -> (String, String) {
    let (named, pinned) = image
        .split_once('@')
        .map_or((image, None), |(name, digest)| (name, Some(digest)));
    let (name, tag) = named
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((named, "latest"));
    let (registry, path) = name
        .split_once('/')
        .filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost")
        .unwrap_or(("docker.io", name));
    let library = if registry == "docker.io" && !path.contains('/') {
        "library/"
    } else {
        ""
    };
    let repository = format!("{registry}/{library}{path}");
    match pinned {
        Some(digest) => (
            format!("{repository}@{digest}"),
            format!("{repository}@{digest}"),
        ),
        None => (
            format!("{repository}:{tag}"),
            format!("{repository}@sha256:{}", digest(hash(&[&repository, tag]))),
        ),
    }
}
