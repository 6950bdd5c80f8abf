//! What each container does, from annotations, the step's defaults and the pod's spec.

use std::fmt::Display;
use std::str::FromStr;

use kwok_api::kubelet_step::{ContainerBehaviour, Exit, Exits, ImagePull, Wait};
use kwok_api::object::{is_deleting, items, name, text, uid};
use serde_json::Value;

use super::Input;
use super::clock::{self, NEVER, Nanos, SECOND};
use super::role::Role;
use super::upstream_delays::{Delay, UpstreamDelays};

const PREFIX: &str = "kwok.sim/";
const SIGTERM_EXIT: Exit = Exit::Code(143);
const DEFAULT_PROBE_PERIOD: Nanos = 10 * SECOND;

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
    probes: Probes,
}

/// When a container's probes first pass, counted from its start. `None` is no such probe.
struct Probes {
    startup: Option<Nanos>,
    readiness: Option<Nanos>,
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
}

/// The `kwok.sim/` annotations of a pod that apply to one container.
struct Annotations<'a, 'w> {
    all: &'a [(&'a str, &'a str)],
    container: &'a str,
    role: Role,
    warnings: &'w mut Vec<String>,
}

impl Annotations<'_, '_> {
    /// The container's own value, else the one for all app containers.
    fn get<T: FromStr<Err: Display>>(&mut self, key: &str) -> Option<T> {
        let own = self
            .all
            .iter()
            .find(|(name, _)| name.split_once('.') == Some((key, self.container)));
        let shared = self
            .all
            .iter()
            .find(|(name, _)| self.role == Role::App && *name == key);
        own.into_iter().chain(shared).find_map(|(name, value)| {
            let parsed = value.parse();
            if let Err(error) = &parsed {
                let warning = format!("annotation {PREFIX}{name}: {error}; the default applies");
                if !self.warnings.contains(&warning) {
                    self.warnings.push(warning);
                }
            }
            parsed.ok()
        })
    }
}

/// A pod's `kwok.sim/` annotations, without that prefix.
pub(super) fn annotations(pod: &Value) -> Vec<(&str, &str)> {
    let all = pod["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flatten();
    all.filter_map(|(name, value)| Some((name.strip_prefix(PREFIX)?, value.as_str()?)))
        .collect()
}

impl Behaviour {
    pub(super) fn of(
        input: &Input<'_>,
        all: &[(&str, &str)],
        upstream: &UpstreamDelays,
        spec: &Value,
        role: Role,
        warnings: &mut Vec<String>,
    ) -> Self {
        let metadata = &input.pod["metadata"];
        let container = text(&spec["name"]);
        let mut set = Annotations {
            all,
            container,
            role,
            warnings,
        };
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
            probes: Probes::of(spec, input),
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
        self.draw(self.stop_after.counted_from(since), Draw::Stop, run)
    }

    pub(super) fn exit(&self, run: u32) -> Exit {
        self.exits
            .as_ref()
            .map_or(Exit::Code(0), |exits| exits.of_run(run as usize))
    }

    pub(super) fn ready_after(&self, run: u32) -> Nanos {
        match self.ready_after {
            Some(wait) => self.draw(wait, Draw::Ready, run),
            None => self.probes.readiness.max(self.probes.startup).unwrap_or(0),
        }
    }

    /// The time from a run's start until it counts as `started`.
    pub(super) fn started_after(&self, run: u32) -> Nanos {
        match self.probes {
            Probes { startup: None, .. } => 0,
            // With no readiness probe, only the startup probe can be what holds readiness back.
            Probes {
                readiness: None, ..
            } => self.ready_after(run),
            Probes {
                startup: Some(startup),
                ..
            } => startup.min(self.ready_after(run)),
        }
    }

    pub(super) fn container_id(&self, run: u32) -> String {
        format!("kwok://{}", digest(self.random(Draw::Id, run)))
    }

    /// The same pod, container and run always draw the same, so nothing need be remembered.
    fn random(&self, purpose: Draw, run: u32) -> u64 {
        mix(self.seed ^ mix(u64::from(run) << 8 | purpose as u64))
    }

    fn draw(&self, wait: Wait, purpose: Draw, run: u32) -> Nanos {
        let Wait::Between(low, high) = wait else {
            return NEVER;
        };
        let extra =
            u128::from(self.random(purpose, run)) % (high.saturating_sub(low).as_nanos() + 1);
        (low.as_nanos() + extra).try_into().unwrap_or(NEVER)
    }
}

impl Probes {
    fn of(spec: &Value, input: &Input<'_>) -> Self {
        let strict = input.step.strict || input.node.strict;
        let passes = |probe: &Value, not_before: Nanos| {
            let first = clock::seconds(&probe["initialDelaySeconds"])
                .unwrap_or(0)
                .max(not_before);
            let period = clock::seconds(&probe["periodSeconds"]).unwrap_or(DEFAULT_PROBE_PERIOD);
            let repeats = probe["successThreshold"].as_i64().unwrap_or(1).max(1) - 1;
            let delay = if strict {
                first.saturating_add(period.saturating_mul(repeats))
            } else {
                0
            };
            probe.is_object().then_some(delay)
        };
        let startup = passes(&spec["startupProbe"], 0);
        Probes {
            startup,
            readiness: passes(&spec["readinessProbe"], startup.unwrap_or(0)),
        }
    }
}

/// FNV-1a. The standard hasher may change between Rust releases, and draws must not.
pub(super) fn hash(parts: &[&str]) -> u64 {
    let bytes = parts.iter().flat_map(|part| part.bytes().chain([0]));
    bytes.fold(0xcbf2_9ce4_8422_2325, |state, byte| {
        (state ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// One round of SplitMix64.
fn mix(state: u64) -> u64 {
    let state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}

/// 64 hexadecimal digits that look like a SHA-256.
pub(super) fn digest(seed: u64) -> String {
    let [a, b, c, d] = [0, 1, 2, 3].map(|word| mix(seed.wrapping_add(word)));
    format!("{a:016x}{b:016x}{c:016x}{d:016x}")
}
