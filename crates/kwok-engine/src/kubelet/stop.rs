//! The end of a pod: its work is done, it is deleted or evicted, its deadline passes, or another
//! writer makes its phase terminal. Each stops what still runs in the same way.

use kwok_api::kubelet_step::Exit;
use kwok_api::object::text;

use super::clock::{self, NEVER, Nanos, SECOND};
use super::container::{Container, State};
use super::pod::Pod;
use super::role::Role;

pub(super) const DEADLINE_REASON: &str = "DeadlineExceeded";
pub(super) const DEADLINE_MESSAGE: &str =
    "Pod was active on the node longer than the specified deadline";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FinalPhase {
    Succeeded,
    Failed,
}

#[derive(Clone, Copy)]
pub(super) struct Ending {
    /// Nothing runs any more, so the terminal phase can be shown.
    pub done: bool,
    pub past_deadline: bool,
    /// What the conditions say. A pod that ends with an app that never ran fails without one.
    pub final_phase: Option<FinalPhase>,
}

/// Stops the containers once every one of them is due. Until then they all still read running.
pub(super) fn advance(pod: &mut Pod<'_>) -> Option<Ending> {
    let ended_by_another = pod.is_terminal();
    if ended_by_another {
        pod.deadline = NEVER;
    }
    if pod.now < pod.deadline && pod.deadline != NEVER {
        pod.notes
            .expect(pod.deadline, || "its active deadline".to_owned());
    }
    if let Some(later) = pod.verdict.take_if(|verdict| verdict.at > pod.now) {
        pod.notes.expect(later.at, || {
            "its eviction, for outgrowing its storage".to_owned()
        });
    }
    if !pod.input.stage_wrote_status && work_finished_at(pod).is_some() {
        pod.verdict = None;
    }
    let Some((signalled, killed)) = signal(pod) else {
        (pod.signalled, pod.killed) = (None, None);
        return None;
    };
    pod.killed = Some(killed);
    let exits = plan_exits(pod, signalled, killed);
    let last_exit = exits
        .iter()
        .map(|(_, at, _)| *at)
        .max()
        .unwrap_or(signalled);
    let done = last_exit <= pod.now || exits.is_empty();
    let past_deadline = pod.deadline <= last_exit.min(pod.now);
    if past_deadline && pod.condition("Ready")["reason"] != "PodFailed" {
        pod.notes.event(None, "Normal", DEADLINE_REASON, || {
            DEADLINE_MESSAGE.to_owned()
        });
    }
    if pod.signalled.replace(signalled).is_none() {
        if let Some(verdict) = pod.verdict.as_ref().filter(|it| it.reason == "Evicted") {
            pod.notes
                .event(None, "Warning", verdict.reason, || verdict.message.clone());
        }
        for container in exits
            .iter()
            .map(|(position, ..)| &pod.containers[*position])
        {
            pod.notes.event(Some(container), "Normal", "Killing", || {
                format!("Stopping container {}", container.name)
            });
        }
    }
    if done {
        for (position, at, exit) in exits {
            pod.containers[position].exit(at, exit);
        }
        settle(pod);
    } else {
        if pod.deletion.is_some() {
            let waiting = pod.containers.iter_mut().filter(|it| !it.is_queued());
            waiting.for_each(Container::stop_waiting);
        }
        pod.notes.expect(last_exit, || match &pod.verdict {
            Some(verdict) => format!("its containers to stop: {}", verdict.message.trim_end()),
            None => "its containers to stop".to_owned(),
        });
    }
    let final_phase = if ended_by_another {
        Some(if pod.stored["phase"] == "Succeeded" {
            FinalPhase::Succeeded
        } else {
            FinalPhase::Failed
        })
    } else if past_deadline || init_failed_at(pod).is_some() {
        Some(FinalPhase::Failed)
    } else if done && pod.with_role(Role::App).all(Container::has_run) || only_debuggers_run(pod) {
        Some(if pod.with_role(Role::App).all(Container::succeeded) {
            FinalPhase::Succeeded
        } else {
            FinalPhase::Failed
        })
    } else {
        (done && pod.verdict.is_some()).then_some(FinalPhase::Failed)
    };
    Some(Ending {
        done,
        past_deadline,
        final_phase,
    })
}

/// Ephemeral containers hold the phase back, but not the conditions that go with it.
fn only_debuggers_run(pod: &Pod<'_>) -> bool {
    let mut running = (pod.containers.iter()).filter(|it| it.running_since().is_some());
    work_finished_at(pod).is_some() && running.all(|it| it.role == Role::Ephemeral)
}

