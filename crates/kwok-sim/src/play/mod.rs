//! Carries out a list of steps on one object, through whatever goes wrong on the way.
//!
//! Every write is conditional on the version that came before it. Until the first has landed, any
//! change to the object ends the play, and the controller decides again. After that the play
//! continues through other people's edits, unless they change the phase or begin a deletion.

mod apply;
mod errand;
mod lost_reply;
mod refusal;
mod step;
mod write;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kwok_api::object;
use kwok_client::{Backoff, Error, MissingRight, Request};
use kwok_engine::kubelet::FIELD_MANAGER;
use kwok_engine::{Stage, StageSet, Subject};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use self::errand::Errand;
pub(crate) use self::refusal::Refusal;
pub(crate) use self::step::Step;
pub(crate) use self::write::Write;
use crate::context::Context;
use crate::events::Event;
use crate::reader::Reader;

/// After this many failures a lone write is handed back, and a longer play says that it is held up.
const MAX_FAILURES: u32 = 6;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(5));

#[derive(Debug)]
pub(crate) enum Finish {
    /// Every step is done, or someone else has taken the object another way.
    Played { object: Value, changed: bool },
    /// The object is gone, or its name now belongs to another.
    Gone,
    /// The object had changed, and nothing was written.
    Outdated(Value),
    /// The server cannot be reached for now; the play may be tried again from the start.
    Postponed(Option<Error>),
    /// A step cannot work as written.
    Refused {
        object: Value,
        changed: bool,
        reason: Refusal,
    },
}

/// Why a step did not complete.
enum Halt {
    Gone,
    Outdated,
    Overtaken,
    Postponed(Option<Error>),
    Refused(Refusal),
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

pub(crate) struct Play {
    context: Arc<Context>,
    reader: Arc<Reader>,
    /// The stage whose steps these are, if any.
    stage: Option<Arc<Stage>>,
    /// Given up during pauses, so that failing objects do not hold up the others.
    slot: Option<OwnedSemaphorePermit>,
    /// The newest version that this play has seen.
    object: Value,
    /// A write has landed.
    begun: bool,
    /// A write to another object has landed.
    applied: bool,
    /// Nothing is lost by giving up, since there is only one write.
    may_postpone: bool,
    changed: bool,
    deleted: bool,
    failures: u32,
}

impl Play {
    pub(crate) fn new(
        context: Arc<Context>,
        reader: Arc<Reader>,
        stage: Option<Arc<Stage>>,
        slot: OwnedSemaphorePermit,
        object: Value,
    ) -> Self {
        let slot = Some(slot);
        Self {
            context,
            reader,
            stage,
            slot,
            object,
            begun: false,
            applied: false,
            may_postpone: false,
            changed: false,
            deleted: false,
            failures: 0,
        }
    }

    pub(crate) async fn run(mut self, steps: Vec<Step>) -> Finish {
        self.may_postpone = steps
            .iter()
            .filter(|step| matches!(step, Step::Write(_) | Step::Apply(_) | Step::Errand(_)))
            .count()
            == 1;
        // Events wait for the first write, so that a play which turns out to be outdated leaves no trace.
        let mut events = Vec::new();
        let mut halt = None;
        let mut steps = VecDeque::from(steps);
        while let Some(step) = steps.pop_front() {
            self.failures = 0;
            let effect = self.context.observer.as_ref().and_then(|_| step.effect());
            let result = match step {
                Step::Event(event) => {
                    events.push(event);
                    Ok(())
                }
                Step::Successor(object) => {
                    self.create_successor(&object).await;
                    Ok(())
                }
                _ if self.deleted => continue,
                Step::Write(write) => self.write(&write).await,
                Step::Apply(apply) => self.apply(apply).await,
                Step::WithoutNode(name) => self.confirm_absent(&name).await,
                Step::Errand(errand) => self.run_errand(&errand).await.map(|next| {
                    next.into_iter()
                        .rev()
                        .for_each(|step| steps.push_front(step));
                }),
            };
            halt = result.err();
            if let Some(effect) = effect.filter(|_| halt.is_none()) {
                (self.context).to_timeline(|timeline| timeline.action(&effect, &self.object));
            }
            if self.begun {
                self.send(&mut events);
            }
            if halt.is_some() {
                break;
            }
        }
        if halt.is_none() {
            self.send(&mut events);
        }
        let Self {
            object, changed, ..
        } = self;
        match halt {
            None | Some(Halt::Overtaken) => Finish::Played { object, changed },
            Some(Halt::Gone) => Finish::Gone,
            Some(Halt::Outdated) => Finish::Outdated(object),
            Some(Halt::Postponed(error)) => Finish::Postponed(error),
            Some(Halt::Refused(reason)) => Finish::Refused {
                object,
                changed,
                reason,
            },
        }
    }

