//! The restarts that a kubelet causes: for a changed image, a resize or a failed probe.

use super::clock::Nanos;
use super::pod::Pod;
use super::probe::Probe;
use super::role::Role;
use super::{launch, resize, restart};

#[derive(Clone, Copy)]
enum Cause {
    Probe(Probe),
    Resize,
    Definition,
}

/// Stops a running container that has to go. Its next run begins in the same write.
pub(super) fn advance(pod: &mut Pod<'_>, position: usize) {
    let Some((at, cause)) = cause(pod, position) else {
        return;
    };
    if !launch::can_judge(pod, position) {
        return;
    }
    let hook = launch::post_start_time(pod, &pod.containers[position]);
    let (now, mut grace) = (pod.now, pod.grace());
    let (container, notes) = (&mut pod.containers[position], &mut pod.notes);
    let name = container.name;
    let mut restarts = true;
    if let Cause::Probe(probe) = cause {
        restarts = container.restart_policy != "Never";
        grace = probe.grace.unwrap_or(grace);
    }
    if container.told.is_none() {
        if let Cause::Probe(probe) = cause {
            notes.event(Some(container), "Warning", "Unhealthy", || {
                format!("{} probe failed: ", probe.kind)
            });
        }
        notes.event(Some(container), "Normal", "Killing", || match cause {
            _ if !restarts => format!("Stopping container {name}"),
            Cause::Probe(probe) => format!(
                "Container {name} failed {} probe, will be restarted",
                probe.kind.to_lowercase()
            ),
            Cause::Resize => format!("Container {name} resize requires restart"),
            Cause::Definition => format!("Container {name} definition changed, will be restarted"),
        });
    }
    let told = *container.told.get_or_insert(at);
    let (stopped, exit) = container.stopping(told, told, told.saturating_add(grace));
    // Kills for a probe back off too, but counted from the previous run's end, and from the third on.
    let length = stopped - container.running_since().unwrap_or(stopped);
    let backs_off = matches!(cause, Cause::Probe(_))
        && (container.restarts.checked_sub(2))
            .is_some_and(|doublings| length < restart::doubled(doublings));
    let restarts = restarts && !backs_off;
    let reported = stopped.saturating_add(if restarts { hook } else { 0 });
    if now < reported {
        return notes.expect(reported, || match cause {
            Cause::Probe(probe) => format!(
                "container {name} to stop, after its {} probe failed",
                probe.kind.to_lowercase()
            ),
            Cause::Resize => format!("container {name} to stop, to restart with its new resources"),
            Cause::Definition => format!("container {name} to stop, to restart with its new image"),
        });
    }
    container.exit(stopped, exit);
    if restarts {
        launch::attempt(pod, position, stopped);
    }
}

/// Why the container has to go, and since when.
fn cause(pod: &Pod<'_>, position: usize) -> Option<(Nanos, Cause)> {
    let container = &pod.containers[position];
    container
        .running_since()
        .filter(|_| matches!(container.role, Role::App | Role::Sidecar))?;
    let failed = container
        .failed_probe()
        .filter(|(at, _)| *at <= container.told.unwrap_or(pod.now));
    if let Some((at, probe)) = failed {
        Some((at, Cause::Probe(probe)))
    } else if resize::needs_restart(pod, container) {
        Some((pod.now, Cause::Resize))
    } else {
        // A stop under way is not taken back.
        (container.told.is_some() || pod.has_new_image(container))
            .then_some((pod.now, Cause::Definition))
    }
}
