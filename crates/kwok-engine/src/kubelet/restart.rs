//! When a container that has stopped runs again, alone or with all the others.

use std::time::Duration;

use super::clock::{self, NEVER, Nanos, SECOND, STEP};
use super::container::{CRASH_LOOP, Container, HOOK_ERROR, RUN_ERROR, Run, State, Waiting};
use super::launch::{self, FIRST_BACK_OFF, LONGEST_BACK_OFF};
use super::pod::Pod;
use super::role::Role;

/// The number of doublings that takes the first back-off past the longest.
const DOUBLINGS: u32 = 5;
/// A longer run begins the series of back-offs afresh.
const HEALTHY_RUN: Nanos = 600 * SECOND;
/// A real kubelet looks at a pod in back-off 10 to 15 s after its last look, or when a container starts or exits.
const SYNC: Nanos = 13 * SECOND;
/// From that look until the new run is reported.
const START_TIME: Nanos = 2 * SECOND / 5;

/// The back-off after so many doublings.
pub(super) fn doubled(doublings: u32) -> Nanos {
    (FIRST_BACK_OFF << doublings.min(DOUBLINGS)).min(LONGEST_BACK_OFF)
}

/// The wait after `run`. The status shows only the latest run, but the lengths of earlier ones
/// can be drawn again, which tells where the series last began.
fn back_off(container: &Container<'_>, run: &Run<'_>) -> Nanos {
    let lifetime = |number| container.behaviour.lifetime(number, run.started);
    let length = run.finished - run.started;
    let cause_is_gone = length.saturating_add(2 * SECOND) < lifetime(container.restarts);
    if container.restarts == 0 || length > HEALTHY_RUN || cause_is_gone {
        return 0;
    }
    let earlier_runs = (1..container.restarts).rev().take(DOUBLINGS as usize);
    doubled(
        earlier_runs
            .take_while(|earlier| lifetime(*earlier) <= HEALTHY_RUN)
            .count() as u32,
    )
}

/// When a container that has stopped runs again.
struct Plan {
    /// Its back-off, or 0.
    wait: Nanos,
    /// From the exit until the status names the back-off.
    shown_after: Nanos,
    /// From the exit until the next attempt.
    delay: Nanos,
}

impl Plan {
    fn of(pod: &Pod<'_>, container: &Container<'_>, run: &Run<'_>) -> Self {
        let waiting = container.waiting();
        let is_blocked = waiting.is_some_and(Waiting::is_obstacle);
        let did_not_start = waiting.is_some_and(|it| matches!(it.reason, RUN_ERROR | HOOK_ERROR));
        let wait = match is_blocked || pod.has_new_image(container) {
            true => 0,
            false => back_off(container, run),
        };
        let (shown_after, delay) = match (wait, pod.is_strict()) {
            (0, strict) if (strict || did_not_start) && !is_blocked => (NEVER, STEP),
            (0, _) => (NEVER, 0),
            (_, true) => at_the_next_looks(pod, run, wait),
            (_, false) => (if did_not_start { STEP } else { 0 }, wait),
        };
        // A kubelet judges by the rules for init containers whether a sidecar counts as waiting.
        let is_unnamed = container.role == Role::Sidecar
            && waiting.is_none()
            && (!run.failed() || pod.spec["restartPolicy"] == "Never");
        Self {
            wait,
            shown_after: if is_unnamed { NEVER } else { shown_after },
            delay,
        }
    }
}

/// How long after `run` a real kubelet next looks at the pod, and how long until it has ended a back-off of `wait`.
fn at_the_next_looks(pod: &Pod<'_>, run: &Run<'_>, wait: Nanos) -> (Nanos, Nanos) {
    let changes = pod.containers.iter().flat_map(|it| {
        let earlier = it.previous.as_ref();
        [
            earlier.and_then(|report| clock::read(&report["finishedAt"])),
            it.started_at(),
            it.stopped_run().map(|run| run.finished),
        ]
    });
    let prompted = changes
        .flatten()
        .filter(|at| run.finished < *at && *at <= pod.now)
        .map(|at| at - run.finished);
    let too_early = prompted.clone().filter(|at| *at < wait).max().unwrap_or(0);
    let timed = too_early + (wait - too_early + SYNC - 1) / SYNC * SYNC + START_TIME;
    let in_time = prompted.clone().filter(|at| *at >= wait);
    (
        prompted.fold(SYNC, Nanos::min),
        (in_time.map(|at| at.saturating_add(STEP))).fold(timed, Nanos::min),
    )
}

