use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kwok_api::duration;
use kwok_api::kubelet_step::annotations::{BOOTED, EVICT, HOLD, KUBELET, PRESSURE};
use kwok_api::object::{self, annotation, items};
use kwok_client::{Error, Resource};
use kwok_engine::failure::{self, FailureKind, Order, Record};
use kwok_engine::machine;
use serde_json::{Value, json};

use super::devices;
use super::edit::Edit;
use crate::agents::agent::{Intent, Look, after};
use crate::agents::requests::{cached, event, list, merge, on_node, patch};
use crate::clock::api_time;
use crate::context::Context;
use crate::play::{Step, Write};

const STOPPED: &str = "stopped";
const SHUTTING_DOWN: &str = "shutting-down";
const RECLAIM_TAINT: &str = "kwok.sim/reclaim";
const NOTICE: Duration = Duration::from_secs(30);
const REBOOT: Duration = Duration::from_secs(20);
/// As often as a kubelet looks at its thresholds.
const EVICTION_INTERVAL: Duration = Duration::from_secs(10);
/// How long past its grace a pod can keep a node from powering off.
const STRAGGLING: Duration = Duration::from_secs(5);
const SECOND: Duration = Duration::from_secs(1);

/// What a node can be short of.
#[derive(Clone, Copy)]
struct Shortage {
    /// As the model's annotations name it.
    word: &'static str,
    condition: &'static str,
    resource: &'static str,
}

const MEMORY: Shortage = Shortage {
    word: "memory",
    condition: "MemoryPressure",
    resource: "memory",
};
const DISK: Shortage = Shortage {
    word: "disk",
    condition: "DiskPressure",
    resource: "ephemeral-storage",
};

/// For a failure that ends by itself.
pub(super) fn usual_time(kind: FailureKind, node: &Value) -> Option<Duration> {
    let own = || machine::boot_time(node).and_then(Result::ok);
    (kind == FailureKind::Reboot).then(|| own().unwrap_or(REBOOT))
}

/// Whether more follows its beginning.
pub(super) fn has_steps(kind: FailureKind) -> bool {
    use FailureKind::{DiskPressure, MemoryPressure, Reclaim, Shutdown};
    matches!(kind, Shutdown | Reclaim | MemoryPressure | DiskPressure)
}

pub(super) fn begin(edit: &mut Edit<'_>, order: &Order) {
    match order.kind {
        FailureKind::Silent | FailureKind::Reboot => edit.steer(KUBELET, STOPPED),
        FailureKind::NotReady => edit.steer(KUBELET, "not-ready"),
        FailureKind::Shutdown => edit.steer(KUBELET, SHUTTING_DOWN),
        FailureKind::MemoryPressure => edit.steer(PRESSURE, MEMORY.word),
        FailureKind::DiskPressure => edit.steer(PRESSURE, DISK.word),
        FailureKind::DeviceLoss => devices::lose(edit),
        FailureKind::Reclaim => {
            let mut taints = other_taints(edit.object);
            taints.push(json!({"key": RECLAIM_TAINT, "effect": "NoSchedule"}));
            edit.body["spec"] = json!({"taints": taints});
            let notice = duration::format(order.notice.unwrap_or(NOTICE));
            let message = format!("The machine will be reclaimed in {notice}");
            edit.after.push(event("Warning", "ReclaimNotice", message));
        }
        _ => edit.steer(HOLD, "true"),
    }
}

pub(super) fn end(edit: &mut Edit<'_>, now: Timestamp) {
    use FailureKind::{AsSaved, DeviceLoss, Reboot, Reclaim, Shutdown};
    let kind = edit.record.kind();
    if kind == Some(DeviceLoss) || kind == Some(AsSaved) && !edit.record.devices.is_empty() {
        devices::recover(edit);
    }
    let taints = other_taints(edit.object);
    if taints.len() < items(&edit.object["spec"]["taints"]).len() {
        (edit.before).push(patch(json!({"spec": {"taints": taints}})));
    }
    if matches!(kind, Some(Shutdown | Reboot | Reclaim)) && edit.record.was.contains_key(KUBELET) {
        // Before this second, in which its containers start again.
        let lately = now.checked_sub(SECOND).ok();
        edit.annotate(
            BOOTED,
            api_time(lately.max(edit.record.since).unwrap_or(now)),
        );
    }
}

fn other_taints(node: &Value) -> Vec<Value> {
    let mut taints = items(&node["spec"]["taints"]).to_vec();
    taints.retain(|taint| taint["key"] != RECLAIM_TAINT);
    taints
}

