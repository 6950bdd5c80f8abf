//! What must hold after every write, and once everything has settled.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use kwok_api::object::{finalizers, is_deleting, is_past_grace, meta, phase, uid};
use serde_json::Value;

use super::objects::Objects;
use super::{FOREIGN_FINALIZER, NODES, OUR_FINALIZER, Player};
use crate::stats::Load;

pub(super) struct Checker {
    player: Player,
    pub violations: Vec<String>,
    pub created: HashMap<String, Timestamp>,
    /// Pods whose start was cut short for a reason that allows it.
    pub excused: HashSet<String>,
    /// Since when the pods of each deleted node must be left alone.
    pub absent: HashMap<String, Timestamp>,
    /// Pods that the simulator has made Running.
    pub started: HashSet<String>,
    start_events: Vec<String>,
}

fn has_ended(pod: &Value) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

fn holds(pod: &Value, finalizer: &str) -> bool {
    finalizers(pod).iter().any(|name| name == finalizer)
}

impl Checker {
    pub(super) fn new(player: Player) -> Self {
        let (created, absent) = Default::default();
        let (excused, started) = Default::default();
        Self {
            player,
            violations: Vec::new(),
            created,
            excused,
            absent,
            started,
            start_events: Vec::new(),
        }
    }

    fn require(&mut self, holds: bool, rule: &str, object: &Value) {
        if !holds {
            self.violations.push(format!("{rule}: {object}"));
        }
    }

    pub(super) fn event(&mut self, event: &Value) {
        self.require(
            event["type"] != "Warning",
            "no stage here deserves a warning",
            event,
        );
        self.start_events
            .extend(event["involvedObject"]["uid"].as_str().map(str::to_owned));
    }

    pub(super) fn simulator_wrote<'a>(
        &mut self,
        before: &Value,
        after: &Value,
        pods: impl Iterator<Item = &'a Value>,
        now: Timestamp,
    ) {
        let moved = phase(before) != phase(after);
        self.require(
            !(moved && has_ended(before)),
            "a terminal phase is final",
            after,
        );
        self.require(
            !(moved && phase(after) == "Pending"),
            "nothing goes back to Pending",
            after,
        );
        let kept = holds(before, FOREIGN_FINALIZER) == holds(after, FOREIGN_FINALIZER);
        self.require(kept, "the finalizers of others are theirs", after);
        self.require(
            before["metadata"]["labels"] == after["metadata"]["labels"],
            "the edits of others stand",
            after,
        );
        self.require(
            is_deleting(before) || !is_deleting(after),
            "only deleted pods are deleted",
            after,
        );

        let address = &after["status"]["podIP"];
        let shared = pods
            .filter(|other| uid(other) != uid(after))
            .any(|other| other["status"]["podIP"] == *address);
        self.require(
            address.is_null() || !shared,
            "no address is given twice",
            after,
        );
        let earlier = &before["status"]["podIP"];
        self.require(
            earlier.is_null() || earlier == address,
            "a pod keeps its address",
            after,
        );

        let orphaned = self
            .absent
            .get(after["spec"]["nodeName"].as_str().unwrap())
            .is_some_and(|since| now > *since);
        let untouched = before["status"] == after["status"]
            && before["metadata"]["deletionGracePeriodSeconds"]
                == after["metadata"]["deletionGracePeriodSeconds"];
        self.require(
            !orphaned || untouched,
            "an orphan gets no status write and no delete",
            after,
        );

        if moved && phase(after) == "Running" {
            let first = self.started.insert(uid(after).to_owned());
            self.require(first, "a pod starts once", after);
            self.require(!is_deleting(before), "a deleted pod does not start", after);
            if self.player == Player::Stages {
                let waited =
                    now.duration_since(self.created[uid(after)]) >= SignedDuration::from_secs(3);
                self.require(waited, "the stage's delay is kept", after);
                self.require(
                    after["status"]["message"] == uid(after),
                    "a pod gets no stage of its predecessor",
                    after,
                );
            }
        }
        if self.player == Player::Kubelet && is_past_grace(after) && !is_past_grace(before) {
            self.require(
                has_ended(before),
                "the terminal phase comes before the delete",
                after,
            );
        }
    }
}

pub(super) fn check_settled(
    objects: &Objects,
    checker: &mut Checker,
    pods_load: Load,
    now: Timestamp,
) {
    let pods = objects.all("Pod");
    for pod in &pods {
        let on_node = objects
            .get("Node", pod["spec"]["nodeName"].as_str().unwrap())
            .is_some();
        if is_deleting(pod) {
            checker.require(
                !holds(pod, OUR_FINALIZER),
                "our finalizer leaves a deleted pod, with or without a node",
                pod,
            );
            checker.require(
                !on_node || holds(pod, FOREIGN_FINALIZER),
                "a deleted pod goes",
                pod,
            );
        } else if on_node {
            checker.require(phase(pod) != "Pending", "every pod starts", pod);
        }
        if checker.player == Player::Stages
            && checker.started.contains(uid(pod))
            && !checker.excused.contains(uid(pod))
        {
            let finished =
                holds(pod, OUR_FINALIZER) && pod["metadata"]["annotations"]["finished"] == uid(pod);
            checker.require(finished, "a stage whose first step landed is finished", pod);
        }
    }
    let spurious = checker
        .start_events
        .iter()
        .any(|uid| !checker.started.contains(uid) && !checker.excused.contains(uid));
    checker.require(
        !spurious,
        "a stage that did not land sends no event",
        &Value::Null,
    );
    let shown = pods
        .iter()
        .filter(|pod| !pod["status"]["podIP"].is_null())
        .count();
    let load = format!("{pods_load:?}").into();
    checker.require(
        (shown..=pods.len()).contains(&pods_load.addresses),
        "addresses are known, and released",
        &load,
    );
    checker.require(
        pods_load.waiting + pods_load.queued == 0,
        "no timer outlives its reason",
        &load,
    );

    for node in NODES
        .iter()
        .filter_map(|name| objects.get("Node", name))
        .collect::<Vec<_>>()
    {
        let lease = objects
            .get("Lease", meta(&node, "name"))
            .unwrap_or_default();
        let renewed = lease["spec"]["renewTime"]
            .as_str()
            .unwrap_or_default()
            .parse::<Timestamp>()
            .unwrap_or_default();
        let fresh = now.duration_since(renewed) < SignedDuration::from_secs(55);
        let owned = lease["metadata"]["ownerReferences"][0]["uid"] == uid(&node);
        checker.require(
            fresh && owned,
            "every node has a fresh lease of its own",
            &lease,
        );
    }
}
