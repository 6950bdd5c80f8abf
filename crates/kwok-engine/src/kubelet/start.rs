//! A live pod: containers start in order, exit by themselves and restart.

use std::mem;
use std::time::Duration;

use kwok_api::kubelet_step::ImagePull;
use kwok_api::object::text;

use super::clock::{NEVER, Nanos, SECOND};
use super::container::{Container, ImageError, Run, State};
use super::pod::Pod;
use super::role::Role;
use super::stop;

const FIRST_BACK_OFF: Nanos = 10 * SECOND;
const LONGEST_BACK_OFF: Nanos = 300 * SECOND;
/// The number of doublings that takes the first back-off past the longest.
const DOUBLINGS: u32 = 5;
/// A longer run begins the series of back-offs afresh.
const HEALTHY_RUN: Nanos = 600 * SECOND;
/// How long each failed pull shows as ErrImagePull before ImagePullBackOff.
const PULL_ERROR_SHOWN: Nanos = 2 * SECOND;

/// Exits are dated when they were due and starts are dated now, as after a real kubelet's
/// absence. A container starts or exits in one step, not both, so that each is reported; only
/// init containers that take no time pass unseen.
pub(super) fn advance(pod: &mut Pod<'_>) {
    let all = 0..pod.containers.len();
    let exited: Vec<bool> = all
        .clone()
        .map(|position| exit_if_due(pod, position))
        .collect();
    if pod.now >= pod.deadline || stop::work_finished_at(pod).is_some() {
        return;
    }
    let mut turn = Some(pod.admitted);
    for position in all {
        let role = pod.containers[position].role;
        if role == Role::App && pod.initialized.is_none() {
            pod.initialized = turn;
        }
        let has_run = pod.containers[position].has_run();
        let may_start = match role {
            Role::Init | Role::Sidecar => turn,
            Role::App => pod.initialized,
            // The status does not say when it was added, so nothing is counted from that.
            Role::Ephemeral => pod.has_sandbox().then_some(pod.admitted),
        };
        if has_run {
            restart_if_due(pod, position, exited[position]);
        } else if let Some(since) = may_start {
            create_if_due(pod, position, since);
        }
        if role == Role::Init && pod.containers[position].just_started && exit_if_due(pod, position)
        {
            restart_if_due(pod, position, true);
        }
        expect_exit(pod, position);
        if matches!(role, Role::Init | Role::Sidecar) {
            turn = init_step_done_at(pod, &pod.containers[position]);
        }
    }
}

/// When an init container let the next one begin.
fn init_step_done_at(pod: &Pod<'_>, container: &Container<'_>) -> Option<Nanos> {
    if container.role == Role::Init {
        return container
            .stopped_run()
            .filter(|run| !run.failed)
            .map(|run| run.finished);
    }
    let delay = container.behaviour.started_after(container.restarts);
    let started = container.started_at()?.saturating_add(delay);
    let ran_until = container.stopped_run().map_or(pod.now, |run| run.finished);
    (delay == 0 || started <= ran_until).then_some(started)
}

fn exit_if_due(pod: &mut Pod<'_>, position: usize) -> bool {
    let container = &mut pod.containers[position];
    let due = container
        .natural_exit_at()
        .filter(|at| *at <= pod.now.min(pod.deadline) && !pod.input.hold_exit);
    if let Some(at) = due {
        container.exit(at, container.behaviour.exit(container.restarts));
    }
    due.is_some()
}

fn expect_exit(pod: &mut Pod<'_>, position: usize) {
    let container = &pod.containers[position];
    if let Some(at) = container
        .natural_exit_at()
        .filter(|at| *at != NEVER && !pod.input.hold_exit)
    {
        pod.notes
            .expect(at, || format!("container {} to exit", container.name));
    }
}

