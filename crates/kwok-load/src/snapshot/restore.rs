//! Restores a snapshot wave by wave. The caller keeps the cluster's controllers paused.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures::{StreamExt, stream};
use kwok_client::{Client, Discovery, Request, Resource};
use serde_json::Value;

use super::archive::{Archive, Entry};
use super::uids::{self, Place};
use super::write::{Existing, Writer};
use super::{order, restore_direct, scope};
use crate::{CONCURRENCY, Direct, Error, Progress, Tally, items, text};

#[derive(Default)]
pub struct RestoreOptions {
    /// Resource names as kubectl takes them; none means every kind.
    pub filter: Vec<String>,
    pub direct: Option<Direct>,
}

#[derive(Debug, Default)]
pub struct RestoreReport {
    pub restored: u64,
    pub skipped: u64,
    pub failed: Tally,
    /// Restored, but not quite as they were.
    pub changed: Tally,
}

/// What has become of a UID in the snapshot.
#[derive(Clone)]
enum Fate {
    Waiting,
    Became(String),
    Failed,
}

#[derive(Default)]
struct State {
    fates: HashMap<String, Fate>,
    /// Owners outside the snapshot, by their old UID: the UID of their namesake here, if any.
    outside: HashMap<String, Option<String>>,
    /// Written while something that they refer to was still waiting.
    revisit: Vec<usize>,
    /// Were being deleted, with their grace period.
    terminating: Vec<(usize, Value)>,
    report: RestoreReport,
    /// The server is gone, so nothing more is sent.
    fatal: Option<Error>,
}

pub(super) struct Restore<'a> {
    pub(super) client: &'a Client,
    pub(super) entries: Vec<&'a Entry>,
    pub(super) discovery: Discovery,
    archive: &'a Archive,
    pub(super) progress: &'a dyn Progress,
    existing: Existing,
    /// The UIDs of Jobs whose labels stay as they are.
    manual_jobs: HashSet<&'a str>,
    state: Mutex<State>,
}

/// An object with its references rewritten for this cluster.
pub(super) struct Linked {
    pub(super) object: Value,
    /// Nothing that it refers to is still waiting.
    pub(super) is_complete: bool,
}

/// Creates the snapshot's objects and updates those that exist. Deletes nothing of the cluster's.
pub async fn restore(
    client: &Client,
    archive: &Archive,
    options: &RestoreOptions,
    progress: &dyn Progress,
) -> Result<RestoreReport, Error> {
    let discovery = client.discover().await?;
    let entries = scope::select(archive, &discovery, &options.filter, progress);
    let mut state = State::default();
    state.report.skipped = archive.skipped + (archive.entries.len() - entries.len()) as u64;
    let uids = entries.iter().filter(|entry| !entry.uid.is_empty());
    state
        .fates
        .extend(uids.map(|entry| (entry.uid.clone(), Fate::Waiting)));
    let mut restore = Restore {
        client,
        manual_jobs: entries
            .iter()
            .filter(|e| e.has_manual_selector)
            .map(|e| e.uid.as_str())
            .collect(),
        existing: if options.direct.is_some() {
            Existing::Keep
        } else {
            Existing::Update
        },
        entries,
        discovery,
        archive,
        progress,
        state: Mutex::new(state),
    };
    let mut loader = options.direct.as_ref().map(restore_direct::Loader::new);

    progress.begin("Restoring objects", Some(restore.entries.len() as u64));
    let mut provided = restore.provided();
    for mut wave in order::waves(&restore.entries) {
        restore.await_definitions(&wave).await?;
        restore.provide_for(&wave, &mut provided).await;
        if let Some(loader) = &mut loader {
            wave = loader.load(&restore, wave).await?;
        }
        restore.each(wave, |at| restore.through_the_api(at)).await?;
    }
    let revisit = std::mem::take(&mut restore.state().revisit);
    restore.each(revisit, |at| restore.revisit(at)).await?;
    let terminating = std::mem::take(&mut restore.state().terminating);
    restore
        .each(terminating, |(at, grace)| restore.delete_again(at, grace))
        .await?;
    Ok(std::mem::take(&mut restore.state().report))
}

impl<'a> Restore<'a> {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn has_failed(&self, entry: &Entry) -> bool {
        matches!(self.state().fates.get(&entry.uid), Some(Fate::Failed))
    }

    async fn each<T, F: Future<Output = ()>>(
        &self,
        work: Vec<T>,
        run: impl FnMut(T) -> F,
    ) -> Result<(), Error> {
        let work = work
            .into_iter()
            .take_while(|_| self.state().fatal.is_none());
        stream::iter(work)
            .for_each_concurrent(CONCURRENCY, run)
            .await;
        self.state().fatal.take().map_or(Ok(()), Err)
    }

    pub(super) fn resource(&self, at: usize) -> Result<&Resource, Error> {
        let Entry {
            api_version,
            identity,
            ..
        } = self.entries[at];
        (self.discovery.by_kind(api_version, &identity.kind)).ok_or_else(|| {
            Error::new(format!(
                "the cluster does not serve {} in {api_version}",
                identity.kind
            ))
        })
    }

