//! What each container does, from annotations, the step's defaults and the pod's spec.

use kwok_api::kubelet_step::{ContainerBehaviour, Exit, Exits, ImagePull, Wait};
use kwok_api::object::{is_deleting, items, name, text, uid};
use serde_json::Value;

use super::Input;
use super::annotations::{Annotations, Fault, StartError, Waits};
use super::clock::{NEVER, Nanos};
use super::draw::{self, digest, hash, mix};
use super::probe::{Probe, Probes};
use super::role::Role;
use super::upstream_delays::{Delay, UpstreamDelays};

const SIGTERM_EXIT: Exit = Exit::Code(143);
/// The kubelet reads no more of a termination log.
const LONGEST_MESSAGE: usize = 4096;

/// One container's behaviour with every default filled in.
pub(super) struct Behaviour {
    seed: u64,
    /// Comes before `start_after`, for the containers that a pod begins with.
    create_after: Option<Delay>,
    start_after: Delay,
    ready_after: Option<Wait>,
    run_for: Delay,
    exits: Option<Exits>,
    stop_after: Delay,
    pub stop_exit: Exit,
    pub image_pull: Option<ImagePull>,
    pub start_error: Option<StartError>,
    pub fault: Option<Fault>,
    pub termination_message: Option<String>,
    live_for: Option<Waits>,
    ready_for: Option<Wait>,
    unready_for: Wait,
    pub probes: Probes,
}

/// Keeps the draws for one container and run independent of each other.
#[derive(Clone, Copy)]
enum Draw {
    Start,
    Ready,
    Run,
    Stop,
    Id,
    Create,
    LiveFor,
    ReadyFor,
    UnreadyFor,
}

impl Behaviour {
    pub(super) fn of(
        input: &Input<'_>,
        annotations: &mut Annotations<'_>,
        upstream: &UpstreamDelays,
        spec: &Value,
        role: Role,
    ) -> Self {
        let metadata = &input.pod["metadata"];
        let container = text(&spec["name"]);
        let mut set = annotations.of_container(container, role);
        let own = input
            .step
            .containers
            .get(container)
            .cloned()
            .unwrap_or_default();
        let apps = if role == Role::App {
            input.step.apps()
        } else {
            ContainerBehaviour::default()
        };
        let jobs = || {
            let owners = items(&metadata["ownerReferences"]).iter();
            owners.filter(|owner| role == Role::App && owner["kind"] == "Job")
        };
        let inits = items(&input.pod["spec"]["initContainers"]);
        let is_this = |other: &Value| std::ptr::eq(other, spec);
        let goes_first = inits.first().map_or(role == Role::App, is_this);
        let usual_run = match role {
            Role::Init => Wait::ZERO,
            // Other groups have a kind of this name, whose pods may be servers.
            _ if jobs().any(|job| job["apiVersion"] == "batch/v1") => input.job_run_for,
            _ => Wait::Never,
        };
        // Upstream starts and ends all init containers at once, so one of them takes the whole wait.
        let (upstream_start, upstream_run) = match role {
            Role::App => (
                upstream.ready,
                upstream.complete.filter(|_| jobs().next().is_some()),
            ),
            _ => (
                upstream.init_running.filter(|_| goes_first),
                upstream.init_completed.filter(|_| {
                    let first_plain = inits.iter().find(|init| init["restartPolicy"] != "Always");
                    first_plain.is_some_and(is_this)
                }),
            ),
        };
        let upstream_stop = upstream
            .delete
            .filter(|_| role == Role::App && is_deleting(input.pod));
        let pick = |annotated: Option<Wait>, upstream: Option<Delay>, default: Wait| {
            annotated
                .map(Delay::Plain)
                .or(upstream)
                .unwrap_or(Delay::Plain(default))
        };
        let start_after = set.get("start-after");
        let create_after = upstream
            .create
            .filter(|_| goes_first && start_after.is_none());
        let default_start = own
            .start_after
            .or(apps.start_after)
            .filter(|_| create_after.is_none());
        let probes = Probes::of(spec, input.step.strict || input.node.strict);
        let start_error = set.get::<StartError>("start-error").filter(|error| {
            let (has_it, needed) = error.precondition(spec, &input.pod["spec"]);
            set.requires("start-error", has_it, needed)
        });
        let live_for = set.get("live-for");
        let live_for = live_for
            .filter(|_| set.requires("live-for", probes.liveness.is_some(), "a livenessProbe"));
        let ready_for = set.get("ready-for");
        let ready_for = ready_for
            .filter(|_| set.requires("ready-for", probes.readiness.is_some(), "a readinessProbe"));
        let unready_for = set.get("unready-for");
        let unready_for = unready_for.filter(|_| {
            set.requires(
                "unready-for",
                ready_for.is_some(),
                "a readinessProbe and kwok.sim/ready-for",
            )
        });
        let termination_message = set.get("termination-message").map(|mut text: String| {
            text.truncate(text.floor_char_boundary(LONGEST_MESSAGE));
            text
        });
        Behaviour {
            seed: hash(&[uid(input.pod), name(input.pod), container]),
            create_after,
            start_after: pick(
                start_after,
                upstream_start,
                default_start.unwrap_or_default(),
            ),
            ready_after: set
                .get("ready-after")
                .or(own.ready_after)
                .or(apps.ready_after),
            run_for: pick(
                set.get("run-for"),
                upstream_run,
                own.run_for.or(apps.run_for).unwrap_or(usual_run),
            ),
            exits: set.get("exit-code").or(own.exit_code).or(apps.exit_code),
            stop_after: pick(
                set.get("stop-after"),
                upstream_stop,
                own.stop_after.or(apps.stop_after).unwrap_or_default(),
            ),
            stop_exit: set
                .get("stop-exit-code")
                .or(own.stop_exit_code)
                .or(apps.stop_exit_code)
                .unwrap_or(SIGTERM_EXIT),
            image_pull: set.get("image-pull").or(own.image_pull).or(apps.image_pull),
            start_error,
            fault: set.get("fault"),
            termination_message: termination_message.filter(|text| !text.is_empty()),
            live_for,
            ready_for,
            unready_for: unready_for.unwrap_or(Wait::Never),
            probes,
        }
    }

