//! Turns the states of pods into their starts and ends, each with its drift.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use kwok_engine::kubelet::Resources;

use super::drift::{Drift, FINE_STEP, Opening, Round};
use super::seen::{self, Change, Disruption, JobKey, Phase};
use super::usage::Usage;
use crate::statistics::rounded;

const UNSCHEDULED: &str = "Not yet tried by a scheduler";
const STARTING: &str = "On a node, and not yet running";
const MOST_REASONS: usize = 200;
/// A pod that has restarted more often is not waited for.
const MOST_RESTARTS: u64 = 10;

#[derive(Clone, Copy, Debug)]
pub(super) enum PodEvent {
    Started(Drift),
    Succeeded(Drift),
    /// It failed, or is being deleted.
    Lost {
        drift: Drift,
        had_started: bool,
    },
    Disrupted(Disruption),
}

#[derive(Default)]
struct Pod {
    job: Option<JobKey>,
    requests: Resources,
    /// The node whose room it holds.
    node: Option<String>,
    /// The reason, and since when.
    pending: Option<(String, f64)>,
    /// When it was made, in which round, and how late.
    birth: (f64, u64, Drift),
    was_refused: bool,
    is_disrupted: bool,
    start: Option<Drift>,
    /// Once its job no longer counts on it; with the round of that.
    end: Option<(Drift, u64)>,
    restarts: u64,
    due: Option<f64>,
    horizon: f64,
}

impl Pod {
    fn start_drift(&self, at: f64, round: Round, pods: &Pods) -> Drift {
        let (born, birth_round, at_birth) = self.birth;
        if self.was_refused {
            // In no run could it start before it was made.
            let drift = pods.opening.handed_down(at, round).max(at_birth);
            drift.at_most(at_birth.total() + at - born)
        } else if pods.is_prompt || birth_round == round.serial {
            at_birth + Drift::lag(at - born)
        } else {
            at_birth + round.drift(at)
        }
    }

    /// What its end adds to the drift of its start. `node_drift` is that of a failure of its node.
    fn end_drift(&self, at: f64, round: Round, phase: Phase, node_drift: Drift) -> Drift {
        // Its time began a little before we heard of it.
        let slack = self.start.unwrap_or_default().lag + 0.1;

        match self
            .due
            .filter(|due| phase == Phase::Succeeded && *due <= at + slack)
        {
            Some(due) if due >= round.began || round.skipped == 0.0 => Drift::lag(at - due),
            // The simulator slept through the step that landed on it.
            Some(due) if round.began - due <= round.skipped + FINE_STEP => {
                Drift::step(round.began - due) + Drift::lag(at - round.began)
            }
            _ => node_drift + round.drift(at),
        }
    }
}

#[derive(Default)]
pub(super) struct Pods {
    pods: HashMap<String, Pod>,
    /// Microseconds and UIDs.
    ends: BTreeSet<(u64, String)>,
    pending_seconds: BTreeMap<String, f64>,
    pub(super) pending: usize,
    pub(super) opening: Opening,
    pub(super) is_prompt: bool,
}

fn microseconds(time: f64) -> u64 {
    (time * 1e6).ceil() as u64
}

impl Pods {
    pub(super) fn new(is_prompt: bool) -> Self {
        Self {
            is_prompt,
            ..Self::default()
        }
    }

    /// `at_birth` is how late it is, should it be new.
    pub(super) fn observe(
        &mut self,
        (at, round): (f64, Round),
        change: Change,
        seen: seen::Pod,
        at_birth: Drift,
        usage: &mut Usage,
    ) -> Vec<PodEvent> {
        let mut pod = self.pods.remove(&seen.uid).unwrap_or_else(|| Pod {
            birth: (at, round.serial, at_birth),
            ..Pod::default()
        });
        let mut events = Vec::new();
        let is_gone = change == Change::Deleted;
        let is_ending =
            is_gone || seen.is_deleting || matches!(seen.phase, Phase::Succeeded | Phase::Failed);
        pod.job.clone_from(&seen.job);
        pod.was_refused |= seen.refusal.is_some();
        if let Some(how) = seen.disruption.filter(|_| is_ending && !pod.is_disrupted) {
            pod.is_disrupted = true;
            events.push(PodEvent::Disrupted(how));
        }
        let has_run = matches!(seen.phase, Phase::Running | Phase::Succeeded);
        if has_run && pod.start.is_none() && pod.end.is_none() {
            let drift = pod.start_drift(at, round, self);
            pod.start = Some(drift);
            self.set_due(&mut pod, &seen.uid, seen.run_for.map(|length| at + length));
            events.push(PodEvent::Started(drift));
        } else if seen.restarts > pod.restarts
            && seen.restarts <= MOST_RESTARTS
            && pod.end.is_none()
        {
            self.set_due(&mut pod, &seen.uid, seen.run_for.map(|length| at + length));
            pod.horizon = at + seen.longest_life;
        }
        pod.restarts = seen.restarts;
        if is_ending && pod.end.is_none() {
            let node_drift = usage.nodes.get(&seen.node).map(|node| node.drift);
            let own = pod.end_drift(at, round, seen.phase, node_drift.unwrap_or_default());
            let drift = pod.start.unwrap_or_default() + own;
            pod.end = Some((drift, round.serial));
            self.set_due(&mut pod, &seen.uid, None);
            events.push(match seen.phase {
                Phase::Succeeded => PodEvent::Succeeded(drift),
                _ => PodEvent::Lost {
                    drift,
                    had_started: pod.start.is_some(),
                },
            });
        }
        let reason = match &seen.refusal {
            _ if has_run || is_ending => None,
            _ if !seen.node.is_empty() => Some(STARTING),
            Some(refusal) => Some(refusal.as_str()),
            None => Some(UNSCHEDULED),
        };
        self.set_pending(&mut pod, at, reason);
        let holds_room = !is_gone
            && !seen.node.is_empty()
            && matches!(seen.phase, Phase::Pending | Phase::Running);
        if holds_room && pod.node.is_none() {
            pod.horizon = at + seen.longest_life;
        }
        self.set_room(
            &mut pod,
            (at, round),
            holds_room.then_some(seen.node),
            seen.requests,
            usage,
        );
        if !is_gone {
            self.pods.insert(seen.uid, pod);
        }
        events
    }

