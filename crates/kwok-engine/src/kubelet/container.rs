//! Where one container stands, as read from its entry in the pod's status.

use std::borrow::Cow;

use kwok_api::kubelet_step::Exit;
use kwok_api::object::{items, text};
use serde_json::{Value, json};

use super::behaviour::Behaviour;
use super::clock::{self, Memory, Moment, Nanos, SECOND};
use super::image::Image;
use super::probe::Probe;
use super::role::Role;

pub(super) const NEVER_PULL: &str = "ErrImageNeverPull";
pub(super) const PULL_FAILED: &str = "ErrImagePull";
pub(super) const PULL_BACK_OFF: &str = "ImagePullBackOff";
pub(super) const INVALID_IMAGE: &str = "InvalidImageName";
pub(super) const CONFIG_ERROR: &str = "CreateContainerConfigError";
pub(super) const RUN_ERROR: &str = "RunContainerError";
pub(super) const HOOK_ERROR: &str = "PostStartHookError";
pub(super) const CRASH_LOOP: &str = "CrashLoopBackOff";
pub(super) const CREATING: &str = "ContainerCreating";
pub(super) const INITIALIZING: &str = "PodInitializing";
const UNKNOWN: &str = "ContainerStatusUnknown";
const RESTARTING_ALL: &str = "RestartingAllContainers";
const RESTART_ALL: &str = "RestartAllContainers";

/// Every container gets this long after SIGTERM, however little grace is left.
const LEAST_GRACE: Nanos = 2 * SECOND;
const SIGKILL_EXIT: Exit = Exit::Code(137);

#[derive(Clone)]
pub(super) enum State<'a> {
    /// Never ran: being created, or waiting for its turn.
    Creating,
    /// Never ran, because something stands in its way.
    Blocked(Waiting<'a>),
    Running {
        since: Nanos,
    },
    Exited(Run<'a>),
    /// Exited, and reported as waiting to run again.
    Waiting(Run<'a>, Waiting<'a>),
    /// Never ran, and never will: the pod has ended.
    Lost,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Waiting<'a> {
    pub reason: &'a str,
    pub message: Cow<'a, str>,
}

impl<'a> Waiting<'a> {
    pub(super) fn new(reason: &'a str, message: impl Into<Cow<'a, str>>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }

    /// Whether this keeps a container from being created.
    pub(super) fn is_obstacle(&self) -> bool {
        matches!(
            self.reason,
            NEVER_PULL | PULL_FAILED | PULL_BACK_OFF | INVALID_IMAGE | CONFIG_ERROR
        )
    }
}

/// A run that is over.
#[derive(Clone)]
pub(super) struct Run<'a> {
    pub started: Nanos,
    pub finished: Nanos,
    /// The `terminated` object, kept as found so that another writer's fields survive.
    pub report: Cow<'a, Value>,
}

impl Run<'_> {
    fn code(&self) -> i64 {
        self.report["exitCode"].as_i64().unwrap_or(0)
    }

    pub(super) fn failed(&self) -> bool {
        self.code() != 0
    }

    pub(super) fn is_unlocated(&self) -> bool {
        self.report["reason"] == UNKNOWN
    }
}

/// The `terminated` object of a container that was waiting when its pod ended.
pub(super) fn unlocated() -> Value {
    json!({
        "exitCode": 137,
        "reason": UNKNOWN,
        "message": "The container could not be located when the pod was terminated",
        "startedAt": null,
        "finishedAt": null,
    })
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
    /// When the kubelet told this run to stop, while the pod goes on.
    pub told: Option<Nanos>,
    /// A run began during this step.
    pub just_started: bool,
    /// The latest run ended during this step.
    pub just_exited: bool,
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
    let run = |report: &'a Value| {
        let finished = memory
            .refine(Moment::Finished(position), &report["finishedAt"])
            .unwrap_or(fallback);
        Run {
            // A run that could not start is dated 1970.
            started: Some(started(report))
                .filter(|at| *at > 0)
                .unwrap_or(finished),
            finished,
            report: Cow::Borrowed(report),
        }
    };
    let object = |value: &'a Value| Some(value).filter(|value| value.is_object());
    let (state, last) = (&stored["state"], object(&stored["lastState"]["terminated"]));
    if let Some(running) = object(&state["running"]) {
        return (
            State::Running {
                since: started(running),
            },
            last.map(Cow::Borrowed),
        );
    } else if let Some(terminated) = object(&state["terminated"]) {
        return (State::Exited(run(terminated)), last.map(Cow::Borrowed));
    }
    let waiting = Waiting::new(
        text(&state["waiting"]["reason"]),
        text(&state["waiting"]["message"]),
    );
    let state = match last {
        Some(last) => State::Waiting(run(last), waiting),
        None if waiting.is_obstacle() => State::Blocked(waiting),
        None => State::Creating,
    };
    (state, None)
}

