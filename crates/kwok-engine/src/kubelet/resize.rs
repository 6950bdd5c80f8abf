//! In-place resize: new requests are first set aside on the node, and a step later applied.

use kwok_api::object::items;
use serde_json::{Value, json};

use super::admission::shortage;
use super::clock::{Moment, NEVER, STEP};
use super::container::Container;
use super::pod::{Pod, RESIZE_IN_PROGRESS, Resize};
use super::resources::{Resources, allocation, quantity};
use super::role::Role;

const RESIZABLE: [&str; 2] = ["cpu", "memory"];

fn differ(wanted: &Value, shown: &Value, name: &str) -> bool {
    wanted[name] != shown[name] && quantity(&wanted[name]) != quantity(&shown[name])
}

/// Whether a container's or a pod's status shows other amounts of a resource than its spec asks for.
fn is_unapplied(spec: &Value, status: &Value, name: &str) -> bool {
    let Some(shown) = status.get("resources") else {
        return false;
    };
    ["requests", "limits"]
        .iter()
        .any(|list| differ(&spec["resources"][list], &shown[list], name))
}

fn is_behind(spec: &Value, status: &Value) -> bool {
    let allocated = allocation(status).filter(|_| status["resources"].is_object());
    allocated.is_some_and(|allocated| {
        RESIZABLE.iter().any(|name| {
            is_unapplied(spec, status, name)
                || differ(&spec["resources"]["requests"], allocated, name)
        })
    })
}

/// Finds out where a resize stands. Nothing but this makes the status take new resources for a run under way.
pub(super) fn begin(pod: &mut Pod<'_>) {
    let whole_pod = pod.spec["resources"].is_object() && is_behind(pod.spec, pod.stored);
    let behind = || {
        let containers = pod
            .containers
            .iter()
            .filter(|it| it.role != Role::Ephemeral);
        containers.filter(|it| is_behind(it.spec, it.stored))
    };
    pod.resize = if !whole_pod && behind().next().is_none() {
        Resize::Settled
    } else if let Some((reason, message)) = lack_of_room(pod) {
        pod.notes.expect(NEVER, || match reason {
            "Deferred" => format!("room for its resize: {message}"),
            _ => format!("a resize that its node can hold: {message}"),
        });
        Resize::Pending(reason, message)
    } else if whole_pod || behind().any(|it| it.running_since().is_some()) {
        let shown = &pod.condition(RESIZE_IN_PROGRESS)["lastTransitionTime"];
        Resize::InProgress(
            pod.memory
                .refine(Moment::Resizing, shown)
                .unwrap_or(pod.now),
        )
    } else {
        Resize::Applied
    };
}

/// Only what grows is checked, since a node that is not strict may be overfull already.
fn lack_of_room(pod: &Pod<'_>) -> Option<(&'static str, String)> {
    let (wanted, held) = (
        Resources::requests(pod.input.pod),
        Resources::allocated(pod.spec, pod.stored),
    );
    let mut growing = RESIZABLE
        .into_iter()
        .filter(|name| wanted.get(name) > held.get(name))
        .peekable();
    growing.peek()?;
    let (allocatable, neighbours) = pod.room();
    let allocatable = allocatable?;
    let mut figures = growing.map(|name| {
        let [requested, used, capacity] =
            [&wanted, &neighbours.used, allocatable].map(|it| it.get(name).unwrap_or(0));
        (name, requested, used, capacity)
    });
    let infeasible = figures
        .clone()
        .rfind(|(_, requested, _, capacity)| requested > capacity);
    if let Some((name, requested, _, capacity)) = infeasible {
        let message = format!(
            "Node didn't have enough capacity: {name}, requested: {requested}, capacity: {capacity}"
        );
        return Some(("Infeasible", message));
    }
    let message = figures
        .find_map(|(name, requested, used, capacity)| shortage(name, requested, used, capacity))?;
    Some(("Deferred", message))
}

/// Whether the resize is due, and this run cannot take it.
pub(super) fn needs_restart(pod: &Pod<'_>, container: &Container<'_>) -> bool {
    matches!(pod.resize, Resize::InProgress(since) if since.saturating_add(STEP) <= pod.now)
        && container.running_since().is_some()
        && !container.just_started
        && container.role != Role::Init
        && items(&container.spec["resizePolicy"]).iter().any(|policy| {
            let name = policy["resourceName"].as_str().unwrap_or_default();
            policy["restartPolicy"] == "RestartContainer"
                && is_unapplied(container.spec, container.stored, name)
        })
}

/// Applies a resize that is due, once the restarts that it needs are over.
pub(super) fn finish(pod: &mut Pod<'_>) {
    let Resize::InProgress(since) = pod.resize else {
        return;
    };
    let due = since.saturating_add(STEP);
    if pod.now < due {
        return pod
            .notes
            .expect(due, || "its resize to be applied".to_owned());
    }
    if pod.containers.iter().any(|it| needs_restart(pod, it)) {
        return;
    }
    pod.resize = Resize::Applied;
    let spec = pod.spec;
    pod.notes.event(None, "Normal", "ResizeCompleted", || {
        let lists = ["initContainers", "containers"].into_iter().filter(|list| !items(&spec[list]).is_empty());
        let lists = lists.map(|list| {
            let summary = |it: &Value| json!({"name": it["name"], "resources": it.get("resources").unwrap_or(&json!({}))});
            format!("{list:?}:{}", items(&spec[list]).iter().map(summary).collect::<Value>())
        });
        format!("Pod resize completed: {{{}}}", lists.collect::<Vec<_>>().join(","))
    });
}
