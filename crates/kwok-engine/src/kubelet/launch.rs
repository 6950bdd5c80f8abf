//! One attempt to run a container, and all that can stand in its way.

use kwok_api::kubelet_step::ImagePull;
use kwok_api::object::{items, text};

use super::annotations::{StartError, security};
use super::clock::{NEVER, Nanos, SECOND};
use super::container::{
    CONFIG_ERROR, Container, HOOK_ERROR, INVALID_IMAGE, NEVER_PULL, PULL_BACK_OFF, PULL_FAILED,
    RUN_ERROR, Waiting,
};
use super::image::Image;
use super::pod::Pod;
use super::sources::{self, Lack};

pub(super) const FIRST_BACK_OFF: Nanos = 10 * SECOND;
pub(super) const LONGEST_BACK_OFF: Nanos = 300 * SECOND;
/// How long each failed pull shows as ErrImagePull before ImagePullBackOff.
const PULL_ERROR_SHOWN: Nanos = 2 * SECOND;

enum Obstacle {
    /// Whether its environment is complete is not known yet.
    Unknown,
    /// What the container shows, and until when.
    Shown(Waiting<'static>, Nanos),
}

/// Whether an attempt could be judged now. If not, the pod waits for that.
pub(super) fn can_judge(pod: &mut Pod<'_>, position: usize) -> bool {
    let container = &pod.containers[position];
    let is_unknown = matches!(obstacle(pod, container, pod.now), Some(Obstacle::Unknown));
    if is_unknown {
        expect_environment(pod, position);
    }
    !is_unknown
}

fn expect_environment(pod: &mut Pod<'_>, position: usize) {
    let name = pod.containers[position].name;
    pod.notes.expect(NEVER, || {
        format!("the ConfigMaps and Secrets of container {name} to be read")
    });
}

/// Begins a new run, or shows why not. The first attempt was due at `due`.
pub(super) fn attempt(pod: &mut Pod<'_>, position: usize, due: Nanos) {
    match obstacle(pod, &pod.containers[position], due) {
        None => start(pod, position),
        Some(Obstacle::Unknown) => expect_environment(pod, position),
        Some(Obstacle::Shown(waiting, until)) => show(pod, position, waiting, until),
    }
}

fn obstacle(pod: &Pod<'_>, container: &Container<'_>, due: Nanos) -> Option<Obstacle> {
    let shown =
        |reason, message: String| Some(Obstacle::Shown(Waiting::new(reason, message), NEVER));
    let image = container.image();
    if let Some(flaw) = pod
        .is_strict()
        .then(|| Image::parse(image).flaw())
        .flatten()
    {
        return shown(INVALID_IMAGE, flaw);
    }
    let pull = container.behaviour.image_pull;
    match pull.filter(|_| !container.has_run() || container.shows_another_image()) {
        Some(ImagePull::NeverPresent) => {
            let message =
                format!("Container image {image:?} is not present with pull policy of Never");
            return shown(NEVER_PULL, message);
        }
        Some(ImagePull::Fail) => return Some(failing_pull(image, due, pod.now)),
        None => {}
    }
    match sources::of_environment(pod, container.spec) {
        Some(Lack::Unknown | Lack::Unattached) => return Some(Obstacle::Unknown),
        Some(Lack::Missing(message)) => return shown(CONFIG_ERROR, message),
        None => {}
    }
    let is_root_image = container.behaviour.start_error == Some(StartError::RootImage);
    if !(is_root_image || pod.is_strict())
        || *security("runAsNonRoot", container.spec, pod.spec) != true
    {
        return None;
    }
    let problem = match security("runAsUser", container.spec, pod.spec).as_i64() {
        Some(0) => "container's runAsUser breaks non-root policy",
        None if is_root_image => "container has runAsNonRoot and image will run as root",
        _ => return None,
    };
    shown(
        CONFIG_ERROR,
        format!(
            "{problem} (pod: {:?}, container: {})",
            pod.id(),
            container.name
        ),
    )
}

/// What a pull that has been failing since `first_attempt` shows now.
fn failing_pull(image: &str, first_attempt: Nanos, now: Nanos) -> Obstacle {
    let (mut attempt, mut wait) = (first_attempt.min(now), FIRST_BACK_OFF);
    while wait < LONGEST_BACK_OFF && now - attempt >= wait {
        attempt += wait;
        wait = (wait * 2).min(LONGEST_BACK_OFF);
    }
    attempt += (now - attempt) / wait * wait;
    let error = Image::parse(image).pull_error();
    if now - attempt < PULL_ERROR_SHOWN {
        Obstacle::Shown(
            Waiting::new(PULL_FAILED, error),
            attempt.saturating_add(PULL_ERROR_SHOWN),
        )
    } else {
        let message = format!("Back-off pulling image {image:?}: {PULL_FAILED}: {error}");
        Obstacle::Shown(
            Waiting::new(PULL_BACK_OFF, message),
            attempt.saturating_add(wait),
        )
    }
}

fn show(pod: &mut Pod<'_>, position: usize, waiting: Waiting<'static>, until: Nanos) {
    let (container, notes) = (&mut pod.containers[position], &mut pod.notes);
    let (name, image, reason, message) = (
        container.name,
        container.image(),
        waiting.reason,
        &*waiting.message,
    );
    notes.expect(until, || match reason {
        CONFIG_ERROR => format!("the configuration of container {name}: {message}"),
        INVALID_IMAGE => format!("container {name} to be given a valid image name"),
        _ => format!("the image of container {name}, which cannot be pulled"),
    });
    if container.waiting() == Some(&waiting) {
        return;
    }
    let about = Some(&*container);
    match reason {
        NEVER_PULL => notes.event(about, "Warning", reason, || message.into()),
        INVALID_IMAGE => notes.event(about, "Warning", "InspectFailed", || message.into()),
        PULL_FAILED => {
            notes.event(about, "Normal", "Pulling", || {
                format!("Pulling image {image:?}")
            });
            notes.event(about, "Warning", "Failed", || {
                format!("Failed to pull image {image:?}: {message}")
            });
        }
        PULL_BACK_OFF => notes.event(about, "Normal", "BackOff", || {
            format!("Back-off pulling image {image:?}")
        }),
        _ => notes.pulled(container),
    }
    let error = if reason == CONFIG_ERROR {
        message
    } else {
        reason
    };
    notes.event(about, "Warning", "Failed", || format!("Error: {error}"));
    container.wait(waiting);
}

/// How long the container's `postStart` hook keeps its start, and later ones, from being reported.
pub(super) fn post_start_time(pod: &Pod<'_>, container: &Container<'_>) -> Nanos {
    let sleep = container.hook_sleep("postStart");
    match container.behaviour.start_error {
        Some(StartError::Command) => 0,
        Some(StartError::PostStart) => {
            sleep.saturating_add(container.stopping(0, 0, pod.grace()).0)
        }
        _ => sleep,
    }
}

fn start(pod: &mut Pod<'_>, position: usize) {
    let hook = post_start_time(pod, &pod.containers[position]);
    let (now, grace) = (pod.now, pod.grace());
    let hook_error = failed_hook(pod, &pod.containers[position]);
    let (container, notes) = (&mut pod.containers[position], &mut pod.notes);
    let name = container.name;
    // The process has been running for as long as its hook has.
    container.begin_run(now.saturating_sub(hook).max(0));
    notes.pulled(container);
    notes.event(Some(container), "Normal", "Created", || {
        format!("Created container: {name}")
    });
    if container.behaviour.start_error == Some(StartError::Command) {
        let message = absent_command(container);
        notes.event(Some(container), "Warning", "Failed", || {
            format!("Error: {message}")
        });
        container.fail_to_start(now, &message);
        return container.wait(Waiting::new(RUN_ERROR, message));
    }
    notes.event(Some(container), "Normal", "Started", || {
        format!("Started container {name}")
    });
    if let Some(message) = hook_error {
        notes.event(Some(container), "Warning", "FailedPostStartHook", || {
            "PostStartHook failed".into()
        });
        notes.event(Some(container), "Normal", "Killing", || {
            "FailedPostStartHook".into()
        });
        container.exit(now, container.stopping(0, 0, grace).1);
        container.wait(Waiting::new(HOOK_ERROR, message));
    }
}

/// What the status says of the container's `postStart` hook, if that is to fail.
fn failed_hook(pod: &Pod<'_>, container: &Container<'_>) -> Option<String> {
    (container.behaviour.start_error).filter(|error| *error == StartError::PostStart)?;
    let hook = &container.spec["lifecycle"]["postStart"];
    let failed = format!(
        "for Container {:?} in Pod {:?} failed - error:",
        container.name,
        pod.id()
    );
    let words: Vec<_> = items(&hook["exec"]["command"]).iter().map(text).collect();
    let (command, path) = (words.join(" "), text(&hook["httpGet"]["path"]));
    Some(if hook["exec"].is_object() {
        format!(
            "Exec lifecycle hook ([{command}]) {failed} command '{command}' exited with 1: , message: \"\""
        )
    } else if hook["httpGet"].is_object() {
        format!("HTTP lifecycle hook ({path}) {failed} connection refused")
    } else {
        "PostStartHook failed".to_owned()
    })
}

fn absent_command(container: &Container<'_>) -> String {
    let mut words = items(&container.spec["command"])
        .iter()
        .chain(items(&container.spec["args"]));
    let command = words.next().map_or("/entrypoint", text);
    let cause = match command.contains('/') {
        true => format!("stat {command}: no such file or directory"),
        false => "executable file not found in $PATH".to_owned(),
    };
    format!(
        "failed to create containerd task: failed to create shim task: OCI runtime create failed: \
         runc create failed: unable to start container process: exec: {command:?}: {cause}: unknown"
    )
}
