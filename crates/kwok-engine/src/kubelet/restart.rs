//! When a container that has stopped runs again, alone or with all the others.

use std::time::Duration;

use super::clock::{NEVER, Nanos, SECOND, STEP};
use super::container::{CRASH_LOOP, Container, HOOK_ERROR, RUN_ERROR, Run, State, Waiting};
use super::launch::{self, FIRST_BACK_OFF, LONGEST_BACK_OFF};
use super::pod::Pod;
use super::role::Role;

/// The number of doublings that takes the first back-off past the longest.
const DOUBLINGS: u32 = 5;
/// A longer run begins the series of back-offs afresh.
const HEALTHY_RUN: Nanos = 600 * SECOND;
/// A real kubelet looks at a pod in back-off every 10 to 15 s.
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

/// Restarts a stopped container if its policy and its back-off allow. Says whether that put the whole pod back to its beginning.
pub(super) fn advance(pod: &mut Pod<'_>, position: usize) -> bool {
    let container = &pod.containers[position];
    let Some(run) = container
        .stopped_run()
        .filter(|run| container.restarts_after(run))
        .cloned()
    else {
        return false;
    };
    let (name, waiting) = (container.name, container.waiting());
    let is_blocked = waiting.is_some_and(Waiting::is_obstacle);
    let did_not_start = waiting.is_some_and(|it| matches!(it.reason, RUN_ERROR | HOOK_ERROR));
    let wait = match is_blocked || pod.has_new_image(container) {
        true => 0,
        false => back_off(container, &run),
    };
    let (shown_after, delay) = match (wait, pod.is_strict()) {
        (0, strict) if (strict || did_not_start) && !is_blocked => (NEVER, STEP),
        (0, _) => (NEVER, 0),
        (_, true) => (SYNC, (wait + SYNC - 1) / SYNC * SYNC + START_TIME),
        (_, false) => (if did_not_start { STEP } else { 0 }, wait),
    };
    let hook = if is_blocked {
        0
    } else {
        launch::post_start_time(pod, container)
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
    if wait == 0 {
        return false;
    }
    let id = pod.id();
    let container = &mut pod.containers[position];
    if container.just_exited {
        pod.notes.event(Some(container), "Warning", "BackOff", || {
            format!("Back-off restarting failed container {name} in pod {id}")
        });
    }
    let shown = run.finished.saturating_add(shown_after);
    if shown_after > 0 && pod.now < shown {
        pod.notes
            .expect(shown, || format!("container {name} to restart"));
    } else if container.waiting().is_none_or(|it| it.reason != CRASH_LOOP) {
        let wait = kwok_api::duration::format(Duration::from_nanos(wait.unsigned_abs()));
        let message = format!("back-off {wait} restarting failed container={name} pod={id}");
        container.wait(Waiting::new(CRASH_LOOP, message));
    }
    false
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
