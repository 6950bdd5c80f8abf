//! A live pod: containers start in order, exit by themselves and restart.

use kwok_api::kubelet_step::Exit;

use super::annotations::Fault;
use super::clock::{self, NEVER, Nanos, STEP};
use super::container::Container;
use super::pod::Pod;
use super::role::Role;
use super::{kill, launch, resize, restart, sources, stop};

/// Exits are dated when they were due and starts are dated now, as after a real kubelet's
/// absence. A container starts or exits in one step, not both, so that each is reported; only
/// init containers that take no time pass unseen.
pub(super) fn advance(pod: &mut Pod<'_>) {
    let all = 0..pod.containers.len();
    let reboot = pod.failures.booted.filter(|booted| {
        let mut runs = pod.containers.iter().filter_map(Container::running_since);
        runs.any(|since| since < clock::end_of_second(*booted))
    });
    let verdict = pod
        .verdict
        .as_ref()
        .map(|verdict| pod.signalled.unwrap_or(verdict.at));
    // What exits after this is a matter for the pod's stop.
    let ends =
        (verdict.into_iter().chain(stop::work_finished_at(pod))).fold(pod.deadline, Nanos::min);
    for position in all.clone() {
        exit_if_due(pod, position, ends.min(reboot.unwrap_or(NEVER)));
    }
    match reboot {
        Some(at) if at <= pod.now => return restart::reboot(pod, at),
        Some(at) => pod.notes.expect(at, || "its node to reboot".to_owned()),
        None => {}
    }
    if pod.now >= ends || stop::work_finished_at(pod).is_some() {
        return restart::show_back_offs(pod, true);
    }
    resize::begin(pod);
    all.for_each(|position| kill::advance(pod, position));
    if stop::work_finished_at(pod).is_none() && sources::mount_volumes(pod) {
        start_in_order(pod);
    }
    restart::show_back_offs(pod, stop::work_finished_at(pod).is_some());
    resize::finish(pod);
}

fn start_in_order(pod: &mut Pod<'_>) {
    // A real kubelet takes one step each time that it looks.
    let pace = if pod.is_strict() { STEP } else { 0 };
    let has_init = pod.has_init();
    let mut turn = Some(pod.admitted);
    let mut is_repeating_init = false;
    // A hook holds back every start of the same step, so that they are reported together.
    let unstarted = pod.with_role(Role::App).filter(|app| app.awaits_its_turn());
    let app_hooks = unstarted
        .map(|app| launch::post_start_time(pod, app))
        .fold(0, Nanos::saturating_add);
    let mut apps_are_judged = None;
    for position in 0..pod.containers.len() {
        let role = pod.containers[position].role;
        if role == Role::App && pod.initialized.is_none() {
            pod.initialized = turn;
        }
        if role == Role::App && pod.initialized.is_some() && apps_are_judged.is_none() {
            apps_are_judged = Some(can_judge_apps(pod));
        }
        let container = &pod.containers[position];
        let (may_start, follows) = match role {
            _ if is_repeating_init => (None, false),
            Role::App if apps_are_judged == Some(false) => (None, false),
            Role::Init | Role::Sidecar => (turn, position > 0),
            Role::App if container.has_run() => (turn, has_init),
            Role::App => (pod.initialized, has_init),
            // The status does not say when it was added, so nothing is counted from that.
            Role::Ephemeral => (pod.has_sandbox().then_some(pod.admitted), false),
        };
        if !container.awaits_its_turn() {
            if restart::advance(pod, position) {
                return;
            }
        } else if let Some(since) = may_start {
            let hooks = if role == Role::App {
                app_hooks
            } else {
                launch::post_start_time(pod, container)
            };
            create_if_due(
                pod,
                position,
                since,
                hooks.saturating_add(if follows { pace } else { 0 }),
            );
        }
        if pod.containers[position].just_started {
            if role == Role::Init {
                exit_if_due(pod, position, pod.deadline);
            }
            if pod.containers[position].just_exited {
                restart::advance(pod, position);
            }
        }
        expect_end(pod, position);
        if matches!(role, Role::Init | Role::Sidecar) {
            let container = &pod.containers[position];
            turn = init_step_done_at(pod, container);
            is_repeating_init |= container.is_queued();
        }
    }
}