    fn send(&self, events: &mut Vec<Event>) {
        for event in events.drain(..) {
            self.context.recorder.record(&self.object, event);
        }
    }

    async fn write(&mut self, write: &Write) -> Result<(), Halt> {
        // A request whose answer was lost may have landed, or may land yet while its version stands.
        let mut in_doubt = false;
        loop {
            let Some(request) = write.request(&self.reader.resource, &self.object)? else {
                return Ok(());
            };
            let error = match self.context.stats.count_write(
                &self.reader.resource.kind,
                self.context.client.send_lean(request).await,
            ) {
                Ok(reply) => return self.accept(write, reply).await,
                Err(error) => error,
            };
            if is_retryable(&error) {
                in_doubt |= may_have_landed(&error);
                self.pause(&error).await?;
            }
            let fresh = match error.is_not_found() && write.is_delete() {
                true => None,
                false => self.read().await?,
            };
            let Some(fresh) = fresh else {
                if !write.is_delete() {
                    self.begun |= in_doubt;
                    return Err(Halt::Gone);
                }
                self.begun = true;
                self.mark_removed();
                return Ok(());
            };
            if object::version(&fresh) == object::version(&self.object) {
                if error.is_conflict() {
                    self.pause(&error).await?;
                } else if !is_retryable(&error) {
                    return Err(write.refusal(error).into());
                }
                continue;
            }
            let expected = match std::mem::take(&mut in_doubt) {
                true => self.find_landed(write, &fresh).await,
                false => None,
            };
            let landed = expected.is_some();
            self.begun |= landed;
            self.deleted |= landed && write.is_delete();
            self.move_to(fresh, expected)?;
            if landed {
                return Ok(());
            }
        }
    }

    /// If an unanswered write landed, what it made of the object.
    async fn find_landed(&self, write: &Write, fresh: &Value) -> Option<Value> {
        if let Some(expected) = write.landed(&self.object, fresh) {
            return Some(expected);
        }
        // Someone may have undone it since. Being conditional, it can only be the very next version.
        let next = self.reader.version_after(&self.object).await?;
        write.landed(&self.object, &next)
    }

    async fn accept(&mut self, write: &Write, reply: Value) -> Result<(), Halt> {
        self.begun = true;
        self.deleted = write.is_delete();
        if reply["kind"] == self.object["kind"] {
            self.changed |= object::version(&reply) != object::version(&self.object);
            self.object = reply;
        } else if self.deleted {
            self.mark_removed();
        } else {
            // A subresource such as `scale` answers with a kind of its own.
            let fresh = self.read().await?.ok_or(Halt::Gone)?;
            self.move_to(fresh, None)?;
        }
        Ok(())
    }

    /// Makes our copy say what the server would, had it answered with the object.
    fn mark_removed(&mut self) {
        self.deleted = true;
        self.changed = true;
        self.object = lost_reply::as_deleted(&self.object);
        object::remove(&mut self.object, "/metadata", "finalizers");
    }