fn code_of(exit: Exit) -> u8 {
    match exit {
        Exit::Code(code) => code,
        Exit::OomKilled => 137,
    }
}

impl<'a> Container<'a> {
    pub(super) fn image(&self) -> &'a str {
        text(&self.spec["image"])
    }

    /// Whether the stored status names another image than the spec. A bare id names none.
    pub(super) fn shows_another_image(&self) -> bool {
        let shown = text(&self.stored["image"]);
        !self.just_started
            && !shown.is_empty()
            && !shown.starts_with("sha256:")
            && !Image::parse(shown).is_same(&Image::parse(self.image()))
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
            State::Exited(run) | State::Waiting(run, _) => Some(run),
            _ => None,
        }
    }

    pub(super) fn waiting(&self) -> Option<&Waiting<'a>> {
        match &self.state {
            State::Blocked(waiting) | State::Waiting(_, waiting) => Some(waiting),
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

    /// It has run, and is to start in order again, because the whole pod does.
    pub(super) fn is_queued(&self) -> bool {
        matches!(&self.state, State::Waiting(_, it) if matches!(it.reason, CREATING | INITIALIZING | RESTARTING_ALL))
    }

    pub(super) fn awaits_its_turn(&self) -> bool {
        !self.has_run() || self.is_queued()
    }

    pub(super) fn succeeded(&self) -> bool {
        !self.is_queued() && self.stopped_run().is_some_and(|run| !run.failed())
    }

    pub(super) fn rules(&self) -> &'a [Value] {
        items(&self.spec["restartPolicyRules"])
    }

    /// The action of the first of its `restartPolicyRules` that matches.
    fn action_on(&self, code: i64) -> Option<&'a str> {
        let matches = |rule: &&Value| {
            let is_listed = items(&rule["exitCodes"]["values"])
                .iter()
                .any(|it| *it == code);
            rule["exitCodes"]["operator"] == if is_listed { "In" } else { "NotIn" }
        };
        self.rules()
            .iter()
            .find(matches)
            .map(|rule| text(&rule["action"]))
    }

    fn restarts_on_code(&self, code: i64) -> bool {
        match (self.role, self.restart_policy) {
            (Role::Sidecar, _) => true,
            (Role::Ephemeral, _) => false,
            _ if self.action_on(code).is_some() => true,
            (_, "Never") => false,
            (Role::Init, _) | (_, "OnFailure") => code != 0,
            _ => true,
        }
    }

    pub(super) fn restarts_on(&self, exit: Exit) -> bool {
        self.restarts_on_code(code_of(exit).into())
    }

    pub(super) fn restarts_after(&self, run: &Run<'_>) -> bool {
        self.is_queued() || self.restarts_on_code(run.code())
    }

    pub(super) fn may_restart_all(&self) -> bool {
        self.rules()
            .iter()
            .any(|rule| rule["action"] == RESTART_ALL)
    }

    /// Whether this exit makes every container of the pod start again.
    pub(super) fn restarts_all_after(&self, run: &Run<'_>) -> bool {
        !self.is_queued()
            && run.report["reason"] != RESTARTING_ALL
            && self.action_on(run.code()) == Some(RESTART_ALL)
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

    /// While the running container's readiness probe counts as failed.
    pub(super) fn unready_during(&self) -> Option<std::ops::Range<Nanos>> {
        let (from, until) = self.behaviour.unready_between(self.restarts)?;
        let since = self.running_since()?;
        Some(after(since, from)..since.saturating_add(until))
    }

    /// When a probe has the running container killed.
    pub(super) fn failed_probe(&self) -> Option<(Nanos, Probe)> {
        let (after, probe) = self.behaviour.killed_after(self.restarts)?;
        // A run that ended as it began would never be reported.
        let at = self.running_since()?.saturating_add(after.max(SECOND));
        (at != clock::NEVER).then_some((at, probe))
    }

    /// When the running container exits if left alone.
    pub(super) fn natural_exit_at(&self) -> Option<Nanos> {
        let since = self.running_since()?;
        Some(since.saturating_add(self.behaviour.run_for(self.restarts, since)))
    }

    /// The length of its `postStart` or `preStop` sleep.
    pub(super) fn hook_sleep(&self, hook: &str) -> Nanos {
        clock::seconds(&self.spec["lifecycle"][hook]["sleep"]["seconds"]).unwrap_or(0)
    }

    /// When it gets SIGTERM, if it is `told` to stop, waits its `turn`, and its grace ends at `killed`.
    pub(super) fn sigterm_at(&self, told: Nanos, turn: Nanos, killed: Nanos) -> Nanos {
        told.saturating_add(self.hook_sleep("preStop"))
            .max(turn)
            .min(killed)
    }

    /// When and how it then exits.
    pub(super) fn stopping(&self, told: Nanos, turn: Nanos, killed: Nanos) -> (Nanos, Exit) {
        let sigterm = self.sigterm_at(told, turn, killed);
        let sigkill = killed.max(sigterm.saturating_add(LEAST_GRACE));
        match sigterm.saturating_add(self.behaviour.stop_after(self.restarts, sigterm)) {
            stopped if stopped <= sigkill => (stopped, self.behaviour.stop_exit),
            _ => (sigkill, SIGKILL_EXIT),
        }
    }

    pub(super) fn begin_run(&mut self, since: Nanos) {
        if let State::Exited(run) | State::Waiting(run, _) =
            std::mem::replace(&mut self.state, State::Running { since })
        {
            self.previous = Some(run.report);
            self.restarts += 1;
        }
        (self.just_started, self.just_exited) = (true, false);
    }

    /// Ends the current run.
    pub(super) fn exit(&mut self, at: Nanos, exit: Exit) {
        let reason = match exit {
            Exit::Code(0) => "Completed",
            Exit::Code(_) => "Error",
            Exit::OomKilled => "OOMKilled",
        };
        let mut report = json!({"exitCode": code_of(exit), "reason": reason});
        if let Some(message) = &self.behaviour.termination_message {
            report["message"] = message.as_str().into();
        }
        self.end_run(at, report);
    }

    /// Ends the current run as one that the runtime could not start.
    pub(super) fn fail_to_start(&mut self, at: Nanos, message: &str) {
        let report = json!({"exitCode": 128, "reason": "StartError", "message": message, "startedAt": clock::write(0)});
        self.end_run(at, report);
    }

    /// Ends the current run as one that the runtime lost in a reboot.
    pub(super) fn lose(&mut self, at: Nanos) {
        self.end_run(at, json!({"exitCode": 255, "reason": "Unknown"}));
    }

    fn end_run(&mut self, at: Nanos, mut report: Value) {
        let Some(started) = self.running_since() else {
            return;
        };
        let finished = at.max(started);
        report["containerID"] = match self.stored.get("containerID") {
            Some(id) if !self.just_started => id.clone(),
            _ => self.behaviour.container_id(self.restarts).into(),
        };
        report["finishedAt"] = clock::write(finished);
        if report["startedAt"].is_null() {
            report["startedAt"] = clock::write(started);
        }
        self.state = State::Exited(Run {
            started,
            finished,
            report: Cow::Owned(report),
        });
        (self.just_exited, self.told) = (true, None);
    }

    /// Shows why it does not run. One that has exited for good goes on showing that.
    pub(super) fn wait(&mut self, waiting: Waiting<'a>) {
        self.state = match self.stopped_run() {
            Some(run) if self.restarts_after(run) => State::Waiting(run.clone(), waiting),
            Some(_) => return,
            None => State::Blocked(waiting),
        };
    }

    /// Nothing starts in a deleted pod, so it shows no reason to wait any more.
    pub(super) fn stop_waiting(&mut self) {
        match &self.state {
            State::Waiting(run, _) => {
                self.state = State::Exited(run.clone());
                self.previous = None;
            }
            State::Blocked(_) => self.state = State::Creating,
            _ => {}
        }
    }

    /// Ends the wait for its next run, in a pod that ends without being deleted.
    pub(super) fn abandon_restart(&mut self) {
        if let State::Waiting(run, _) = &self.state {
            let mut run = run.clone();
            self.previous = Some(std::mem::replace(&mut run.report, Cow::Owned(unlocated())));
            self.state = State::Exited(run);
        }
    }

    /// Makes a stopped container start in order again.
    pub(super) fn queue(&mut self, reason: &'a str) {
        if let Some(run) = self.stopped_run() {
            self.state = State::Waiting(run.clone(), Waiting::new(reason, ""));
        }
    }

    /// Removes it at once, because a rule restarts all containers.
    pub(super) fn remove_to_restart(&mut self) {
        const MESSAGE: &str = "The container is removed because RestartAllContainers in place";
        if let Some(started) = self.started_at().filter(|_| self.role != Role::Ephemeral) {
            let report = json!({"exitCode": 137, "reason": RESTARTING_ALL, "message": MESSAGE, "startedAt": null, "finishedAt": null});
            let run = Run {
                started,
                finished: started,
                report: Cow::Owned(report),
            };
            self.state = State::Waiting(run, Waiting::new(RESTARTING_ALL, MESSAGE));
            self.told = None;
        }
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
