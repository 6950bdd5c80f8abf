//! Decides what one saved object needs, and does it: nothing, a creation, an update or a replacement.

use kwok_api::object::{self, annotation};
use kwok_client::Resource;
use serde_json::{Value, json};

use super::links::{self, Linked};
use super::state::{Live, Outcome, Restore};
use super::write::Writer;
use super::{compare, prepare};
use crate::Error;
use crate::snapshot::format::{REDACTED, type_of};

/// The apiserver's own controllers write to some objects even while the others are paused.
const CONFLICT_RETRIES: u32 = 5;

/// How far the cluster's answers can be believed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    /// Admission rules have just changed, and the old ones may still alter or refuse the object.
    Early,
    /// A refusal may yet be lifted.
    Ordinary,
    /// A refusal stands, so the object is adapted or replaced.
    Last,
}

/// An object that is worth another attempt.
pub(super) struct Deferred {
    pub(super) at: usize,
    /// The server found it invalid, as a schema would.
    pub(super) is_invalid: bool,
}

pub(super) struct Put<'a> {
    restore: &'a Restore<'a>,
    at: usize,
    writer: Writer<'a>,
}

impl<'a> Put<'a> {
    pub(super) fn new(restore: &'a Restore<'a>, at: usize) -> Result<Self, Error> {
        let (entry, resource) = (restore.entries[at], restore.resource(at)?);
        let writer = Writer {
            client: restore.client,
            resource,
            namespace: entry.namespace(),
            name: &entry.identity.name,
            has_status: restore.discovery.has_subresource(resource, "status"),
        };
        Ok(Self {
            restore,
            at,
            writer,
        })
    }

    /// Settles the object if it needs no write, and otherwise gives its position.
    pub(super) async fn compare(self) -> Result<Option<usize>, Error> {
        let outcome = match self.read_if_known().await? {
            Some(live) => self.without_writing(&self.wanted(Some(&live)).await?.object, &live),
            None => self.goes_with_its_namespace().then_some(Outcome::Skipped),
        };
        Ok(match outcome {
            Some(outcome) => {
                self.restore.settle(self.at, outcome);
                None
            }
            None => Some(self.at),
        })
    }

    /// Its namespace was being deleted when it was saved, and still is.
    fn goes_with_its_namespace(&self) -> bool {
        let namespace = self.restore.index.namespace(self.writer.namespace);
        namespace
            .filter(|_| self.writer.resource.namespaced)
            .is_some_and(|at| {
                let live = &self.restore.state().slots[at].live;
                self.restore.entries[at].is_deleting
                    && live.as_ref().is_some_and(|it| it.is_deleting)
            })
    }

