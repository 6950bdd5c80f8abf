//! A pod in the middle of a step: its containers, and what the step has decided so far.

use kwok_api::object::{self, items, text};
use serde_json::Value;

use super::annotations::{Annotations, Fault};
use super::behaviour::Behaviour;
use super::clock::{self, Memory, Moment, NEVER, Nanos, SECOND};
use super::container::{self, CREATING, Container, INITIALIZING, State};
use super::eviction::{self, Verdict};
use super::node::Failures;
use super::notes::Notes;
use super::resources::Resources;
use super::role::Role;
use super::surroundings::{Neighbours, Surroundings};
use super::upstream_delays::UpstreamDelays;
use super::{Input, Outcome, mirror};

pub(super) const RESIZE_PENDING: &str = "PodResizePending";
pub(super) const RESIZE_IN_PROGRESS: &str = "PodResizeInProgress";

const DEFAULT_GRACE: Nanos = 30 * SECOND;
/// How long the apiserver gets to remove a pod that nothing holds, before it is asked again.
const REMOVAL_TIMEOUT: Nanos = 10 * SECOND;

fn is_terminal(status: &Value) -> bool {
    matches!(text(&status["phase"]), "Succeeded" | "Failed")
}

#[derive(Clone, Copy)]
pub(super) struct Deletion {
    /// Rounded down to a second.
    pub requested: Nanos,
    pub grace: Nanos,
}

pub(super) struct Pod<'a> {
    pub input: Input<'a>,
    pub around: Surroundings<'a>,
    /// Those of its node.
    pub failures: Failures,
    pub memory: &'a Memory,
    pub metadata: &'a Value,
    pub spec: &'a Value,
    pub stored: &'a Value,
    pub now: Nanos,
    pub admitted: Nanos,
    /// When the last init step finished.
    pub initialized: Option<Nanos>,
    /// When the pod's containers were told to stop.
    pub signalled: Option<Nanos>,
    /// When their grace runs out.
    pub killed: Option<Nanos>,
    /// The kubelet's own reason to end the pod, now or later.
    pub verdict: Option<Verdict>,
    pub resize: Resize,
    /// `activeDeadlineSeconds` after admission, or never.
    pub deadline: Nanos,
    pub deletion: Option<Deletion>,
    /// Init containers, then apps, then ephemeral ones, each in spec order.
    pub containers: Vec<Container<'a>>,
    pub notes: Notes,
}

/// Where a resize stands after this step.
pub(super) enum Resize {
    /// This step did not look, because the pod is ending.
    Unexamined,
    /// The status agrees with the spec.
    Settled,
    /// There is no room, with this reason and message.
    Pending(&'static str, String),
    /// The new requests have been set aside since then.
    InProgress(Nanos),
    Applied,
}

impl<'a> Pod<'a> {
    pub(super) fn read(input: Input<'a>, around: Surroundings<'a>) -> Self {
        let (metadata, spec, stored) = (
            &input.pod["metadata"],
            &input.pod["spec"],
            &input.pod["status"],
        );
        let memory = input.memory.unwrap_or(Memory::NONE);
        let now = clock::from_timestamp(input.now);
        let admitted = memory
            .refine(Moment::Admitted, &stored["startTime"])
            .unwrap_or(now);
        let mut annotations = Annotations::of(input.pod);
        let upstream = UpstreamDelays::of(input.pod, &mut annotations.warnings);
        let mut containers = Vec::new();
        for listed in [Role::Init, Role::App, Role::Ephemeral] {
            let (specs, statuses) = listed.lists();
            for own in items(&spec[specs]) {
                let is_sidecar = listed == Role::Init && own["restartPolicy"] == "Always";
                let role = if is_sidecar { Role::Sidecar } else { listed };
                let entry = items(&stored[statuses])
                    .iter()
                    .find(|entry| entry["name"] == own["name"]);
                let entry = entry.unwrap_or(&Value::Null);
                let (state, previous) =
                    container::read_state(entry, containers.len(), memory, admitted);
                let told = memory.get(Moment::Told(containers.len()));
                containers.push(Container {
                    name: text(&own["name"]),
                    role,
                    spec: own,
                    stored: entry,
                    behaviour: Behaviour::of(&input, &mut annotations, &upstream, own, role),
                    restart_policy: text(
                        own.get("restartPolicy").unwrap_or(&spec["restartPolicy"]),
                    ),
                    told: told.filter(|_| matches!(state, State::Running { .. })),
                    state,
                    previous,
                    restarts: entry["restartCount"]
                        .as_u64()
                        .unwrap_or(0)
                        .min(i32::MAX as u64 - 1) as u32,
                    just_started: false,
                    just_exited: false,
                });
            }
        }
        let deletion = clock::read(&metadata["deletionTimestamp"]).map(|due| {
            let grace = clock::seconds(&metadata["deletionGracePeriodSeconds"]).unwrap_or(0);
            Deletion {
                requested: due.saturating_sub(grace).max(0),
                grace,
            }
        });
        let deadline = clock::seconds(&spec["activeDeadlineSeconds"]);
        let failures = around.node.map(|node| node.failures).unwrap_or_default();
        let shutdown = (failures.is_shutting_down()).then(|| eviction::for_shutdown(now));
        let verdict = shutdown.or(eviction::annotated(input.pod, &mut annotations, now));
        let warnings =
            annotations.into_pod_warnings(|name| containers.iter().any(|it| it.name == name));
        let mut pod = Pod {
            input,
            around,
            failures,
            memory,
            metadata,
            spec,
            stored,
            now,
            admitted,
            initialized: None,
            signalled: memory.get(Moment::Signalled),
            killed: memory.get(Moment::Killed),
            verdict: verdict.filter(|_| deletion.is_none() && !is_terminal(stored)),
            resize: Resize::Unexamined,
            deadline: deadline.map_or(NEVER, |limit| admitted.saturating_add(limit)),
            deletion,
            containers,
            notes: Notes::new(input.step.events, warnings),
        };
        pod.initialized = Some(pod.condition("Initialized"))
            .filter(|condition| condition["status"] == "True")
            .and_then(|condition| {
                memory.refine(Moment::Initialized, &condition["lastTransitionTime"])
            });
        pod
    }

