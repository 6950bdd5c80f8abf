//! Starts the play of what is due on an object, and takes its result.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kwok_api::object;
use kwok_client::Backoff;
use kwok_engine::{Effect, Stage, StageError, Subject, timeline};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use super::due::{Actor, Due, KUBELET};
use super::entry::{Activity, Work};
use super::host::ObjectHost;
use super::{Controller, span};
use crate::events::{Event, Source};
use crate::play::{Finish, Play, Step, Write};

const POSTPONED: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
/// Permissions get granted and webhooks get fixed, without the object changing.
const REFUSED: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));

pub(super) struct Played {
    key: Arc<str>,
    uid: Box<str>,
    /// The version that the play started from.
    version: Box<str>,
    actor: Actor,
    finish: Finish,
}

impl Controller {
    /// Starts the play, or queues the object if others are ahead of it.
    pub(super) fn begin(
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
                    (self.context).to_timeline(|timeline| timeline.error(error.message.clone()));
                    self.report(&object, &mut activity, "StageFailed", error.to_string());
                    activity.schedule.stage_ran(false);
                    activity.throttled = false;
                    self.put_back(key, activity);
                    return self.decide(key, object, Some(slot));
                }
            },
            Due::Kubelet(mut outcome) => {
                let sequel = self
                    .kind
                    .kubelet_writes(key, &object, outcome.status.as_ref());
                let events = self.kubelet_events(&object, &mut activity, &mut outcome);
                (self.context).to_timeline(|timeline| timeline.turn(KUBELET, Vec::new()));
                let write = outcome
                    .status
                    .map_or(Write::KubeletDelete, Write::KubeletStatus);
                let steps =
                    std::iter::once(Step::Write(write)).chain(events.into_iter().map(Step::Event));
                (
                    Actor::Kubelet(outcome.memory),
                    steps.chain(sequel).collect(),
                )
            }
            Due::Repair(steps) => {
                (self.context).to_timeline(|timeline| timeline.turn("simulator", Vec::new()));
                (Actor::Simulator, steps)
            }
            Due::Agent(turn, steps) => {
                (self.context).to_timeline(|timeline| timeline.turn("simulator", Vec::new()));
                (Actor::Agent(turn), steps)
            }
            Due::Later(_) | Due::Parked | Due::Nothing => (Actor::Simulator, Vec::new()),
        };
        activity.throttled = false;
        self.put_back(key, activity);
        let stage = match &actor {
            Actor::Stage(stage) => Some(stage.clone()),
            _ => None,
        };
        let play = Play::new(
            self.context.clone(),
            self.reader.clone(),
            stage,
            slot,
            object,
        );
        self.track(key, actor, play.run(steps));
    }

    fn render(
        &mut self,
        key: &str,
        object: &Value,
        stage: &Stage,
    ) -> Result<Vec<Step>, StageError> {
        let clock = self.context.clock;
        self.context.to_timeline(|recording| {
            let rivals = timeline::rivals(&self.stages, stage, object, clock.now(), &mut self.rng);
            recording.turn(stage.name(), rivals);
        });
        let mut host = ObjectHost {
            context: &self.context,
            kind: &mut *self.kind,
            key,
            may_allocate: true,
        };
        let rendered = stage.effects(&Subject::new(object), &mut host, clock.now(), &mut self.rng);
        match &rendered {
            Err(error) if error.is_limit() => self.throttle.render_hit_limit(stage.name(), clock),
            _ => self.throttle.render_worked(stage.name()),
        }
        let rendered = rendered.map_err(|error| stage.error(error));
        let step = |effect| match effect {
            Effect::Event(event) => Step::Event(Event {
                source: Source::Stage,
                kind: event.r#type,
                reason: event.reason,
                message: event.message,
                field_path: String::new(),
                logged: false,
            }),
            Effect::Finalizers(edit) => Step::Write(Write::Finalizers(edit)),
            Effect::Patch(patch) => Step::Write(Write::Patch(patch)),
            Effect::Delete => Step::Write(Write::Delete),
            Effect::Apply(apply) => Step::Apply(apply),
        };
        Ok(rendered?.into_iter().map(step).collect())
    }

    pub(super) fn track(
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
        let play = match self.context.client.tracer() {
            Some(tracer) => {
                span::around(play, tracer, (&self.resource.kind, &key), &actor).left_future()
            }
            None => play.right_future(),
        };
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
        // Back to where the play began, so that `take_version` sees whether anything has changed since.
        entry.version = version;
        let removed = matches!(&finish, Finish::Played { object, changed: true } if object::is_removed(object));
        let replied = match finish {
            Finish::Gone => return self.forget(&key),
            Finish::Outdated(object) if *object::uid(&object) != *uid => return self.forget(&key),
            finish => self.record_outcome(&key, &mut activity, actor, finish),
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
        self.take_version(&key, &object);
        // The entry stays until the watch reports the deletion, to tell the echoes before it from news.
        if !removed {
            self.decide(&key, object, None);
        }
    }

    /// Notes how a play went, and returns the last version that it saw.
    fn record_outcome(
        &mut self,
        key: &Arc<str>,
        activity: &mut Activity,
        actor: Actor,
        finish: Finish,
    ) -> Option<Value> {
        let clock = self.context.clock;
        let (object, changed) = match finish {
            Finish::Gone => return None,
            Finish::Outdated(object) => return Some(object),
            Finish::Postponed(error) => {
                activity.failures += 1;
                activity.unanswered |= matches!(actor, Actor::Stage(_));
                activity.not_before = Some(clock.after(POSTPONED.pause(activity.failures)));
                if let Some(error) = error {
                    self.context
                        .stats
                        .warn_retrying("A stage is held up", &error);
                    activity.last_error = Some((clock.now(), error.to_string()));
                }
                return None;
            }
            Finish::Played { object, changed } => {
                if std::mem::take(&mut activity.failures) > 0 {
                    (activity.last_error, activity.awaited) = (None, None);
                }
                (object, changed)
            }
            Finish::Refused {
                object,
                changed,
                reason,
            } => {
                activity.failures += 1;
                let retry = clock.after(REFUSED.pause(activity.failures));
                // Offline, nothing happens that could make another try work.
                activity.retry_at = self.context.observer.is_none().then_some(retry);
                activity.awaited = (reason.missing_object())
                    .map(|awaited| self.context.wakeups.subscribe(awaited, key, &self.inbox));
                (self.context).to_timeline(|timeline| timeline.error(reason.to_string()));
                let message = match &actor {
                    Actor::Stage(stage) => format!("stage {}: {reason}", stage.name()),
                    Actor::Kubelet(_) => format!("kubelet model: {reason}"),
                    Actor::Agent(turn) => {
                        activity.resting.push((turn.agent, retry));
                        reason.to_string()
                    }
                    Actor::Simulator => {
                        activity.not_before = Some(retry);
                        reason.to_string()
                    }
                };
                self.context.stats.count_stage_error(&self.resource.kind);
                let mut event = Event::complaint("StageFailed", message);
                if let Some(right) = reason.missing_right() {
                    // Each object gets its event, but the log says it once for all.
                    self.context
                        .stats
                        .name_missing_right("A stage fails", &right);
                    event.message = format!("{}; {right}", event.message);
                    event.logged = false;
                }
                activity.last_error = Some((clock.now(), event.message.clone()));
                self.context.recorder.record(&object, event);
                (object, changed)
            }
        };
        activity.unanswered = false;
        match actor {
            Actor::Stage(_) => activity.schedule.stage_ran(changed),
            Actor::Kubelet(memory) => activity.schedule.kubelet_wrote(memory, changed),
            Actor::Agent(turn) if activity.failures == 0 => {
                activity.resting.push((turn.agent, clock.after(turn.pause)));
            }
            Actor::Agent(_) => {}
            Actor::Simulator => activity.repairs += 1,
        }
        Some(object)
    }
}