fn run_to_repeat<'a>(container: &Container<'a>) -> Option<Run<'a>> {
    let run = container.stopped_run();
    run.filter(|run| container.restarts_after(run)).cloned()
}

/// Restarts a stopped container if its policy and its back-off allow. Says whether that put the whole pod back to its beginning.
pub(super) fn advance(pod: &mut Pod<'_>, position: usize) -> bool {
    let container = &pod.containers[position];
    let Some(run) = run_to_repeat(container) else {
        return false;
    };
    let (name, Plan { wait, delay, .. }) = (container.name, Plan::of(pod, container, &run));
    let hook = match container.waiting().is_some_and(Waiting::is_obstacle) {
        true => 0,
        false => launch::post_start_time(pod, container),
    };
    let earliest = pod.earliest_start(container);
    let due = run
        .finished
        .saturating_add(delay)
        .max(earliest)
        .saturating_add(hook);
    // The exit may be dated by a clock that runs ahead of ours.
    let is_due = due <= pod.now || (delay, hook) == (0, 0) && earliest <= pod.now;
    if is_due && !container.just_exited {
        if container.restarts_all_after(&run) {
            pod.containers
                .iter_mut()
                .for_each(Container::remove_to_restart);
            return true;
        }
        launch::attempt(pod, position, due);
        return false;
    }
    pod.notes
        .expect(due, || format!("container {name} to restart"));
    if wait > 0 && container.just_exited {
        let id = pod.id();
        pod.notes.event(Some(container), "Warning", "BackOff", || {
            format!("Back-off restarting failed container {name} in pod {id}")
        });
    }
    false
}

/// Names each back-off that the kubelet has seen. It sees the pod once more when that `is_ending`.
pub(super) fn show_back_offs(pod: &mut Pod<'_>, is_ending: bool) {
    for position in 0..pod.containers.len() {
        let container = &pod.containers[position];
        let is_shown = container.is_queued()
            || container
                .waiting()
                .is_some_and(|it| it.reason == CRASH_LOOP);
        let Some(run) = run_to_repeat(container).filter(|_| !is_shown) else {
            continue;
        };
        let (name, plan) = (container.name, Plan::of(pod, container, &run));
        if plan.shown_after == NEVER || is_ending && container.just_exited {
            continue;
        }
        let shown = run.finished.saturating_add(plan.shown_after);
        if plan.shown_after > 0 && pod.now < shown && !is_ending {
            pod.notes
                .expect(shown, || format!("container {name} to restart"));
            continue;
        }
        let wait = kwok_api::duration::format(Duration::from_nanos(plan.wait.unsigned_abs()));
        let id = pod.id();
        let message = format!("back-off {wait} restarting failed container={name} pod={id}");
        pod.containers[position].wait(Waiting::new(CRASH_LOOP, message));
    }
}

/// Until when a kubelet is busy with the first restart of an earlier container that had exited by `time`.
pub(super) fn busy_until(pod: &Pod<'_>, position: usize, time: Nanos) -> Nanos {
    let restarts = pod.containers[..position]
        .iter()
        .filter_map(|earlier| match &earlier.state {
            State::Exited(run) if earlier.restarts == 0 && earlier.restarts_after(run) => {
                Some(run.finished.saturating_add(STEP))
            }
            _ => None,
        });
    restarts.fold(time, Nanos::max)
}

/// Ends the runs that a reboot cut off. What restarts does so in order, as in a new pod.
pub(super) fn reboot(pod: &mut Pod<'_>, at: Nanos) {
    // Under another policy the apiserver refuses a status in which a finished container runs again.
    let inits_rerun = pod.spec["restartPolicy"] == "Always";
    let reason = pod.creating_reason();
    for container in &mut pod.containers {
        container.lose(at);
        let runs_again = container.stopped_run().is_some_and(|run| {
            container.restarts_after(run)
                || container.role == Role::Init
                    && container.restart_policy == "Always"
                    && inits_rerun
        });
        if runs_again {
            container.queue(reason);
        }
    }
}