    /// A stored condition, or null.
    pub(super) fn condition(&self, kind: &str) -> &'a Value {
        object::condition(self.input.pod, kind)
    }

    pub(super) fn with_role(&self, role: Role) -> impl Iterator<Item = &Container<'a>> {
        self.containers
            .iter()
            .filter(move |container| container.role == role)
    }

    pub(super) fn is_strict(&self) -> bool {
        self.input.step.strict || self.input.node.strict
    }

    pub(super) fn is_mirror(&self) -> bool {
        mirror::is_mirror(self.input.pod)
    }

    pub(super) fn has_init(&self) -> bool {
        !items(&self.spec["initContainers"]).is_empty()
    }

    /// What a container shows while it waits for its turn.
    pub(super) fn creating_reason(&self) -> &'static str {
        if self.has_init() {
            INITIALIZING
        } else {
            CREATING
        }
    }

    /// As the kubelet's messages name the pod.
    pub(super) fn id(&self) -> String {
        let [name, namespace, uid] =
            ["name", "namespace", "uid"].map(|field| text(&self.metadata[field]));
        format!("{name}_{namespace}({uid})")
    }

    pub(super) fn grace(&self) -> Nanos {
        clock::seconds(&self.spec["terminationGracePeriodSeconds"]).unwrap_or(DEFAULT_GRACE)
    }

    /// What its node offers, if it says, and what the other pods hold of that.
    pub(super) fn room(&self) -> (Option<&'a Resources>, Neighbours) {
        let mut neighbours = self
            .around
            .neighbours
            .map(|read| read())
            .unwrap_or_default();
        if let Some(room) = self.input.node.room {
            neighbours.used = room.used.clone();
            return (Some(room.allocatable), neighbours);
        }
        let allocatable = self.around.node.map(|node| &node.allocatable);
        (
            allocatable.filter(|it| **it != Resources::default()),
            neighbours,
        )
    }

    /// A run that began in the second of a reboot or a one-off fault would be taken for its victim.
    pub(super) fn earliest_start(&self, container: &Container<'_>) -> Nanos {
        let fault = match container.behaviour.fault {
            Some(Fault::Exit(_, at)) => at,
            _ => None,
        };
        let past = self
            .failures
            .booted
            .into_iter()
            .chain(fault)
            .filter(|at| *at <= self.now);
        past.map(clock::end_of_second).max().unwrap_or(0)
    }

    /// Another runtime may know an image by another of its names, so there the spec must have changed too.
    pub(super) fn has_new_image(&self, container: &Container<'_>) -> bool {
        let observed = self.stored["observedGeneration"].as_i64();
        container.shows_another_image()
            && (text(&container.stored["containerID"]).starts_with("kwok://")
                || observed
                    .is_some_and(|observed| Some(observed) < self.metadata["generation"].as_i64()))
    }

    pub(super) fn is_terminal(&self) -> bool {
        is_terminal(self.stored)
    }

    /// Whether a terminal pod still has containers to stop, because someone else ended it.
    pub(super) fn has_live_containers(&self) -> bool {
        let is_live = |container: &Container<'_>| match container.state {
            State::Running { .. } | State::Waiting(..) | State::Blocked(_) => true,
            State::Creating => {
                container.role == Role::App
                    && container.stored["state"]["waiting"]["reason"] == CREATING
            }
            State::Exited(_) | State::Lost => false,
        };
        !self.input.stage_wrote_status && self.containers.iter().any(is_live)
    }

    /// Whether this is the last glimpse of a pod that the apiserver is removing.
    pub(super) fn is_being_removed(&self) -> bool {
        self.metadata["deletionGracePeriodSeconds"] == 0
            && self.deletion.is_some()
            && items(&self.metadata["finalizers"]).is_empty()
    }

    /// Whether the sandbox, and with it the pod's address, exists or has existed.
    pub(super) fn has_sandbox(&self) -> bool {
        self.containers
            .iter()
            .any(|container| !matches!(container.state, State::Creating | State::Lost))
    }

    pub(super) fn is_started(&self, container: &Container<'_>) -> bool {
        container.startup_at().is_some_and(|at| at <= self.now)
    }

    pub(super) fn is_ready(&self, container: &Container<'_>) -> bool {
        match container.role {
            Role::Init => container.succeeded(),
            _ => {
                let is_unprobed = self.around.kubelet_restarted
                    && self.is_strict()
                    && container.behaviour.probes.readiness.is_some();
                container.ready_at().is_some_and(|at| at <= self.now)
                    && !is_unprobed
                    && !self.fails_readiness(container)
            }
        }
    }

    fn fails_readiness(&self, container: &Container<'_>) -> bool {
        container.behaviour.fault == Some(Fault::Unready)
            || container
                .unready_during()
                .is_some_and(|during| during.contains(&self.now))
    }

    /// The outcome for a pod whose status will not change again.
    pub(super) fn at_rest(self) -> Outcome {
        let idle = |why: &str| Outcome {
            waiting_for: why.to_owned(),
            ..Outcome::default()
        };
        let Some(deletion) = self.deletion else {
            return idle("nothing: the pod has ended");
        };
        if self.is_being_removed() {
            let retry = deletion.requested.saturating_add(REMOVAL_TIMEOUT);
            if self.now < retry {
                return Outcome {
                    wake: Some(clock::to_timestamp(retry)),
                    ..idle("the apiserver to remove the pod")
                };
            }
        } else if self.metadata["deletionGracePeriodSeconds"] == 0 {
            let finalizers: Vec<_> = items(&self.metadata["finalizers"])
                .iter()
                .map(text)
                .collect();
            return idle(&format!(
                "the owners of its finalizers to remove them: {}",
                finalizers.join(", ")
            ));
        }
        Outcome {
            delete: true,
            ..idle("its delete request to be answered")
        }
    }

    pub(super) fn into_outcome(mut self, status: Option<Value>) -> Outcome {
        if !self.input.stage_wrote_status {
            self.expect_probes();
        }
        let anything_runs = self
            .containers
            .iter()
            .any(|it| it.running_since().is_some());
        let idle = match &status {
            Some(status) if is_terminal(status) && !anything_runs => {
                self.notes.next = None;
                "its final status to be written"
            }
            _ if self.input.stage_wrote_status => {
                "the pod's deletion: a stage has taken over its status"
            }
            _ if self.input.hold_exit => "a stage that is waiting on the pod",
            _ => "the pod's deletion",
        };
        let (wake, waiting_for) = self
            .notes
            .next
            .take()
            .unwrap_or_else(|| (NEVER, idle.to_owned()));
        let wake = (wake != NEVER).then(|| clock::to_timestamp(wake));
        let memory = (wake.is_some() || self.input.hold_exit).then(|| self.to_remember());
        let Notes {
            events, warnings, ..
        } = self.notes;
        Outcome {
            status,
            events,
            warnings,
            delete: false,
            wake,
            memory,
            waiting_for,
        }
    }

    fn expect_probes(&mut self) {
        for container in &self.containers {
            let name = container.name;
            if container.running_since().is_some() && self.fails_readiness(container) {
                let during = container
                    .unready_during()
                    .filter(|it| it.contains(&self.now));
                self.notes.expect(during.map_or(NEVER, |it| it.end), || {
                    match container.behaviour.fault {
                        Some(Fault::Unready) => {
                            format!("the fault of container {name} to be removed")
                        }
                        _ => format!("container {name} to pass its readiness probe again"),
                    }
                });
                if container.stored["ready"] == true && !container.just_started {
                    self.notes
                        .event(Some(container), "Warning", "Unhealthy", || {
                            "Readiness probe failed: ".into()
                        });
                }
            }
            for (at, what) in [
                (container.startup_at(), "pass its startup probe"),
                (container.ready_at(), "turn ready"),
                (
                    container.unready_during().map(|it| it.start),
                    "fail its readiness probe",
                ),
            ] {
                if let Some(at) = at.filter(|at| *at > self.now) {
                    self.notes
                        .expect(at, || format!("container {name} to {what}"));
                }
            }
        }
    }

    fn to_remember(&self) -> Memory {
        let mut memory = Memory::default();
        memory.keep(Moment::Admitted, Some(self.admitted));
        memory.keep(Moment::Initialized, self.initialized);
        memory.keep(Moment::Signalled, self.signalled);
        memory.keep(Moment::Killed, self.killed);
        if let Resize::InProgress(since) = self.resize {
            memory.keep(Moment::Resizing, Some(since));
        }
        for (position, container) in self.containers.iter().enumerate() {
            memory.keep(Moment::Told(position), container.told);
            memory.keep(Moment::Started(position), container.started_at());
            memory.keep(
                Moment::Finished(position),
                container.stopped_run().map(|run| run.finished),
            );
        }
        memory
    }
}