/// When the pod's own work ended for good: no app or init step will run again.
pub(super) fn work_finished_at(pod: &Pod<'_>) -> Option<Nanos> {
    init_failed_at(pod).or_else(|| {
        pod.with_role(Role::App)
            .try_fold(0, |latest, app| Some(app.final_run()?.finished.max(latest)))
    })
}

fn init_failed_at(pod: &Pod<'_>) -> Option<Nanos> {
    pod.with_role(Role::Init)
        .filter_map(Container::final_run)
        .find(|run| run.failed())
        .map(|run| run.finished)
}

/// When stopping began and when its grace runs out, if anything has told the pod to stop.
fn signal(pod: &Pod<'_>) -> Option<(Nanos, Nanos)> {
    let grace = pod.grace();
    // The request came at some point in that second; the end of it never cuts a wait short.
    let deleted = pod
        .deletion
        .map(|it| (it.requested.saturating_add(SECOND).min(pod.now), it.grace));
    let finished = work_finished_at(pod)
        .filter(|_| !pod.input.stage_wrote_status)
        .map(|at| (at, grace));
    let overruled = (pod.is_terminal() || pod.deadline <= pod.now).then(|| {
        // Turning Ready off is the first thing that the model does about either.
        let ready = pod.condition("Ready");
        let noticed = clock::read(&ready["lastTransitionTime"])
            .filter(|_| matches!(text(&ready["reason"]), "PodFailed" | "PodCompleted"))
            .map(|at| {
                if pod.is_terminal() {
                    at
                } else {
                    at.max(pod.deadline)
                }
            });
        (noticed.unwrap_or(pod.now), grace)
    });
    let evicted =
        (pod.verdict.as_ref()).map(|verdict| (verdict.at, verdict.grace.unwrap_or(grace)));
    let (first, grace) = [deleted, finished, overruled, evicted]
        .into_iter()
        .flatten()
        .min()?;
    // A stop under way is not shortened, whatever comes later.
    Some(
        pod.signalled
            .zip(pod.killed)
            .unwrap_or((first, first.saturating_add(grace))),
    )
}

/// When and how each running container exits: sidecars after all others, last declared first.
fn plan_exits(pod: &Pod<'_>, signalled: Nanos, killed: Nanos) -> Vec<(usize, Nanos, Exit)> {
    let running = pod
        .containers
        .iter()
        .enumerate()
        .filter(|(_, it)| it.running_since().is_some());
    let (sidecars, others): (Vec<_>, Vec<_>) =
        running.partition(|(_, it)| it.role == Role::Sidecar);
    let mut exits: Vec<(usize, Nanos, Exit)> = Vec::new();
    for (position, container) in others.into_iter().chain(sidecars.into_iter().rev()) {
        let earlier = exits.iter().filter(|_| container.role == Role::Sidecar);
        let turn = earlier.map(|(_, at, _)| *at).fold(signalled, Nanos::max);
        let sigterm = container.sigterm_at(signalled, turn, killed);
        let (stopped, exit) = container.stopping(signalled, turn, killed);
        // A process that handles SIGTERM drops its own work then; one that ignores it carries on.
        let works_until = match container.behaviour.stop_after(container.restarts, sigterm) {
            NEVER => stopped,
            _ => sigterm,
        };
        let may_exit = !pod.input.hold_exit && !pod.input.stage_wrote_status;
        let natural = container
            .natural_exit_at()
            .filter(|at| may_exit && signalled < *at && *at < works_until);
        exits.push(match natural {
            Some(at) => (position, at, container.behaviour.exit(container.restarts)),
            None => (position, stopped, exit),
        });
    }
    exits
}

/// Gives each container that was not running its last state.
fn settle(pod: &mut Pod<'_>) {
    let initialized = !pod.has_init()
        || pod.initialized.is_some()
        || pod.with_role(Role::App).any(Container::has_run);
    for (position, container) in pod.containers.iter_mut().enumerate() {
        match &container.state {
            State::Waiting(..) if pod.deletion.is_some() => container.stop_waiting(),
            State::Waiting(..) => container.abandon_restart(),
            State::Creating | State::Blocked(_) => {
                let lost = if container.role == Role::App {
                    initialized
                } else {
                    position == 0 && !initialized
                };
                container.state = if lost { State::Lost } else { State::Creating };
            }
            State::Running { .. } | State::Exited(_) | State::Lost => {}
        }
    }
}