    fn set_room(
        &mut self,
        pod: &mut Pod,
        (at, round): (f64, Round),
        node: Option<String>,
        requests: Resources,
        usage: &mut Usage,
    ) {
        if pod.node == node && pod.requests == requests {
            return;
        }
        if let Some(old) = &pod.node {
            usage.change(at, old, |node| node.taken.subtract(&pod.requests));
            // What is left of its grace may have ended within the skip.
            let drift = match pod.end {
                Some((drift, ended)) if ended == round.serial => drift,
                end => end.unwrap_or_default().0 + round.drift(at),
            };
            self.opening.note(at, round, drift);
        }
        if let Some(new) = &node {
            usage.change(at, new, |node| node.taken.add(&requests));
        }
        (pod.node, pod.requests) = (node, requests);
    }

    fn set_due(&mut self, pod: &mut Pod, uid: &str, due: Option<f64>) {
        let entry = |due| (microseconds(due), uid.to_owned());
        if let Some(old) = std::mem::replace(&mut pod.due, due) {
            self.ends.remove(&entry(old));
        }
        self.ends.extend(due.map(entry));
    }

    fn set_pending(&mut self, pod: &mut Pod, at: f64, reason: Option<&str>) {
        if let Some((old, since)) = pod.pending.take() {
            self.charge(&old, at - since);
            self.pending -= 1;
        }
        pod.pending = reason.map(|reason| (reason.to_owned(), at));
        self.pending += usize::from(reason.is_some());
    }

    pub(super) fn charge(&mut self, reason: &str, seconds: f64) {
        let has_room =
            self.pending_seconds.len() < MOST_REASONS || self.pending_seconds.contains_key(reason);
        let reason = if has_room { reason } else { "Other reasons" };
        *self.pending_seconds.entry(reason.to_owned()).or_default() += seconds.max(0.0);
    }

    pub(super) fn pending_seconds(&mut self, end: f64) -> BTreeMap<String, f64> {
        for (_, mut pod) in std::mem::take(&mut self.pods) {
            self.set_pending(&mut pod, end, None);
        }
        let reasons = self.pending_seconds.iter();
        reasons
            .map(|(reason, seconds)| (reason.clone(), rounded(*seconds)))
            .collect()
    }

    pub(super) fn next_end(&self) -> Option<f64> {
        self.ends.first().map(|(time, _)| *time as f64 / 1e6)
    }

    pub(super) fn forget_ends_until(&mut self, time: f64) {
        while self.next_end().is_some_and(|end| end <= time) {
            self.ends.pop_first();
        }
    }

    /// How many pods are live, if each of them is waiting for room or runs until a known time, and
    /// no other holds room.
    pub(super) fn live_if_settled(&self, now: f64) -> Option<u64> {
        let mut live = 0;
        for pod in self
            .pods
            .values()
            .filter(|pod| pod.end.is_none() || pod.node.is_some())
        {
            let waits = pod.was_refused && pod.node.is_none();
            if !waits && pod.due.is_none_or(|due| due <= now) {
                return None;
            }
            live += 1;
        }
        Some(live)
    }

    /// When the last pod of the chosen jobs should have ended.
    pub(super) fn horizon(&self, is_chosen: impl Fn(&JobKey) -> bool) -> f64 {
        let live = self.pods.values().filter(|pod| pod.end.is_none());
        let chosen = live.filter(|pod| pod.job.as_ref().is_some_and(&is_chosen));
        chosen
            .map(|pod| pod.horizon.max(pod.due.unwrap_or(0.0)))
            .fold(0.0, f64::max)
    }

    /// The jobs that have a pending pod which no node could hold.
    pub(super) fn too_large(&self, usage: &Usage) -> HashSet<JobKey> {
        let refused = self
            .pods
            .values()
            .filter(|pod| pod.was_refused && pod.pending.is_some());
        let hopeless = refused.filter(|pod| !usage.could_hold(&pod.requests));
        hopeless.filter_map(|pod| pod.job.clone()).collect()
    }
}
