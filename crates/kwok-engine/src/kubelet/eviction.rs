//! The reasons for which a kubelet ends a pod of its own accord.

use std::str::FromStr;
use std::time::Duration;

use kwok_api::Quantity;
use kwok_api::kubelet_step::Wait;
use kwok_api::object::{self, items, text};
use serde_json::Value;

use super::annotations::{Annotations, one_of};
use super::clock::{self, Nanos, SECOND};
use super::draw;
use super::resources::quantity;

/// Counted from a time that is rounded down, which makes it 10 to 15 s.
const NOTICED_AFTER: Wait = Wait::Between(Duration::from_secs(11), Duration::from_secs(15));

#[derive(Clone)]
pub(super) struct Verdict {
    pub at: Nanos,
    /// In place of the pod's own.
    pub grace: Option<Nanos>,
    pub reason: &'static str,
    pub message: String,
    /// The node is to blame, so the pod gets `DisruptionTarget`.
    pub disrupts: bool,
}

#[derive(Clone, Copy)]
enum Cause {
    NodeIsLowOn(&'static str),
    EmptyDir,
    EphemeralStorage,
}

impl FromStr for Cause {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let choices = [
            ("empty-dir", Self::EmptyDir),
            ("ephemeral-storage", Self::EphemeralStorage),
            ("memory", Self::NodeIsLowOn("memory")),
            ("disk", Self::NodeIsLowOn("ephemeral-storage")),
        ];
        one_of(text, &choices)
    }
}

pub(super) fn for_shutdown(now: Nanos) -> Verdict {
    Verdict {
        at: now,
        grace: None,
        reason: "Terminated",
        message: "Pod was terminated in response to imminent node shutdown.".into(),
        disrupts: true,
    }
}

/// The eviction that the pod's annotation asks for, now or later.
pub(super) fn annotated(
    pod: &Value,
    annotations: &mut Annotations<'_>,
    now: Nanos,
) -> Option<Verdict> {
    let evicted = |at, message, disrupts| Verdict {
        at,
        grace: Some(SECOND),
        reason: "Evicted",
        message,
        disrupts,
    };
    let (message, needed) = match annotations.get("evict")? {
        Cause::NodeIsLowOn(resource) => {
            let message = format!("The node was low on resource: {resource}. ");
            return Some(evicted(now, message, true));
        }
        Cause::EmptyDir => (over_empty_dir(&pod["spec"]), "an emptyDir with a sizeLimit"),
        Cause::EphemeralStorage => (over_total(&pod["spec"]), "a limit on ephemeral-storage"),
    };
    let Some(message) = message else {
        annotations.warn(
            "evict",
            format_args!("it has no effect on a pod without {needed}"),
        );
        return None;
    };
    let sandbox = object::condition(pod, "PodReadyToStartContainers");
    let started =
        clock::read(&sandbox["lastTransitionTime"]).filter(|_| sandbox["status"] == "True")?;
    let delay = draw::within(NOTICED_AFTER, draw::mix(draw::hash(&[object::uid(pod)])));
    Some(evicted(started.saturating_add(delay), message, false))
}

fn over_empty_dir(spec: &Value) -> Option<String> {
    items(&spec["volumes"]).iter().find_map(|volume| {
        let (name, limit) = (
            text(&volume["name"]),
            quantity(volume["emptyDir"].get("sizeLimit")?),
        );
        (!limit.is_zero())
            .then(|| format!("Usage of EmptyDir volume {name:?} exceeds the limit \"{limit}\". "))
    })
}

fn over_total(spec: &Value) -> Option<String> {
    let limit = |container: &Value| {
        container["resources"]["limits"]
            .get("ephemeral-storage")
            .map(quantity)
    };
    let (sidecars, inits): (Vec<_>, Vec<_>) =
        (items(&spec["initContainers"]).iter()).partition(|init| init["restartPolicy"] == "Always");
    let running = items(&spec["containers"])
        .iter()
        .chain(sidecars)
        .filter_map(limit);
    let total: Quantity = (inits.into_iter().filter_map(limit))
        .chain(running.reduce(|sum, limit| sum + limit))
        .max()?;
    Some(format!(
        "Pod ephemeral local storage usage exceeds the total limit of containers {total}. "
    ))
}