/// The next step of a failure under way.
pub(super) fn go_on(look: &Look<'_>, order: &Order, record: &Record) -> Option<Intent> {
    let (node, since) = (look.object, record.since?);
    let kubelet = annotation(node, KUBELET);
    match order.kind {
        FailureKind::MemoryPressure => Some(relieve(look, record, MEMORY)),
        FailureKind::DiskPressure => Some(relieve(look, record, DISK)),
        FailureKind::Shutdown if kubelet == Some(SHUTTING_DOWN) => {
            Some(power_off(look, since, |node| {
                let mut edit = Edit::new(node, Record::read(node).unwrap_or_default());
                edit.steer(KUBELET, STOPPED);
                edit.steps()
            }))
        }
        FailureKind::Reclaim => {
            let begins = after(since, order.notice.unwrap_or(NOTICE));
            Some(if look.now < begins {
                let waits_for = format!("the notice of its reclaim to end at {begins:.0}");
                Intent::wait(waits_for, Some(begins))
            } else if kubelet == Some(SHUTTING_DOWN) {
                power_off(look, begins, |_| vec![Step::Write(Write::Delete)])
            } else {
                let mut edit = Edit::new(node, record.clone());
                edit.steer(KUBELET, SHUTTING_DOWN);
                Intent::act("its shutdown to begin", edit.steps())
            })
        }
        _ => None,
    }
}

/// Does `last` once the pods of a node that began to shut down at `began` have ended.
fn power_off(look: &Look<'_>, began: Timestamp, last: fn(&Value) -> Vec<Step>) -> Intent {
    const WAITS_FOR: &str = "its pods to stop before it powers off";
    // Even an empty node first says that it is shutting down.
    let earliest = after(
        began,
        if object::is_ready(look.object) {
            STRAGGLING
        } else {
            SECOND
        },
    );
    if look.now < earliest {
        return Intent::wait(WAITS_FOR, Some(earliest));
    }
    let errand = Step::errand(move |context, node| async move {
        let is_awaited = |pod: &Value| {
            let grace = pod["spec"]["terminationGracePeriodSeconds"].as_u64();
            let time = Duration::from_secs(grace.unwrap_or(30)).saturating_add(STRAGGLING);
            context.clock.now() < after(began, time)
        };
        let pods = live_pods(&context, &node).await?;
        Ok(match pods.iter().any(is_awaited) {
            true => Vec::new(),
            false => last(&node),
        })
    });
    Intent::act(WAITS_FOR, vec![errand]).every(SECOND)
}

/// Evicts one pod in each interval.
fn relieve(look: &Look<'_>, record: &Record, shortage: Shortage) -> Intent {
    const WAITS_FOR: &str = "its next eviction";
    // The first waits a moment for the node's taint, or its replacement would land here again.
    let first = record.since.map(|since| after(since, SECOND));
    let next = record
        .last_eviction
        .map(|last| after(last, EVICTION_INTERVAL));
    let due = next.or(first).filter(|due| look.now < *due);
    if due.is_some() || !object::has_condition(look.object, shortage.condition) {
        return Intent::wait(WAITS_FOR, due);
    }
    let errand = Step::errand(move |context, node| evict(context, node, shortage));
    Intent::act(WAITS_FOR, vec![errand]).every(EVICTION_INTERVAL)
}

async fn evict(context: Arc<Context>, node: Value, shortage: Shortage) -> Result<Vec<Step>, Error> {
    let mut pods = live_pods(&context, &node).await?;
    pods.retain(|pod| {
        !object::is_deleting(pod)
            && annotation(pod, HOLD).is_none()
            && !matches!(annotation(pod, EVICT), Some("memory" | "disk"))
    });
    let Some(victim) = failure::next_victim(&pods, shortage.resource).cloned() else {
        return Ok(Vec::new());
    };
    // The node's write comes first and is conditional, so a healed node evicts nobody.
    let mut edit = Edit::new(&node, Record::read(&node).unwrap_or_default());
    edit.record.last_eviction = Some(context.clock.now());
    let message = format!("Attempting to reclaim {}", shortage.resource);
    (edit.after).push(event("Warning", "EvictionThresholdMet", message));
    edit.after.push(Step::errand(move |context, _| {
        let victim = victim.clone();
        async move {
            let metadata =
                json!({"uid": object::uid(&victim), "annotations": {EVICT: shortage.word}});
            let body = json!({"metadata": metadata});
            merge(&context, &Resource::pods(), &victim, &body).await?;
            Ok(Vec::new())
        }
    }));
    Ok(edit.steps())
}

async fn live_pods(context: &Context, node: &Value) -> Result<Vec<Value>, Error> {
    let mut pods =
        (list(context, cached(on_node(&Resource::pods(), node))).await?).unwrap_or_default();
    pods.retain(|pod| !matches!(object::phase(pod), "Succeeded" | "Failed"));
    Ok(pods)
}
