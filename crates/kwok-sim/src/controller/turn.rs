//! Decides what is due on one object, starts its play, and takes the result.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use kwok_client::Request;
use kwok_engine::kubelet::{self, Memory, Outcome};
use kwok_engine::{Effect, Finalizers, Stage, StageError, Subject, Turn};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use super::entry::{Activity, Work};
use super::host::Surroundings;
use super::{Controller, endpoint, pods};
use crate::clock::backoff;
use crate::events::{Event, Source};
use crate::nodes::Standing;
use crate::object;
use crate::play::{Finish, Play, Step, Write};

/// Who acts in a play.
pub(super) enum Actor {
    Stage(Arc<Stage>),
    Kubelet(Option<Memory>),
    /// The simulator's own housekeeping, or just a read.
    Simulator,
}

pub(super) struct Played {
    key: Arc<str>,
    uid: Box<str>,
    /// The version that the play started from.
    version: Box<str>,
    actor: Actor,
    finish: Finish,
}

enum Due {
    Stage(Arc<Stage>),
    Kubelet(Outcome),
    Chore(Vec<Step>),
    Later(Timestamp),
    /// Nothing for now, but its node is likely to change that soon, so keep the object.
    Parked,
    Nothing,
}

/// The most endpoint repairs in a row, in case a stage keeps writing another endpoint.
const REPAIRS: u32 = 3;

impl Controller {
    fn activity(&mut self, key: &str) -> Option<&mut Activity> {
        Some(self.entries.get_mut(key)?.activity.get_or_insert_default())
    }

    pub(super) fn enqueue(&mut self, key: &Arc<str>, since: Timestamp) {
        if let Some(activity) = self
            .activity(key)
            .filter(|activity| matches!(activity.work, Work::Idle))
        {
            activity.work = Work::Queued;
            self.queue.push_back((since, key.clone()));
        }
    }

    pub(super) fn read_again(&mut self, key: &Arc<str>) {
        if let Some(activity) = self.activity(key) {
            activity.held = None;
        }
        self.enqueue(key, self.context.clock.now());
    }

    /// Decides again on the copy that we hold, or else on a fresh one.
    pub(super) fn wake(&mut self, key: &Arc<str>, slot: Option<OwnedSemaphorePermit>) {
        let Some(activity) = self
            .activity(key)
            .filter(|activity| matches!(activity.work, Work::Idle))
        else {
            return;
        };
        match (activity.held.take().and_then(|held| held.parse()), slot) {
            (Some(object), slot) => self.decide(key, object, slot),
            (None, None) => self.read_again(key),
            (None, Some(slot)) => {
                let (namespace, name) = object::split_key(key);
                let (client, request) = (
                    self.context.client.clone(),
                    Request::get(&self.resource, namespace, name),
                );
                self.track(key, Actor::Simulator, async move {
                    let _slot = slot;
                    match client.send_lean(request).await {
                        Ok(object) => Finish::Outdated(object),
                        Err(error) if error.is_not_found() => Finish::Gone,
                        Err(error) => Finish::Postponed(Some(error)),
                    }
                });
            }
        }
    }

    pub(super) fn decide(
        &mut self,
        key: &Arc<str>,
        object: Value,
        slot: Option<OwnedSemaphorePermit>,
    ) {
        let now = self.context.clock.now();
        self.timers.cancel(key);
        let Some(entry) = self.entries.get_mut(key) else {
            return;
        };
        let mut activity = entry.activity.take().unwrap_or_default();
        activity.held = None;
        activity.parked = false;
        if activity.retry_at.take_if(|at| *at <= now).is_some() {
            activity.schedule.object_changed();
        }
        let mut due = self.find_due(key, &object, &mut activity, now);
        if let Due::Stage(stage) = &due
            && !activity.in_slow_lane
            && let Some(booked) = self.quarantine.book(stage.name(), now)
        {
            activity.in_slow_lane = true;
            activity.not_before = Some(booked);
        }
        if let Some(not_before) = activity.not_before.filter(|moment| *moment > now)
            && matches!(due, Due::Stage(_) | Due::Kubelet(_) | Due::Chore(_))
        {
            due = Due::Later(not_before);
        }
        let (wake, parked) = match due {
            Due::Later(moment) => (Some(moment), false),
            Due::Parked => (None, true),
            Due::Nothing => (None, false),
            due => return self.begin(key, object, activity, due, slot),
        };
        let wake = wake.into_iter().chain(activity.retry_at).min();
        if let Some(wake) = wake {
            self.timers.set(key, wake);
        }
        activity.parked = parked;
        if wake.is_some() || parked || matches!(activity.work, Work::Queued) {
            activity.held = self.budget.hold(&object);
        } else if activity.last_error.is_none() {
            return;
        }
        self.put_back(key, activity);
    }