    /// `since` is when the container's turn came. The other waits are likewise told when they begin.
    pub(super) fn start_after(&self, since: Nanos) -> Nanos {
        let create = self.create_after.map_or(0, |delay| {
            self.draw(delay.counted_from(since), Draw::Create, 0)
        });
        let start = self.start_after.counted_from(since.saturating_add(create));
        create.saturating_add(self.draw(start, Draw::Start, 0))
    }

    pub(super) fn run_for(&self, run: u32, since: Nanos) -> Nanos {
        self.draw(self.run_for.counted_from(since), Draw::Run, run)
    }

    pub(super) fn stop_after(&self, run: u32, since: Nanos) -> Nanos {
        match self.fault {
            Some(Fault::Hang) => NEVER,
            _ => self.draw(self.stop_after.counted_from(since), Draw::Stop, run),
        }
    }

    pub(super) fn exit(&self, run: u32) -> Exit {
        self.exits
            .as_ref()
            .map_or(Exit::Code(0), |exits| exits.of_run(run as usize))
    }

    pub(super) fn ready_after(&self, run: u32) -> Nanos {
        match self.ready_after {
            _ if self.start_error == Some(StartError::StartupProbe) => NEVER,
            Some(wait) => self.draw(wait, Draw::Ready, run),
            None => self.probes.ready_after(),
        }
    }

    /// The time from a run's start until it counts as `started`.
    pub(super) fn started_after(&self, run: u32) -> Nanos {
        match (self.probes.startup, self.probes.readiness) {
            (None, _) => 0,
            _ if self.start_error == Some(StartError::StartupProbe) => NEVER,
            // With no readiness probe, only the startup probe can be what holds readiness back.
            (_, None) => self.ready_after(run),
            _ => self.probes.started_after().min(self.ready_after(run)),
        }
    }

    /// From when until when, after a run's start, its readiness probe counts as failed.
    pub(super) fn unready_between(&self, run: u32) -> Option<(Nanos, Nanos)> {
        let probe = self.probes.readiness?;
        let from = self.draw(self.ready_for?, Draw::ReadyFor, run);
        let until = from.saturating_add(self.draw(self.unready_for, Draw::UnreadyFor, run));
        let never_passed = from <= self.ready_after(run);
        let fails = if never_passed { 0 } else { probe.fails(from) };
        (fails < probe.next_after(until)).then(|| (fails, probe.recovers(until)))
    }

    /// How long after a run's start a probe has it killed, and which probe.
    pub(super) fn killed_after(&self, run: u32) -> Option<(Nanos, Probe)> {
        if self.start_error == Some(StartError::StartupProbe) {
            return self.probes.startup.map(|probe| (probe.gives_up(), probe));
        }
        let probe = self.probes.liveness?;
        let from = self.draw(self.live_for.as_ref()?.of_run(run), Draw::LiveFor, run);
        Some((probe.fails(from.max(self.started_after(run))), probe))
    }

    /// How long a run lasts if nothing from outside ends it.
    pub(super) fn lifetime(&self, run: u32, since: Nanos) -> Nanos {
        let fails_at_once = matches!(self.fault, Some(Fault::Exit(_, None)))
            || matches!(
                self.start_error,
                Some(StartError::Command | StartError::PostStart)
            );
        if fails_at_once {
            return 0;
        }
        let killed = self.killed_after(run).map_or(NEVER, |(after, _)| after);
        self.run_for(run, since).min(killed)
    }

    pub(super) fn container_id(&self, run: u32) -> String {
        format!("kwok://{}", digest(self.random(Draw::Id, run)))
    }

    /// The same pod, container and run always draw the same, so nothing need be remembered.
    fn random(&self, purpose: Draw, run: u32) -> u64 {
        mix(self.seed ^ mix(u64::from(run) << 8 | purpose as u64))
    }

    fn draw(&self, wait: Wait, purpose: Draw, run: u32) -> Nanos {
        draw::within(wait, self.random(purpose, run))
    }
}