    pub(super) async fn write(self, attempt: Attempt) -> Result<Option<Deferred>, Error> {
        let (at, mut conflicts) = (self.at, 0);
        let mut live = self.read_if_known().await?;
        let written = loop {
            match self.write_once(live, attempt).await {
                Err(Error::Api(error))
                    if error.code() == Some(409) && conflicts < CONFLICT_RETRIES =>
                {
                    conflicts += 1;
                    live = self.read().await?;
                }
                written => break written,
            }
        };
        match written {
            Ok(Some(outcome)) => self.restore.settle(at, outcome),
            Ok(None) => {
                return Ok(Some(Deferred {
                    at,
                    is_invalid: false,
                }));
            }
            Err(Error::Api(error))
                if attempt != Attempt::Last && matches!(error.code(), Some(400..500)) =>
            {
                // Admission and allocation come before the look for the name, so it may exist after all.
                if !self.restore.exists(at) {
                    self.read().await.ok();
                }
                let is_invalid = error.code() == Some(422);
                return Ok(Some(Deferred { at, is_invalid }));
            }
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    /// Deletes an object that this restore made, and that was being deleted when it was saved.
    pub(super) async fn delete_again(self) -> Result<Option<()>, Error> {
        let saved = self.restore.archive.object(self.restore.entries[self.at])?;
        let live = self.restore.state().slots[self.at].live.clone();
        if let Some(live) = live {
            let grace = &saved["metadata"]["deletionGracePeriodSeconds"];
            self.writer
                .delete(&live.uid, json!({"gracePeriodSeconds": grace}))
                .await?;
        }
        Ok(None)
    }

    async fn read_if_known(&self) -> Result<Option<Value>, Error> {
        match self.restore.exists(self.at) {
            true => self.read().await,
            false => Ok(None),
        }
    }

    async fn read(&self) -> Result<Option<Value>, Error> {
        let live = self.writer.read().await?;
        let (slot, found) = (
            &mut self.restore.state().slots[self.at],
            live.as_ref().map(Live::of),
        );
        let uid = |live: &Option<Live>| live.as_ref().map(|live| live.uid.clone());
        slot.is_created &= uid(&slot.live) == uid(&found);
        slot.live = found;
        Ok(live)
    }

    /// The saved object, as it is to be in this cluster.
    pub(super) async fn wanted(&self, live: Option<&Value>) -> Result<Linked, Error> {
        let mut linked = links::linked(self.restore, self.at, live).await?;
        self.restore.state().slots[self.at].needs_second_pass = !linked.is_complete;
        if let Some(incident) = &self.restore.incident {
            incident.keep(&mut linked.object);
        }
        let moved = self.restore.moves.apply(self.at, &mut linked.object);
        let kept = live.and_then(|live| compare::keep_the_clusters_own(&mut linked.object, live));
        self.note(moved.or(kept));
        Ok(linked)
    }

    fn note(&self, change: Option<impl Into<String>>) {
        if let Some(change) = change {
            self.restore.note(self.at, change);
        }
    }

    /// The outcome for an object that exists, if it takes no write.
    fn without_writing(&self, saved: &Value, live: &Value) -> Option<Outcome> {
        let choices = self.restore.choices;
        let is_ours = self.restore.state().slots[self.at].is_created;
        if object::is_deleting(saved) && !is_ours {
            if object::is_deleting(live) {
                return Some(Outcome::Unchanged);
            }
            self.note(Some(
                "it was being deleted when it was saved; the one here is left as it is",
            ));
            return Some(Outcome::Skipped);
        }
        let is_our_definition = *self.writer.resource == Resource::crds()
            && self.writer.name.ends_with(".kwok.x-k8s.io");
        if !is_ours && (annotation(saved, REDACTED) == Some("true") || is_our_definition) {
            return Some(Outcome::Skipped);
        }
        let no_return = compare::point_of_no_return(saved, live);
        let has_status = self.writer.has_status;
        let is_equal = no_return.is_none()
            && compare::has_same_body(saved, live, has_status)
            && !(has_status && compare::status_to_write(saved, live).is_some());
        if choices.direct.is_some() && !choices.replace && !is_ours && !object::is_deleting(live) {
            self.note((!is_equal).then_some(
                "it differs here, and --direct changes what exists only with --replace",
            ));
            return Some(Outcome::Skipped);
        }
        match no_return {
            Some(reason) if !self.is_replaceable(live) => Some(Outcome::Failed(reason.to_owned())),
            Some(reason) if !choices.replace => Some(Outcome::NeedsReplacing(reason.to_owned())),
            _ => is_equal.then_some(if is_ours {
                Outcome::Written
            } else {
                Outcome::Unchanged
            }),
        }
    }

    /// Deleting a definition or a namespace would delete all that is in it.
    fn is_replaceable(&self, live: &Value) -> bool {
        match type_of(live) {
            ("apiextensions.k8s.io", _) => false,
            ("", "Namespace") => object::is_deleting(live),
            _ => true,
        }
    }

    /// `None` if the attempt was too early.
    async fn write_once(
        &self,
        live: Option<Value>,
        attempt: Attempt,
    ) -> Result<Option<Outcome>, Error> {
        let mut saved = self.wanted(live.as_ref()).await?.object;
        loop {
            let written = match &live {
                None => self.create(&mut saved, attempt).await,
                Some(live) => self.rewind(&mut saved, live, attempt).await,
            };
            match written {
                Err(Error::Api(error)) if prepare::unquote(&mut saved, &error.to_string()) => {}
                written => return written,
            }
        }
    }

    /// Whether a rule that should be out of the way has altered the object.
    fn is_altered(&self, saved: &Value, reply: &Value) -> bool {
        let mut saved = saved.clone();
        prepare::adopt_uid(&mut saved, reply);
        compare::keep_the_clusters_own(&mut saved, reply);
        self.restore.entries[self.at].was_admitted() && !compare::has_same_body(&saved, reply, true)
    }

    async fn create(&self, saved: &mut Value, attempt: Attempt) -> Result<Option<Outcome>, Error> {
        let was_admitted = self.restore.entries[self.at].was_admitted();
        if attempt == Attempt::Early
            && was_admitted
            && self.is_altered(saved, &self.writer.try_create(saved).await?)
        {
            return Ok(None);
        }
        let mut created = self.writer.create(saved).await;
        if let Some(refusal) = created.as_ref().err().cloned() {
            for (adapted, change) in prepare::adaptations(saved, &refusal, attempt == Attempt::Last)
            {
                if let Ok(reply) = self.writer.create(&adapted).await {
                    self.note(Some(change));
                    created = Ok(reply);
                    break;
                }
            }
        }
        let live = created?;
        {
            let slot = &mut self.restore.state().slots[self.at];
            (slot.live, slot.is_created) = (Some(Live::of(&live)), true);
        }
        prepare::adopt_uid(saved, &live);
        self.note_changed_spec(saved, &live);
        let (live, change) = self.writer.finish(saved, live).await?;
        self.note(change);
        self.writer.return_fields(saved, live).await?;
        Ok(Some(Outcome::Written))
    }

    fn note_changed_spec(&self, saved: &Value, live: &Value) {
        if type_of(saved) == ("", "Pod") && self.restore.entries[self.at].was_admitted() {
            let fields = compare::changed_in_spec(saved, live).join(", ");
            self.note((!fields.is_empty()).then(|| format!("this cluster has set its {fields}")));
        }
    }

    async fn rewind(
        &self,
        saved: &mut Value,
        live: &Value,
        attempt: Attempt,
    ) -> Result<Option<Outcome>, Error> {
        if let Some(outcome) = self.without_writing(saved, live) {
            return Ok(Some(outcome));
        }
        if compare::point_of_no_return(saved, live).is_none() {
            let refusal = match self.update(saved, live, attempt).await {
                Err(error) if error.code() == Some(422) && attempt == Attempt::Last => error,
                updated => return Ok(updated?),
            };
            // To make anew what this restore has just made would end the same way.
            let is_ours = self.restore.state().slots[self.at].is_created;
            if is_ours || !self.is_replaceable(live) || self.check_creatable(saved).await.is_err() {
                return Err(refusal.into());
            }
            if !self.restore.choices.replace {
                let reason = refusal.to_string();
                // For a pod, a whole diff follows.
                let reason = reason.lines().next().unwrap_or_default();
                return Ok(Some(Outcome::NeedsReplacing(reason.to_owned())));
            }
        } else {
            self.check_creatable(saved).await?;
        }
        self.writer.remove_now(live).await?;
        {
            let slot = &mut self.restore.state().slots[self.at];
            (slot.live, slot.is_replaced) = (None, true);
        }
        self.create(&mut self.wanted(None).await?.object, attempt)
            .await
    }

    /// Nothing is deleted unless only its name stands in the way of the saved object.
    async fn check_creatable(&self, saved: &Value) -> Result<(), kwok_client::Error> {
        let mut tried = self.writer.try_create(saved).await;
        if let Some(refusal) = tried.as_ref().err().cloned()
            && let Some((adapted, _)) = prepare::adaptations(saved, &refusal, true).pop()
        {
            tried = self.writer.try_create(&adapted).await;
        }
        tried
            .map(drop)
            .or_else(|error| error.is_already_exists().then_some(()).ok_or(error))
    }

    async fn update(
        &self,
        saved: &Value,
        live: &Value,
        attempt: Attempt,
    ) -> Result<Option<Outcome>, kwok_client::Error> {
        let mut updated = match compare::has_same_body(saved, live, self.writer.has_status) {
            true => Ok(live.clone()),
            false => self.writer.update(saved, live).await,
        };
        if attempt == Attempt::Early
            && updated
                .as_ref()
                .is_ok_and(|reply| self.is_altered(saved, reply))
        {
            return Ok(None);
        }
        if let Some(refusal) = updated.as_ref().err().cloned() {
            let additions = compare::with_additions(saved, live)
                .filter(|_| matches!(refusal.code(), Some(403 | 422)));
            let adapted = prepare::adaptations(saved, &refusal, attempt == Attempt::Last);
            let adapted = adapted
                .into_iter()
                .map(|(object, change)| (object, Some(change)));
            let candidates: Vec<_> = additions
                .map(|object| (object, None))
                .into_iter()
                .chain(adapted)
                .collect();
            for (adapted, change) in candidates {
                if let Ok(reply) = self.writer.update(&adapted, live).await {
                    self.note(change);
                    self.note_changed_spec(saved, &reply);
                    updated = Ok(reply);
                    break;
                }
            }
        }
        let (now, change) = self.writer.finish(saved, updated?).await?;
        self.note(change);
        // The server stores nothing that, once it has filled in its defaults, is the same.
        let is_ours = self.restore.state().slots[self.at].is_created;
        if object::version(&now) == object::version(live) && !is_ours {
            return Ok(Some(Outcome::Unchanged));
        }
        self.writer.return_fields(saved, now).await?;
        Ok(Some(Outcome::Written))
    }
}
