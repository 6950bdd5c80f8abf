//! The explorer's hand in the proxy: counts the controller's writes, and strikes at the chosen ones.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::process::Pid;

use super::api::is_passing;
use super::controller::{Log, kill_group};
use super::fault::{Fault, Write};
use crate::lock;
use crate::proxy::{Before, Call, Gate, Meddler};

/// With no idle moment among them, so many repeats of a request, or so many requests, are a hot loop.
const MOST_REPEATS: usize = 1000;
const MOST_REQUESTS: usize = 20_000;

pub(super) struct Saboteur {
    pub(super) gate: Gate,
    log: Arc<Log>,
    state: Mutex<State>,
}

/// Of one run.
#[derive(Default)]
pub(super) struct State {
    /// The faults that have yet to strike.
    pub(super) pending: Vec<Fault>,
    pub(super) step: usize,
    pub(super) writes: Vec<Write>,
    /// How many of them the player has been told of.
    pub(super) told: usize,
    pub(super) requests: usize,
    pub(super) victim: Option<Pid>,
    /// Set when a write's fault has shut the gate.
    pub(super) has_blinded: bool,
    /// The resource version of the stale view.
    pub(super) past: Option<String>,
    pub(super) has_shown_past: bool,
    /// The requests since the cluster was last idle.
    pub(super) burst: HashMap<Option<String>, usize>,
}

impl Saboteur {
    pub(super) fn new(log: Arc<Log>) -> Self {
        Self {
            gate: Gate::default(),
            log,
            state: Mutex::default(),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// The first pending fault that is `wanted`, which is then spent.
    pub(super) fn take(&self, wanted: impl Fn(&Fault) -> bool) -> Option<Fault> {
        let mut state = self.state();
        let index = state.pending.iter().position(wanted)?;
        let fault = state.pending.remove(index);
        self.log.note(format_args!("FAULT {fault}"));
        Some(fault)
    }

    pub(super) fn hot_loop(&self) -> Option<String> {
        let state = self.state();
        let hot = state
            .burst
            .iter()
            .find_map(|(request, &count)| request.as_ref().filter(|_| count > MOST_REPEATS));
        match hot {
            Some(request) => Some(format!(
                "the controller repeats `{request}` without a pause"
            )),
            None => (state.burst.values().sum::<usize>() > MOST_REQUESTS)
                .then(|| "the controller sends requests without a pause".to_owned()),
        }
    }
}

impl Meddler for Saboteur {
    fn before(&self, call: &Call) -> Before {
        let mut state = self.state();
        state.requests += 1;
        *state.burst.entry(call.repetition()).or_default() += 1;
        // Kubernetes promises that every other list is up to date.
        let takes_any_version =
            call.verb == "list" && call.parameter("resourceVersion") == Some("0");
        Before {
            past: state.past.clone().filter(|_| takes_any_version),
            ..Before::default()
        }
    }

    fn loses_reply(&self, call: &Call, has_changed: bool) -> bool {
        let target = &call.target;
        let is_question = ["authentication.k8s.io", "authorization.k8s.io"]
            .contains(&target.group.as_str())
            || target.subresource == "token";
        if !has_changed || is_question || is_passing(&target.plural, &target.group) {
            return false;
        }
        self.log.note(format_args!("wrote: {call}"));
        let write = {
            let mut state = self.state();
            let in_step = state
                .writes
                .iter()
                .rev()
                .take_while(|it| it.step == state.step);
            let mut alike = in_step.filter(|it| it.verb == call.verb && it.target == *target);
            let write = Write {
                step: state.step,
                verb: call.verb.clone(),
                target: target.clone(),
                nth: alike.next().map_or(1, |last| last.nth + 1),
            };
            state.writes.push(write.clone());
            write
        };
        let strikes = |fault: Fault| self.take(|it| *it == fault).is_some();
        if strikes(Fault::HideAfter(write.clone())) {
            self.gate.shut();
            self.state().has_blinded = true;
        }
        let is_killed = strikes(Fault::Kill(write.clone()));
        if is_killed {
            // Under the lock, so that the group's id is not given up meanwhile.
            self.state().victim.into_iter().for_each(kill_group);
        }
        strikes(Fault::Lose(write)) || is_killed
    }

    fn showed_past(&self) {
        self.state().has_shown_past = true;
    }
}