/// Apps are reported together, so none starts while the environment of another is being read.
fn can_judge_apps(pod: &mut Pod<'_>) -> bool {
    let mut can_judge = true;
    if pod.is_strict() {
        for position in 0..pod.containers.len() {
            let container = &pod.containers[position];
            if container.role == Role::App && container.awaits_its_turn() {
                can_judge &= launch::can_judge(pod, position);
            }
        }
    }
    can_judge
}

/// When an init container let the next one begin.
fn init_step_done_at(pod: &Pod<'_>, container: &Container<'_>) -> Option<Nanos> {
    if container.role == Role::Init {
        return container
            .final_run()
            .filter(|run| !run.failed())
            .map(|run| run.finished);
    }
    let delay = container.behaviour.started_after(container.restarts);
    let started = container.started_at()?.saturating_add(delay);
    let ran_until = container.stopped_run().map_or(pod.now, |run| run.finished);
    let came_up = container.behaviour.start_error.is_none() || container.running_since().is_some();
    (came_up && (delay == 0 || started <= ran_until)).then_some(started)
}

/// When and how the running container exits, unless the kubelet stops it first.
fn own_exit(pod: &Pod<'_>, position: usize) -> Option<(Nanos, Exit)> {
    let container = &pod.containers[position];
    let since = container.running_since()?;
    let fault = match container.behaviour.fault {
        Some(Fault::Exit(exit, None)) => Some((pod.now, exit)),
        Some(Fault::Exit(exit, Some(at))) if since < clock::end_of_second(at) => Some((at, exit)),
        _ => None,
    };
    let told = container
        .told
        .or(container.failed_probe().map(|(at, _)| at));
    let natural = container
        .natural_exit_at()
        .filter(|at| *at != NEVER && !pod.input.hold_exit && told.is_none_or(|told| *at <= told))
        .map(|at| {
            let exit = container.behaviour.exit(container.restarts);
            match pod.is_strict() && container.restarts_on(exit) {
                true => (restart::busy_until(pod, position, at), exit),
                false => (at, exit),
            }
        });
    natural.into_iter().chain(fault).min_by_key(|(at, _)| *at)
}

fn expect_end(pod: &mut Pod<'_>, position: usize) {
    let container = &pod.containers[position];
    let name = container.name;
    if let Some((at, _)) = own_exit(pod, position) {
        pod.notes.expect(at, || format!("container {name} to exit"));
    }
    if let Some((at, probe)) = container
        .failed_probe()
        .filter(|(at, _)| *at > pod.now && container.told.is_none())
    {
        pod.notes.expect(at, || {
            format!(
                "container {name} to fail its {} probe",
                probe.kind.to_lowercase()
            )
        });
    }
}

fn exit_if_due(pod: &mut Pod<'_>, position: usize, not_after: Nanos) {
    if let Some((at, exit)) =
        own_exit(pod, position).filter(|(at, _)| *at <= pod.now.min(not_after))
    {
        pod.containers[position].exit(at, exit);
    }
}

/// `since` is when the container's turn came, and `extra` what the kubelet adds to its own delay.
fn create_if_due(pod: &mut Pod<'_>, position: usize, since: Nanos, extra: Nanos) {
    let container = &pod.containers[position];
    let name = container.name;
    let own = match container.role == Role::Ephemeral || container.has_run() {
        true => 0,
        false => container.behaviour.start_after(since),
    };
    let earliest = pod.earliest_start(container);
    let due = since
        .saturating_add(own)
        .max(earliest)
        .saturating_add(extra);
    // `since` may be dated by a clock that runs ahead of ours.
    if pod.now < due && (own > 0 || extra > 0 || pod.now < earliest) {
        let has_hook = container.hook_sleep("postStart") > 0;
        return pod.notes.expect(due, || match has_hook {
            true => format!("the postStart hook of container {name} to end"),
            false => format!("container {name} to be created"),
        });
    }
    launch::attempt(pod, position, due);
}