    /// Reads an object and rewrites the UIDs in it.
    pub(super) async fn linked(&self, at: usize) -> Result<Linked, Error> {
        let entry = self.entries[at];
        let mut object = self.archive.object(entry)?;
        if self.resource(at)?.namespaced {
            object["metadata"]["namespace"] = entry.namespace().into();
        }
        let mut owners = Vec::new();
        for owner in items(&object["metadata"]["ownerReferences"]) {
            let fate = self.state().fates.get(text(&owner["uid"])).cloned();
            let label = || {
                format!(
                    "its owner {} {}",
                    text(&owner["kind"]),
                    text(&owner["name"])
                )
            };
            match fate {
                Some(Fate::Failed) => {
                    return Err(Error::new(format!("{} was not restored", label())));
                }
                Some(_) => owners.push(owner.clone()),
                None if self.find_outside(owner, entry.namespace()).await? => {
                    owners.push(owner.clone())
                }
                // The garbage collector would delete an object whose owner is nowhere.
                None => self.note_change(
                    at,
                    format!("{} is missing, so the reference is dropped", label()),
                ),
            }
        }
        if let Some(references) = object["metadata"].get_mut("ownerReferences") {
            *references = owners.into();
        }
        let (state, mut is_complete) = (self.state(), true);
        uids::visit(&mut object, &mut |uid, place| {
            if place == Place::JobLabel && self.manual_jobs.contains(uid.as_str()) {
                return;
            }
            match (state.fates.get(uid), state.outside.get(uid)) {
                (Some(Fate::Became(new)), _) | (None, Some(Some(new))) => uid.clone_from(new),
                (Some(Fate::Waiting), _) if *uid != entry.uid => is_complete = false,
                _ => {}
            }
        });
        Ok(Linked {
            object,
            is_complete,
        })
    }

    async fn find_outside(&self, owner: &Value, namespace: &str) -> Result<bool, Error> {
        let uid = text(&owner["uid"]);
        if let Some(known) = self.state().outside.get(uid) {
            return Ok(known.is_some());
        }
        let mut found = None;
        if let Some(resource) = self
            .discovery
            .by_kind(text(&owner["apiVersion"]), text(&owner["kind"]))
        {
            found = self
                .live_uid(resource, namespace, text(&owner["name"]))
                .await?;
        }
        self.state().outside.insert(uid.to_owned(), found.clone());
        Ok(found.is_some())
    }

    async fn live_uid(
        &self,
        resource: &Resource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<String>, Error> {
        match self
            .client
            .send_retrying(Request::get(resource, namespace, name).metadata_only())
            .await
        {
            Ok(reply) => Ok(Some(
                text(&serde_json::from_slice::<Value>(&reply)?["metadata"]["uid"]).to_owned(),
            )),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn writer(&self, at: usize) -> Result<Writer<'_>, Error> {
        let (entry, resource) = (self.entries[at], self.resource(at)?);
        Ok(Writer {
            client: self.client,
            resource,
            namespace: entry.namespace(),
            name: &entry.identity.name,
            has_status: self.discovery.has_subresource(resource, "status"),
        })
    }

    async fn through_the_api(&self, at: usize) {
        let write = async {
            let Linked {
                object,
                is_complete,
            } = self.linked(at).await?;
            let grace = (!object["metadata"]["deletionTimestamp"].is_null())
                .then(|| object["metadata"]["deletionGracePeriodSeconds"].clone());
            let written = self.writer(at)?.put(object, self.existing).await?;
            if let Some(change) = written.change {
                self.note_change(at, change);
            }
            if !written.kept {
                let mut state = self.state();
                state.revisit.extend((!is_complete).then_some(at));
                state.terminating.extend(grace.map(|grace| (at, grace)));
            }
            Ok((written.uid, written.kept))
        };
        match write.await {
            Ok((uid, true)) => self.settle(at, Fate::Became(uid), |report| report.skipped += 1),
            Ok((uid, false)) => self.restored(at, uid),
            Err(error) => {
                self.settle(at, Fate::Failed, |_| {});
                self.fail(at, error);
            }
        }
    }

    pub(super) fn restored(&self, at: usize, uid: String) {
        self.settle(at, Fate::Became(uid), |report| report.restored += 1);
    }

    fn settle(&self, at: usize, fate: Fate, count: impl FnOnce(&mut RestoreReport)) {
        let mut state = self.state();
        if let Some(slot) = state.fates.get_mut(&self.entries[at].uid) {
            *slot = fate;
        }
        count(&mut state.report);
        self.progress.advance(1);
    }

    fn fail(&self, at: usize, error: Error) {
        let mut state = self.state();
        state
            .report
            .failed
            .add(&self.entries[at].identity.to_string(), &error);
        if matches!(error, Error::Api(kwok_client::Error::Transport(_))) {
            state.fatal = Some(error);
        }
    }

    fn note_change(&self, at: usize, change: impl std::fmt::Display) {
        self.state()
            .report
            .changed
            .add(&self.entries[at].identity.to_string(), change);
    }

    /// An object that counted as restored fails after all.
    fn retract(&self, at: usize, result: Result<(), Error>) {
        if let Err(error) = result {
            let restored = self.state().report.restored.saturating_sub(1);
            self.state().report.restored = restored;
            self.fail(at, error);
        }
    }

    async fn revisit(&self, at: usize) {
        let write = async {
            self.writer(at)?
                .update(&mut self.linked(at).await?.object)
                .await
        };
        self.retract(at, write.await);
    }

    async fn delete_again(&self, at: usize, grace: Value) {
        let delete = async { self.writer(at)?.delete(grace).await };
        self.retract(at, delete.await);
    }
}