fn create_if_due(pod: &mut Pod<'_>, position: usize, since: Nanos) {
    let container = &mut pod.containers[position];
    let (name, image) = (container.name, container.image());
    let delay = if container.role == Role::Ephemeral {
        0
    } else {
        container.behaviour.start_after(since)
    };
    let due = since.saturating_add(delay);
    if delay > 0 && pod.now < due {
        return pod
            .notes
            .expect(due, || format!("container {name} to be created"));
    }
    let (error, changes) = match container.behaviour.image_pull {
        None => return start(pod, position),
        Some(ImagePull::NeverPresent) => (ImageError::NeverPull, NEVER),
        Some(ImagePull::Fail) => failing_pull(due, pod.now),
    };
    pod.notes.expect(changes, || {
        format!("the image of container {name}, which cannot be pulled")
    });
    if matches!(mem::replace(&mut container.state, State::NoImage(error)), State::NoImage(shown) if shown == error)
    {
        return;
    }
    let (notes, about) = (&mut pod.notes, Some(&*container));
    match error {
        ImageError::NeverPull => {
            notes.event(about, "Warning", error.reason(), || error.message(image))
        }
        ImageError::PullFailed => {
            notes.event(about, "Normal", "Pulling", || {
                format!("Pulling image {image:?}")
            });
            notes.event(about, "Warning", "Failed", || {
                format!("Failed to pull image {image:?}: {}", error.message(image))
            });
        }
        ImageError::BackOff => notes.event(about, "Normal", "BackOff", || error.message(image)),
    }
    notes.event(about, "Warning", "Failed", || {
        format!("Error: {}", error.reason())
    });
}

/// What a pull that has been failing since `first_attempt` shows now, and until when.
fn failing_pull(first_attempt: Nanos, now: Nanos) -> (ImageError, Nanos) {
    let (mut attempt, mut wait) = (first_attempt.min(now), FIRST_BACK_OFF);
    while wait < LONGEST_BACK_OFF && now - attempt >= wait {
        attempt += wait;
        wait = (wait * 2).min(LONGEST_BACK_OFF);
    }
    attempt += (now - attempt) / wait * wait;
    if now - attempt < PULL_ERROR_SHOWN {
        (
            ImageError::PullFailed,
            attempt.saturating_add(PULL_ERROR_SHOWN),
        )
    } else {
        (ImageError::BackOff, attempt.saturating_add(wait))
    }
}

fn restart_if_due(pod: &mut Pod<'_>, position: usize, just_exited: bool) {
    let container = &mut pod.containers[position];
    let Some(run) = container
        .stopped_run()
        .filter(|run| container.restarts_after(run))
        .cloned()
    else {
        return;
    };
    let name = container.name;
    let wait = back_off(container, &run);
    let due = run.finished.saturating_add(wait);
    if !just_exited && (wait == 0 || due <= pod.now) {
        container.previous = Some(run.report);
        container.restarts += 1;
        return start(pod, position);
    }
    pod.notes
        .expect(due, || format!("container {name} to restart"));
    if wait > 0 && matches!(container.state, State::Exited(_)) {
        let [pod_name, namespace, uid] =
            ["name", "namespace", "uid"].map(|field| text(&pod.metadata[field]));
        let id = format!("{pod_name}_{namespace}({uid})");
        let wait = kwok_api::duration::format(Duration::from_nanos(wait.unsigned_abs()));
        let message = format!("back-off {wait} restarting failed container={name} pod={id}");
        container.state = State::BackingOff(run, message.into());
        pod.notes.event(Some(container), "Warning", "BackOff", || {
            format!("Back-off restarting failed container {name} in pod {id}")
        });
    }
}

/// The wait after `run`. The status shows only the latest run, but the lengths of earlier ones
/// can be drawn again, which tells where the series last began.
fn back_off(container: &Container<'_>, run: &Run<'_>) -> Nanos {
    if container.restarts == 0 || run.finished - run.started > HEALTHY_RUN {
        return 0;
    }
    let earlier_runs = (1..container.restarts).rev().take(DOUBLINGS as usize);
    let doublings = earlier_runs
        .take_while(|earlier| container.behaviour.run_for(*earlier, run.started) <= HEALTHY_RUN)
        .count();
    (FIRST_BACK_OFF << doublings).min(LONGEST_BACK_OFF)
}

fn start(pod: &mut Pod<'_>, position: usize) {
    let container = &mut pod.containers[position];
    container.state = State::Running { since: pod.now };
    container.just_started = true;
    let (notes, about) = (&mut pod.notes, Some(&*container));
    let (name, image) = (container.name, container.image());
    if container.spec["imagePullPolicy"] == "Always" {
        notes.event(about, "Normal", "Pulling", || {
            format!("Pulling image {image:?}")
        });
        notes.event(about, "Normal", "Pulled", || {
            format!("Successfully pulled image {image:?} in 0s (0s including waiting)")
        });
    } else {
        notes.event(about, "Normal", "Pulled", || {
            format!("Container image {image:?} already present on machine")
        });
    }
    notes.event(about, "Normal", "Created", || {
        format!("Created container: {name}")
    });
    notes.event(about, "Normal", "Started", || {
        format!("Started container {name}")
    });
}
