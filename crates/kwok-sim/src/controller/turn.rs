//! Decides what is due on one object.

use std::sync::Arc;

use jiff::Timestamp;
use kwok_api::object;
use kwok_engine::Turn;
use kwok_engine::kubelet::{self, Outcome};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use super::Controller;
use super::due::{Actor, Due, KUBELET};
use super::entry::{Activity, Work};
use super::host::ObjectHost;
use crate::events::{Event, Source};
use crate::nodes::Management;
use crate::play::{Finish, Step, Write};

/// The most repairs of addresses in a row, in case a stage keeps writing others.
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

    /// An object that this one waited for has changed.
    pub(super) fn retry_now(&mut self, key: &Arc<str>) {
        let now = self.context.clock.now();
        let entry = self.entries.get_mut(key);
        if let Some(activity) = entry.and_then(|entry| entry.activity.as_mut())
            && activity.awaited.take().is_some()
        {
            activity.retry_at = Some(now);
            self.enqueue(key, now);
        }
    }

    /// Decides again on the copy that we hold, or else on a fresh one.
    pub(super) fn wake(&mut self, key: &Arc<str>, slot: Option<OwnedSemaphorePermit>) {
        if self.entries.get(key).is_some_and(|entry| entry.unreadable) {
            return;
        }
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
                let (reader, wanted) = (self.reader.clone(), key.clone());
                self.track(key, Actor::Simulator, async move {
                    let _slot = slot;
                    let (namespace, name) = object::split_key(&wanted);
                    match reader.read(namespace, name).await {
                        Ok(Some(object)) => Finish::Outdated(object),
                        Ok(None) => Finish::Gone,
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
        if entry.unreadable {
            return;
        }
        activity.held = None;
        activity.parked = false;
        if activity.retry_at.take_if(|at| *at <= now).is_some() {
            activity.awaited = None;
            activity.schedule.object_changed();
        }
        let mut due = self.agents_first(key, &object, &mut activity, |this, activity| {
            this.find_due(key, &object, activity, now)
        });
        if let Due::Stage(stage) = &due
            && !activity.throttled
            && let Some(booked) = self.throttle.book(stage.name(), now)
        {
            activity.throttled = true;
            activity.not_before = Some(booked);
        }
        if let Some(not_before) = activity.not_before.filter(|moment| *moment > now)
            && matches!(
                due,
                Due::Stage(_) | Due::Kubelet(_) | Due::Repair(_) | Due::Agent(..)
            )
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

    pub(super) fn put_back(&mut self, key: &str, activity: Box<Activity>) {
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
        let management = self.management(key, object);
        self.set_management(key, management);
        let acquiring =
            management == Some(Management::Acquiring) && self.kind.plans_while_acquiring();
        if management != Some(Management::Managed) && !acquiring {
            activity.schedule = Default::default();
            return match management {
                Some(Management::Absent) => self
                    .kind
                    .release_orphan(object, &self.in_force)
                    .map_or(Due::Parked, Due::Repair),
                Some(Management::Acquiring | Management::Stopped) => Due::Parked,
                _ => Due::Nothing,
            };
        }
        let ruling = self.kind.rule(key, object, now);
        for warning in ruling.warnings {
            self.report(object, activity, "InvalidAnnotation", warning);
        }
        let due = match (ruling.status, ruling.waiting_for) {
            (Some(_), _) if acquiring => Due::Parked,
            (Some(status), _) => {
                activity.repairs = 0;
                Due::Repair(vec![Step::Write(Write::KubeletStatus(status))])
            }
            (None, Some(_)) => {
                activity.schedule = Default::default();
                Due::Nothing
            }
            (None, None) => self.stages_due(key, object, activity, now, acquiring),
        };
        let idle = match due {
            Due::Later(moment) => Due::Later(ruling.wake.map_or(moment, |wake| wake.min(moment))),
            Due::Nothing => ruling.wake.map_or(Due::Nothing, Due::Later),
            due => return due,
        };
        let awaits_stage = matches!(due, Due::Later(_));
        let repair = (activity.repairs < REPAIRS)
            .then(|| self.kind.repair(key, object, awaits_stage))
            .flatten();
        match repair {
            Some(_) if acquiring => Due::Parked,
            Some(write) => Due::Repair(vec![Step::Write(write)]),
            None => idle,
        }
    }

    /// What the stages and the kubelet model have for an object that is ours to play.
    fn stages_due(
        &mut self,
        key: &Arc<str>,
        object: &Value,
        activity: &mut Activity,
        now: Timestamp,
        acquiring: bool,
    ) -> Due {
        let may_allocate = self.first_list.is_none();
        let mut host = ObjectHost {
            context: &self.context,
            kind: &mut *self.kind,
            key,
            may_allocate,
        };
        let (decision, at_limit) = activity.schedule.decide(
            &self.stages,
            object,
            now,
            &mut self.rng,
            &mut |step, hold, memory| host.step_kubelet(object, now, (step, hold, memory)),
        );
        for stage in at_limit {
            if self
                .throttle
                .selector_hit_limit(stage.name(), self.context.clock)
            {
                self.stages = self.throttle.without_suspended(&self.in_force);
            }
        }
        for problem in decision.problems {
            (self.context)
                .to_timeline(|timeline| timeline.warning(&problem.stage, &problem.message));
            self.report(object, activity, "StageWarning", problem.to_string());
        }
        if let Some((note, (stage, _))) = decision.note.as_ref().zip(activity.schedule.waiting()) {
            (self.context).to_timeline(|timeline| timeline.warning(stage.name(), note));
        }
        if let Some(note) = decision
            .note
            .filter(|note| self.logged_notes.len() < 100 && !self.logged_notes.contains(note))
        {
            tracing::warn!("{note}");
            self.logged_notes.insert(note);
        }
        if let Some(mut outcome) = decision.idle_kubelet {
            let events = self.kubelet_events(object, activity, &mut outcome);
            if !events.is_empty() {
                self.context.to_timeline(|timeline| timeline.entry(KUBELET));
            }
            for event in events {
                (self.context).to_timeline(|timeline| timeline.action(&event.effect(), object));
                self.context.recorder.record(object, event);
            }
        }
        match decision.turn {
            Turn::Stage(_) if acquiring => Due::Parked,
            Turn::Stage(stage) => Due::Stage(stage),
            Turn::Kubelet(outcome) => Due::Kubelet(outcome),
            Turn::Wait(moment) => Due::Later(moment),
            Turn::Rest => Due::Nothing,
        }
    }

    pub(super) fn kubelet_events(
        &self,
        pod: &Value,
        activity: &mut Activity,
        outcome: &mut Outcome,
    ) -> Vec<Event> {
        for warning in outcome.warnings.drain(..) {
            (self.context).to_timeline(|timeline| timeline.warning(KUBELET, &warning));
            self.report(pod, activity, "InvalidAnnotation", warning);
        }
        let event = |event: kubelet::Event| Event {
            source: Source::Kubelet(object::text(&pod["spec"]["nodeName"]).to_owned()),
            kind: event.kind.to_owned(),
            reason: event.reason,
            message: event.message,
            field_path: event.field_path,
            logged: false,
        };
        outcome.events.drain(..).map(event).collect()
    }

    pub(super) fn report(
        &self,
        object: &Value,
        activity: &mut Activity,
        reason: &str,
        message: String,
    ) {
        self.context
            .recorder
            .record(object, Event::complaint(reason, message.clone()));
        activity.last_error = Some((self.context.clock.now(), message));
    }
}
