//! Restores a snapshot wave by wave. The caller keeps the cluster's controllers paused.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::{StreamExt, stream};
use kwok_client::{Client, Discovery, Request, Resource};
use serde_json::{Value, json};

use super::archive::{Archive, Entry};
use super::uids::{self, Place};
use super::write::{Existing, Writer};
use super::{order, restore_direct};
use crate::{CONCURRENCY, Direct, Error, FIELD_MANAGER, Progress, Tally, items, text};

const DEFINITION_POLL: Duration = Duration::from_millis(100);
const DEFINITION_POLLS: u32 = 300;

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
    progress: &'a dyn Progress,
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
    let entries = select(archive, &discovery, &options.filter, progress);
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

fn select<'a>(
    archive: &'a Archive,
    discovery: &Discovery,
    filter: &[String],
    progress: &dyn Progress,
) -> Vec<&'a Entry> {
    let definitions: Vec<&Value> = archive
        .entries
        .iter()
        .filter_map(|entry| entry.defines.as_deref())
        .collect();
    let mut kinds = HashSet::new();
    for name in filter {
        let (short, group) = name.split_once('.').unwrap_or((name, ""));
        let defined = definitions.iter().find(|names| {
            let spellings = [&names["plural"], &names["singular"], &names["kind"]];
            let mut spellings = spellings.into_iter().chain(items(&names["shortNames"]));
            (group.is_empty() || names["group"] == group)
                && spellings.any(|s| text(s).eq_ignore_ascii_case(short))
        });
        let served = discovery
            .by_name(name)
            .map(|resource| (resource.group(), resource.kind.as_str()));
        match served.or(defined.map(|names| (text(&names["group"]), text(&names["kind"])))) {
            Some(kind) => drop(kinds.insert(kind)),
            None => progress.warn(&format!(
                "--filter {name}: neither the cluster nor the snapshot has such a resource"
            )),
        }
    }
    let wanted = |entry: &&Entry| {
        filter.is_empty() || kinds.contains(&(&*entry.identity.group, &*entry.identity.kind))
    };
    archive.entries.iter().filter(wanted).collect()
}

/// A namespace, or with a name a service account in it.
type Prerequisite<'a> = (&'a str, Option<&'a str>);

impl<'a> Restore<'a> {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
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

    /// Waits until the kinds of `wave` that the snapshot has defined are served.
    async fn await_definitions(&mut self, wave: &[usize]) -> Result<(), Error> {
        let mut unserved: Vec<usize> = wave
            .iter()
            .copied()
            .filter(|&at| self.resource(at).is_err())
            .collect();
        if unserved.is_empty() {
            return Ok(());
        }
        let is_restored =
            |entry: &&&Entry| !matches!(self.state().fates.get(&entry.uid), Some(Fate::Failed));
        let definitions = self
            .entries
            .iter()
            .filter(|entry| entry.defines.is_some())
            .filter(is_restored);
        let defined: HashSet<_> = definitions
            .filter_map(|entry| entry.defines.as_deref())
            .map(|names| (text(&names["group"]), text(&names["kind"])))
            .collect();
        unserved.retain(|&at| {
            defined.contains(&(
                &*self.entries[at].identity.group,
                &*self.entries[at].identity.kind,
            ))
        });
        for _ in 0..DEFINITION_POLLS {
            if unserved.iter().all(|&at| self.resource(at).is_ok()) {
                break;
            }
            tokio::time::sleep(DEFINITION_POLL).await;
            self.discovery = self.client.discover().await?;
        }
        Ok(())
    }

    fn provided(&self) -> BTreeSet<Prerequisite<'a>> {
        let prerequisite = |entry: &&'a Entry| match &entry.identity {
            identity if identity.is("", "Namespace") => Some((identity.name.as_str(), None)),
            identity if identity.is("", "ServiceAccount") => {
                Some((entry.namespace(), Some(identity.name.as_str())))
            }
            _ => None,
        };
        self.entries.iter().filter_map(prerequisite).collect()
    }

    /// Makes the namespaces and service accounts that `wave` needs and the snapshot lacks. A
    /// failure shows when the objects that need them fail.
    async fn provide_for(&self, wave: &[usize], provided: &mut BTreeSet<Prerequisite<'a>>) {
        for &at in wave
            .iter()
            .filter(|&&at| self.resource(at).is_ok_and(|resource| resource.namespaced))
        {
            let entry = self.entries[at];
            let namespace = entry.namespace();
            for account in [None, entry.service_account.as_deref()] {
                if !provided.insert((namespace, account)) {
                    continue;
                }
                let resource = match account {
                    None => Resource::cluster_scoped("v1", "Namespace", "namespaces"),
                    Some(_) => Resource::namespaced("v1", "ServiceAccount", "serviceaccounts"),
                };
                let name = account.unwrap_or(namespace);
                let request =
                    Request::create(&resource, namespace, &json!({"metadata": {"name": name}}));
                let created = self
                    .client
                    .send_retrying(request.field_manager(FIELD_MANAGER))
                    .await;
                if created.is_ok() && account != Some("default") {
                    self.progress.warn(&format!(
                        "created the {} {name}, which the snapshot lacks",
                        resource.kind
                    ));
                }
            }
        }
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
