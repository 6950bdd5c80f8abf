//! Where one container stands, as read from its entry in the pod's status.

use std::borrow::Cow;

use kwok_api::kubelet_step::Exit;
use kwok_api::object::text;
use serde_json::{Value, json};

use super::behaviour::Behaviour;
use super::clock::{self, Memory, Moment, Nanos};
use super::role::Role;

#[derive(Clone)]
pub(super) enum State<'a> {
    /// Never ran: being created, or waiting for its turn.
    Creating,
    /// Never ran, for want of its image.
    NoImage(ImageError),
    Running {
        since: Nanos,
    },
    Exited(Run<'a>),
    /// Exited, and reported as CrashLoopBackOff with this message.
    BackingOff(Run<'a>, Cow<'a, str>),
    /// Never ran, and never will: the pod has ended.
    Lost,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ImageError {
    NeverPull,
    PullFailed,
    BackOff,
}

impl ImageError {
    const ALL: [ImageError; 3] = [
        ImageError::NeverPull,
        ImageError::PullFailed,
        ImageError::BackOff,
    ];

    pub(super) fn reason(self) -> &'static str {
        match self {
            ImageError::NeverPull => "ErrImageNeverPull",
            ImageError::PullFailed => "ErrImagePull",
            ImageError::BackOff => "ImagePullBackOff",
        }
    }

    pub(super) fn message(self, image: &str) -> String {
        match self {
            ImageError::NeverPull => {
                format!("Container image {image:?} is not present with pull policy of Never")
            }
            ImageError::PullFailed => {
                format!("failed to pull and unpack image {image:?}: not found")
            }
            ImageError::BackOff => format!("Back-off pulling image {image:?}"),
        }
    }
}

/// A run that is over.
#[derive(Clone)]
pub(super) struct Run<'a> {
    pub started: Nanos,
    pub finished: Nanos,
    pub failed: bool,
    /// The `terminated` object, kept as found so that another writer's fields survive.
    pub report: Cow<'a, Value>,
}

pub(super) struct Container<'a> {
    pub name: &'a str,
    pub role: Role,
    pub spec: &'a Value,
    /// Its entry in the stored status, or null.
    pub stored: &'a Value,
    pub behaviour: Behaviour,
    pub restart_policy: &'a str,
    pub state: State<'a>,
    /// The `terminated` object of the run before the one in `state`.
    pub previous: Option<Cow<'a, Value>>,
    pub restarts: u32,
    /// A run began during this step.
    pub just_started: bool,
}

/// Reads a container's state and its previous run. `fallback` stands in for missing times.
pub(super) fn read_state<'a>(
    stored: &'a Value,
    position: usize,
    memory: &Memory,
    fallback: Nanos,
) -> (State<'a>, Option<Cow<'a, Value>>) {
    let started = |run: &Value| {
        memory
            .refine(Moment::Started(position), &run["startedAt"])
            .unwrap_or(fallback)
    };
    let run = |report: &'a Value| Run {
        started: started(report),
        finished: memory
            .refine(Moment::Finished(position), &report["finishedAt"])
            .unwrap_or(fallback),
        failed: report["exitCode"].as_i64().unwrap_or(0) != 0,
        report: Cow::Borrowed(report),
    };
    let object = |value: &'a Value| Some(value).filter(|value| value.is_object());
    let (state, last) = (&stored["state"], object(&stored["lastState"]["terminated"]));
    if let Some(running) = object(&state["running"]) {
        (
            State::Running {
                since: started(running),
            },
            last.map(Cow::Borrowed),
        )
    } else if let Some(terminated) = object(&state["terminated"]) {
        (State::Exited(run(terminated)), last.map(Cow::Borrowed))
    } else if let Some(last) = last {
        (
            State::BackingOff(run(last), text(&state["waiting"]["message"]).into()),
            None,
        )
    } else {
        let error = ImageError::ALL
            .into_iter()
            .find(|error| state["waiting"]["reason"] == error.reason());
        (error.map_or(State::Creating, State::NoImage), None)
    }
}

impl<'a> Container<'a> {
    pub(super) fn image(&self) -> &'a str {
        text(&self.spec["image"])
    }

    pub(super) fn running_since(&self) -> Option<Nanos> {
        match self.state {
            State::Running { since } => Some(since),
            _ => None,
        }
    }

    /// The latest run, if it is over.
    pub(super) fn stopped_run(&self) -> Option<&Run<'a>> {
        match &self.state {
            State::Exited(run) | State::BackingOff(run, _) => Some(run),
            _ => None,
        }
    }

    /// When the latest run began, if there was one.
    pub(super) fn started_at(&self) -> Option<Nanos> {
        self.running_since()
            .or(self.stopped_run().map(|run| run.started))
    }

    pub(super) fn has_run(&self) -> bool {
        self.started_at().is_some()
    }

    pub(super) fn succeeded(&self) -> bool {
        self.stopped_run().is_some_and(|run| !run.failed)
    }

    pub(super) fn restarts_after(&self, run: &Run<'_>) -> bool {
        match (self.role, self.restart_policy) {
            (Role::Sidecar, _) => true,
            (Role::Ephemeral, _) | (_, "Never") => false,
            (Role::Init, _) | (_, "OnFailure") => run.failed,
            _ => true,
        }
    }

    /// The run after which nothing restarts the container.
    pub(super) fn final_run(&self) -> Option<&Run<'a>> {
        self.stopped_run().filter(|run| !self.restarts_after(run))
    }

    /// When the running container passes its startup probe.
    pub(super) fn startup_at(&self) -> Option<Nanos> {
        Some(after(
            self.running_since()?,
            self.behaviour.started_after(self.restarts),
        ))
    }

    /// When the running container turns ready. Only apps and sidecars do.
    pub(super) fn ready_at(&self) -> Option<Nanos> {
        let since = self
            .running_since()
            .filter(|_| matches!(self.role, Role::App | Role::Sidecar))?;
        Some(after(since, self.behaviour.ready_after(self.restarts)))
    }

    /// When the running container exits if left alone.
    pub(super) fn natural_exit_at(&self) -> Option<Nanos> {
        let since = self.running_since()?;
        Some(since.saturating_add(self.behaviour.run_for(self.restarts, since)))
    }

    /// Ends the current run.
    pub(super) fn exit(&mut self, at: Nanos, exit: Exit) {
        let Some(started) = self.running_since() else {
            return;
        };
        let finished = at.max(started);
        let (code, reason) = match exit {
            Exit::Code(0) => (0, "Completed"),
            Exit::Code(code) => (code, "Error"),
            Exit::OomKilled => (137, "OOMKilled"),
        };
        let id = match self.stored.get("containerID") {
            Some(id) if !self.just_started => id.clone(),
            _ => self.behaviour.container_id(self.restarts).into(),
        };
        let report = json!({
            "exitCode": code,
            "reason": reason,
            "startedAt": clock::write(started),
            "finishedAt": clock::write(finished),
            "containerID": id,
        });
        self.state = State::Exited(Run {
            started,
            finished,
            failed: code != 0,
            report: Cow::Owned(report),
        });
    }
}

/// No delay means at once, even if `since` came from a clock that runs ahead of ours.
fn after(since: Nanos, delay: Nanos) -> Nanos {
    if delay == 0 {
        0
    } else {
        since.saturating_add(delay)
    }
}
