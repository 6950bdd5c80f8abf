//! A pod in the middle of a step: its containers, and what the step has decided so far.

use kwok_api::object::{self, items, text};
use serde_json::Value;

use super::behaviour::{self, Behaviour};
use super::clock::{self, Memory, Moment, NEVER, Nanos, SECOND};
use super::container::{self, Container, State};
use super::role::Role;
use super::upstream_delays::UpstreamDelays;
use super::{Event, Input, Outcome};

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
    pub metadata: &'a Value,
    pub spec: &'a Value,
    pub stored: &'a Value,
    pub now: Nanos,
    pub admitted: Nanos,
    /// When the last init step finished.
    pub initialized: Option<Nanos>,
    /// When the pod's containers were told to stop.
    pub signalled: Option<Nanos>,
    /// `activeDeadlineSeconds` after admission, or never.
    pub deadline: Nanos,
    pub deletion: Option<Deletion>,
    /// Init containers, then apps, then ephemeral ones, each in spec order.
    pub containers: Vec<Container<'a>>,
    pub notes: Notes,
}

/// The parts of the outcome that pile up during a step.
pub(super) struct Notes {
    wants_events: bool,
    events: Vec<Event>,
    warnings: Vec<String>,
    next: Option<(Nanos, String)>,
}

impl Notes {
    /// Notes something that happens later, or [`NEVER`]. The earliest one wakes the pod.
    pub(super) fn expect(&mut self, at: Nanos, what: impl FnOnce() -> String) {
        if self
            .next
            .as_ref()
            .is_none_or(|(earliest, _)| at < *earliest)
        {
            self.next = Some((at, what()));
        }
    }

    pub(super) fn event(
        &mut self,
        about: Option<&Container<'_>>,
        kind: &'static str,
        reason: &str,
        message: impl FnOnce() -> String,
    ) {
        if self.wants_events {
            let field_path = about.map(|it| format!("spec.{}{{{}}}", it.role.lists().0, it.name));
            let field_path = field_path.unwrap_or_default();
            self.events.push(Event {
                kind,
                reason: reason.to_owned(),
                message: message(),
                field_path,
            });
        }
    }
}

impl<'a> Pod<'a> {
    pub(super) fn read(input: Input<'a>) -> Self {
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
        let annotations = behaviour::annotations(input.pod);
        let mut warnings = Vec::new();
        let upstream = UpstreamDelays::of(input.pod, &mut warnings);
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
                containers.push(Container {
                    name: text(&own["name"]),
                    role,
                    spec: own,
                    stored: entry,
                    behaviour: Behaviour::of(
                        &input,
                        &annotations,
                        &upstream,
                        own,
                        role,
                        &mut warnings,
                    ),
                    restart_policy: text(
                        own.get("restartPolicy").unwrap_or(&spec["restartPolicy"]),
                    ),
                    state,
                    previous,
                    restarts: entry["restartCount"]
                        .as_u64()
                        .unwrap_or(0)
                        .min(i32::MAX as u64 - 1) as u32,
                    just_started: false,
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
        let mut pod = Pod {
            input,
            metadata,
            spec,
            stored,
            now,
            admitted,
            initialized: None,
            signalled: memory.get(Moment::Signalled),
            deadline: deadline.map_or(NEVER, |limit| admitted.saturating_add(limit)),
            deletion,
            containers,
            notes: Notes {
                wants_events: input.step.events,
                events: Vec::new(),
                warnings,
                next: None,
            },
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

    pub(super) fn is_terminal(&self) -> bool {
        is_terminal(self.stored)
    }

    /// Whether a terminal pod still has containers to stop, because someone else ended it.
    pub(super) fn has_live_containers(&self) -> bool {
        let is_live = |container: &Container<'_>| match container.state {
            State::Running { .. } | State::BackingOff(..) | State::NoImage(_) => true,
            State::Creating => {
                container.role == Role::App
                    && container.stored["state"]["waiting"]["reason"] == "ContainerCreating"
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
            _ => container.ready_at().is_some_and(|at| at <= self.now),
        }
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
        let memory = (wake.is_some() || self.input.hold_exit).then(|| self.memory());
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
            for (at, what) in [
                (container.startup_at(), "pass its startup probe"),
                (container.ready_at(), "turn ready"),
            ] {
                if let Some(at) = at.filter(|at| *at > self.now) {
                    self.notes
                        .expect(at, || format!("container {} to {what}", container.name));
                }
            }
        }
    }

    fn memory(&self) -> Memory {
        let mut memory = Memory::default();
        memory.keep(Moment::Admitted, Some(self.admitted));
        memory.keep(Moment::Initialized, self.initialized);
        memory.keep(Moment::Signalled, self.signalled);
        for (position, container) in self.containers.iter().enumerate() {
            memory.keep(Moment::Started(position), container.started_at());
            memory.keep(
                Moment::Finished(position),
                container.stopped_run().map(|run| run.finished),
            );
        }
        memory
    }
}