    fn put_back(&mut self, key: &str, activity: Box<Activity>) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.activity = Some(activity);
        }
    }

    fn find_due(
        &mut self,
        key: &Arc<str>,
        object: &Value,
        activity: &mut Activity,
        now: Timestamp,
    ) -> Due {
        let standing = if self.context.settings.disregards(object) {
            None
        } else if self.kind.is_pod() {
            Some(self.context.nodes.standing(pods::node_name(object)))
        } else if self.kind.is_node() {
            Some(self.context.nodes.standing(key))
        } else {
            Some(Standing::Managed)
        };
        self.set_standing(key, standing);
        // A node's waits begin before its lease is ours, so that getting it needs no second look.
        let acquiring = self.kind.is_node() && standing == Some(Standing::Acquiring);
        if standing != Some(Standing::Managed) && !acquiring {
            activity.schedule = Default::default();
            return match standing {
                Some(Standing::Absent) => {
                    self.release_orphan(object).map_or(Due::Parked, Due::Chore)
                }
                Some(Standing::Acquiring | Standing::Stopped) => Due::Parked,
                _ => Due::Nothing,
            };
        }
        let may_allocate = self.first_list.is_none();
        let mut surroundings = Surroundings {
            context: &self.context,
            pods: &mut self.pods,
            key,
            may_allocate,
        };
        let decision = activity.schedule.next(
            &self.stages,
            object,
            now,
            &mut self.rng,
            &mut |step, hold, memory| surroundings.step_kubelet(object, now, (step, hold, memory)),
        );
        for problem in decision.problems {
            if problem.is_limit()
                && self
                    .quarantine
                    .selector_hit_limit(&problem.stage, self.context.clock)
            {
                self.stages = self.quarantine.without_suspended(&self.in_force);
            }
            self.report(object, activity, "StageWarning", problem.to_string());
        }
        if let Some(note) = decision
            .note
            .filter(|note| self.logged_notes.len() < 100 && !self.logged_notes.contains(note))
        {
            tracing::warn!("{note}");
            self.logged_notes.insert(note);
        }
        if let Some(mut outcome) = decision.idle_kubelet {
            for event in self.kubelet_events(object, activity, &mut outcome) {
                self.context.recorder.record(object, event);
            }
        }
        let idle = match decision.turn {
            Turn::Stage(_) if acquiring => return Due::Parked,
            Turn::Stage(stage) => return Due::Stage(stage),
            Turn::Kubelet(outcome) => return Due::Kubelet(outcome),
            Turn::Wait(moment) => Due::Later(moment),
            Turn::Rest => Due::Nothing,
        };
        let settings = &self.context.settings;
        let repairs = self.kind.is_node() && settings.under_kwokctl && activity.repairs < REPAIRS;
        let repair = repairs
            .then(|| endpoint::repair(object, &settings.endpoint))
            .flatten();
        match repair {
            Some(_) if acquiring => Due::Parked,
            Some(patch) => Due::Chore(vec![Step::Write(Write::Patch(patch))]),
            None => idle,
        }
    }

    /// With its node gone, no stage will ever take the stages' finalizers off a deleted pod.
    fn release_orphan(&self, pod: &Value) -> Option<Vec<Step>> {
        let ours = object::is_deleting(pod).then(|| self.in_force.finalizers())?;
        let remove: Vec<_> = object::finalizers(pod)
            .into_iter()
            .filter(|name| ours.contains(name))
            .collect();
        (!remove.is_empty()).then(|| {
            let edit = Finalizers {
                remove,
                ..Finalizers::default()
            };
            vec![
                Step::WithoutNode(pods::node_name(pod).to_owned()),
                Step::Write(Write::Finalizers(edit)),
            ]
        })
    }

    fn kubelet_events(
        &self,
        pod: &Value,
        activity: &mut Activity,
        outcome: &mut Outcome,
    ) -> Vec<Event> {
        for warning in outcome.warnings.drain(..) {
            self.report(pod, activity, "InvalidAnnotation", warning);
        }
        let event = |event: kubelet::Event| Event {
            source: Source::Kubelet(pods::node_name(pod).to_owned()),
            kind: event.kind.to_owned(),
            reason: event.reason,
            message: event.message,
            field_path: event.field_path,
        };
        outcome.events.drain(..).map(event).collect()
    }

    fn report(&self, object: &Value, activity: &mut Activity, reason: &str, message: String) {
        self.context
            .recorder
            .record(object, Event::complaint(reason, message.clone()));
        activity.last_error = Some((self.context.clock.now(), message));
    }

    /// Starts the play, or queues the object if others are ahead of it.
    fn begin(
        &mut self,
        key: &Arc<str>,
        object: Value,
        mut activity: Box<Activity>,
        due: Due,
        slot: Option<OwnedSemaphorePermit>,
    ) {
        let listed = self.first_list.is_none();
        let slot = slot.or_else(|| {
            let slot = (listed && self.queue.is_empty())
                .then(|| self.slots.clone().try_acquire_owned().ok())??;
            self.context.stats.stage_lateness.record(Duration::ZERO);
            Some(slot)
        });
        let Some(slot) = slot else {
            let since = if listed {
                self.context.clock.now()
            } else {
                object::created(&object)
            };
            activity.held = self.budget.hold(&object);
            self.put_back(key, activity);
            return self.enqueue(key, since);
        };
        let (actor, steps) = match due {
            Due::Stage(stage) => match self.render(key, &object, &stage) {
                Ok(steps) => (Actor::Stage(stage), steps),
                Err(error) => {
                    self.context.stats.count_stage_error(&self.resource.kind);
                    self.report(&object, &mut activity, "StageFailed", error.to_string());
                    activity.schedule.stage_ran(false);
                    activity.in_slow_lane = false;
                    self.put_back(key, activity);
                    return self.decide(key, object, Some(slot));
                }
            },
            Due::Kubelet(mut outcome) => {
                if outcome
                    .status
                    .as_ref()
                    .is_some_and(|status| !pods::has_ended(status))
                {
                    self.pods.admit(key);
                }
                let events = self.kubelet_events(&object, &mut activity, &mut outcome);
                let write = outcome
                    .status
                    .map_or(Write::KubeletDelete, Write::KubeletStatus);
                let steps =
                    std::iter::once(Step::Write(write)).chain(events.into_iter().map(Step::Event));
                (Actor::Kubelet(outcome.memory), steps.collect())
            }
            Due::Chore(steps) => (Actor::Simulator, steps),
            Due::Later(_) | Due::Parked | Due::Nothing => (Actor::Simulator, Vec::new()),
        };
        activity.in_slow_lane = false;
        self.put_back(key, activity);
        self.track(
            key,
            actor,
            Play::new(self.context.clone(), self.resource.clone(), slot, object).run(steps),
        );
    }

    fn render(
        &mut self,
        key: &str,
        object: &Value,
        stage: &Stage,
    ) -> Result<Vec<Step>, StageError> {
        let clock = self.context.clock;
        let mut surroundings = Surroundings {
            context: &self.context,
            pods: &mut self.pods,
            key,
            may_allocate: true,
        };
        let rendered = stage.render(
            &Subject::new(object),
            &mut surroundings,
            clock.now(),
            &mut self.rng,
        );
        match &rendered {
            Err(error) if error.is_limit() => self.quarantine.render_hit_limit(stage.name(), clock),
            _ => self.quarantine.render_worked(stage.name()),
        }
        let step = |effect| match effect {
            Effect::Event(event) => Step::Event(Event {
                source: Source::Stage,
                kind: event.r#type,
                reason: event.reason,
                message: event.message,
                field_path: String::new(),
            }),
            Effect::Finalizers(edit) => Step::Write(Write::Finalizers(edit)),
            Effect::Patch(patch) => Step::Write(Write::Patch(patch)),
            Effect::Delete => Step::Write(Write::Delete),
            Effect::Apply(apply) => Step::Apply(apply),
        };
        Ok(rendered?.into_iter().map(step).collect())
    }

    fn track(
        &mut self,
        key: &Arc<str>,
        actor: Actor,
        play: impl Future<Output = Finish> + Send + 'static,
    ) {
        let Some(entry) = self.entries.get_mut(key) else {
            return;
        };
        entry.activity.get_or_insert_default().work = Work::Playing(None);
        let (key, uid, version) = (key.clone(), entry.uid.clone(), entry.version.clone());
        self.plays.push(
            play.map(|finish| Played {
                key,
                uid,
                version,
                actor,
                finish,
            })
            .boxed(),
        );
    }

    pub(super) fn finish(&mut self, played: Played) {
        let Played {
            key,
            uid,
            version,
            actor,
            finish,
        } = played;
        let Some(entry) = self.entries.get_mut(&key).filter(|entry| entry.uid == uid) else {
            return;
        };
        let Some(mut activity) = entry
            .activity
            .take_if(|activity| matches!(activity.work, Work::Playing(_)))
        else {
            return;
        };
        let Work::Playing(watched) = std::mem::take(&mut activity.work) else {
            return;
        };
        // Back to where the play began, so that `absorb` sees whether anything has changed since.
        entry.version = version;
        let removed = matches!(&finish, Finish::Played { object, changed: true } if object::is_removed(object));
        let replied = match finish {
            Finish::Gone => return self.forget(&key),
            Finish::Outdated(object) if *object::uid(&object) != *uid => return self.forget(&key),
            finish => self.account(&mut activity, actor, finish),
        };
        let newest = match (replied, watched) {
            (Some(replied), Some(watched)) => {
                let overtaken =
                    object::compare_versions(object::version(&watched), object::version(&replied))
                        .is_gt();
                Some(if overtaken { watched } else { replied })
            }
            (replied, watched) => replied.or(watched),
        };
        if let Some(moment) = activity.not_before {
            self.timers.set(&key, moment);
        }
        if !removed {
            self.put_back(&key, activity);
        }
        let Some(object) = newest else { return };
        self.absorb(&key, &object);
        // The entry stays until the watch reports the deletion, to tell the echoes before it from news.
        if !removed {
            self.decide(&key, object, None);
        }
    }

    /// Notes how a play went, and returns the last version that it saw.
    fn account(&mut self, activity: &mut Activity, actor: Actor, finish: Finish) -> Option<Value> {
        let clock = self.context.clock;
        let (object, changed) = match finish {
            Finish::Gone => return None,
            Finish::Outdated(object) => return Some(object),
            Finish::Postponed(error) => {
                activity.failures += 1;
                let pause = backoff(
                    activity.failures,
                    Duration::from_millis(250),
                    Duration::from_secs(5),
                );
                activity.not_before = Some(clock.after(pause));
                if let Some(error) = error {
                    self.context.stats.complain("A stage is held up", &error);
                    activity.last_error = Some((clock.now(), error.to_string()));
                }
                return None;
            }
            Finish::Played { object, changed } => {
                if std::mem::take(&mut activity.failures) > 0 {
                    activity.last_error = None;
                }
                (object, changed)
            }
            Finish::Refused {
                object,
                changed,
                reason,
            } => {
                activity.failures += 1;
                // Permissions get granted and webhooks get fixed, without the object changing.
                let retry = clock.after(backoff(
                    activity.failures,
                    Duration::from_secs(2),
                    Duration::from_secs(300),
                ));
                activity.retry_at = Some(retry);
                let message = match &actor {
                    Actor::Stage(stage) => format!("stage {}: {reason}", stage.name()),
                    Actor::Kubelet(_) => format!("kubelet model: {reason}"),
                    Actor::Simulator => {
                        activity.not_before = Some(retry);
                        reason
                    }
                };
                self.context.stats.count_stage_error(&self.resource.kind);
                self.report(&object, activity, "StageFailed", message);
                (object, changed)
            }
        };
        match actor {
            Actor::Stage(_) => activity.schedule.stage_ran(changed),
            Actor::Kubelet(memory) => activity.schedule.kubelet_wrote(memory, changed),
            Actor::Simulator => activity.repairs += 1,
        }
        Some(object)
    }
}