    /// Takes a version that we did not get as a reply. `expected` is what our own write made of the last one.
    fn move_to(&mut self, fresh: Value, expected: Option<Value>) -> Result<(), Halt> {
        let ours = expected.as_ref().unwrap_or(&self.object);
        let overtaken = object::is_deleting(&fresh) != object::is_deleting(ours)
            || object::phase(&fresh) != object::phase(ours) && !self.would_apply_again(&fresh);
        self.changed |= object::version(&fresh) != object::version(&self.object);
        self.object = fresh;
        match (self.begun, overtaken) {
            (false, _) => Err(Halt::Outdated),
            (true, true) => Err(Halt::Overtaken),
            (true, false) => Ok(()),
        }
    }

    /// A stage that is dropped while it still matches starts over, and repeats its writes to other objects.
    fn would_apply_again(&self, fresh: &Value) -> bool {
        let stages = StageSet::new(self.stage.clone().filter(|_| self.applied));
        let reports = stages.explain(&Subject::new(fresh), self.context.clock.now());
        reports.iter().any(|report| report.matches)
    }

    /// The object as it is now, or `None` if it is gone.
    async fn read(&mut self) -> Result<Option<Value>, Halt> {
        let (reader, key) = (self.reader.clone(), object::key(&self.object));
        let fresh = self.read_until_answered(&reader, &key).await?;
        let fresh = fresh.map_err(Refusal::Read)?;
        Ok(fresh.filter(|fresh| object::uid(fresh) == object::uid(&self.object)))
    }

    /// A failure is only logged, since the object that would get an event is gone.
    async fn create_successor(&self, successor: &Value) {
        let request = Request::create(
            &self.reader.resource,
            object::namespace(successor),
            successor,
        );
        let reply = self
            .context
            .client
            .send_retrying(request.field_manager(FIELD_MANAGER))
            .await;
        let Some(error) = reply.err().filter(|error| !error.is_already_exists()) else {
            return;
        };
        const WHAT: &str = "A mirror pod is not created again";
        match MissingRight::named_in(&error.to_string()) {
            Some(right) => self.context.stats.name_missing_right(WHAT, &right),
            None => tracing::info!(%error, "{WHAT}"),
        }
    }

    async fn run_errand(&mut self, errand: &Errand<Vec<Step>>) -> Result<Vec<Step>, Halt> {
        loop {
            match errand.run(&self.context, &self.object).await {
                Err(error) if is_retryable(&error) => self.pause(&error).await?,
                next => return Ok(next.map_err(Refusal::Errand)?),
            }
        }
    }

    /// The node watch can lag behind the pod watch, so its word is not enough.
    async fn confirm_absent(&mut self, node: &str) -> Result<(), Halt> {
        let nodes = Reader::new(self.context.client.clone(), kwok_client::Resource::nodes());
        match self.read_until_answered(&nodes, node).await? {
            Ok(None) => Ok(()),
            reply => Err(Halt::Postponed(reply.err())),
        }
    }

    async fn read_until_answered(
        &mut self,
        reader: &Reader,
        key: &str,
    ) -> Result<Result<Option<Value>, Error>, Halt> {
        let (namespace, name) = object::split_key(key);
        loop {
            match reader.read(namespace, name).await {
                Err(error) if is_retryable(&error) => self.pause(&error).await?,
                reply => return Ok(reply),
            }
        }
    }

    async fn pause(&mut self, error: &Error) -> Result<(), Halt> {
        self.failures += 1;
        if self.failures >= MAX_FAILURES {
            if self.may_postpone && !self.begun {
                return Err(Halt::Postponed(Some(error.clone())));
            }
            self.context
                .stats
                .warn_retrying("A stage is held up", error);
        }
        let slots = self.slot.take().map(|slot| slot.semaphore().clone());
        tokio::time::sleep(BACKOFF.after(self.failures, error)).await;
        if let Some(slots) = slots {
            self.slot = slots.acquire_owned().await.ok();
        }
        Ok(())
    }
}

/// 401 is, too, since tokens are rotated.
fn is_retryable(error: &Error) -> bool {
    error.is_transient() || error.code() == Some(401)
}

/// 401 and 429 turn a request away before it is carried out.
fn may_have_landed(error: &Error) -> bool {
    error.is_transient() && error.code() != Some(429)
}
