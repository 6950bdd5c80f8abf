//! What a restore knows: the file's objects, their namesakes in the cluster, and how each has fared.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures::{StreamExt, stream};
use kwok_api::ErrorKind;
use kwok_api::object;
use kwok_api::progress::{Reporter, Task};
use kwok_client::{Client, Discovery, Request, Resource};
use serde_json::Value;

use super::addresses::Moves;
use super::incident::Incident;
use super::order::Index;
use super::report::Restored;
use crate::snapshot::archive::{Archive, Entry};
use crate::snapshot::fetch;
use crate::{CONCURRENCY, Direct, Error};

#[derive(Default)]
#[non_exhaustive]
pub struct RestoreSettings {
    /// Resource names as kubectl takes them; none means every kind.
    pub filter: Vec<String>,
    pub direct: Option<Direct>,
    /// Deletes an object that cannot be changed back in place, and makes it anew.
    pub replace: bool,
    /// Keeps the status of pods and unhealthy nodes as the file has it, until they are healed.
    pub as_saved: bool,
}

/// [`RestoreSettings`], borrowed.
#[derive(Clone, Copy)]
pub(in crate::snapshot) struct Choices<'a> {
    pub(in crate::snapshot) filter: &'a [String],
    pub(in crate::snapshot) direct: Option<&'a Direct>,
    pub(in crate::snapshot) replace: bool,
    pub(in crate::snapshot) as_saved: bool,
}

/// An object in the cluster.
#[derive(Clone)]
pub(super) struct Live {
    pub(super) uid: String,
    pub(super) is_deleting: bool,
}

impl Live {
    pub(super) fn of(object: &Value) -> Self {
        Self {
            uid: object::uid(object).to_owned(),
            is_deleting: object::is_deleting(object),
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) enum Outcome {
    #[default]
    Pending,
    Written,
    Unchanged,
    Skipped,
    /// Why it cannot be changed back in place.
    NeedsReplacing(String),
    Failed(String),
}

impl Outcome {
    pub(super) fn is_failure(&self) -> bool {
        matches!(self, Self::NeedsReplacing(_) | Self::Failed(_))
    }
}

/// The progress of one of the file's objects.
#[derive(Default)]
pub(super) struct Slot {
    /// Its namesake in the cluster.
    pub(super) live: Option<Live>,
    /// This restore made that namesake, and so may delete it.
    pub(super) is_created: bool,
    pub(super) is_replaced: bool,
    /// It was written before something that it refers to.
    pub(super) needs_second_pass: bool,
    pub(super) outcome: Outcome,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) slots: Vec<Slot>,
    /// Owners outside the file, by their saved UID: their namesakes here.
    pub(super) outside: HashMap<String, Option<Live>>,
    /// The UIDs of the cluster's objects of the file's kinds; kept only for direct loading.
    pub(super) uids_in_use: HashSet<String>,
    changes: BTreeSet<(usize, String)>,
    /// The server is gone, so nothing more is sent.
    fatal: Option<Error>,
}

pub(super) struct Restore<'a> {
    pub(super) client: &'a Client,
    pub(super) archive: &'a Archive,
    pub(super) choices: Choices<'a>,
    pub(super) reporter: &'a Reporter,
    pub(super) entries: Vec<&'a Entry>,
    pub(super) index: Index<'a>,
    pub(super) discovery: Discovery,
    pub(super) moves: Moves,
    pub(super) incident: Option<Incident>,
    task: Task,
    state: Mutex<State>,
}

impl<'a> Restore<'a> {
    pub(super) async fn begin(
        client: &'a Client,
        archive: &'a Archive,
        choices: Choices<'a>,
        reporter: &'a Reporter,
    ) -> Result<Self, Error> {
        let discovery = client.discover().await?;
        let entries = archive.select(&discovery, choices.filter, reporter);
        let index = Index::new(&entries);
        let moves = Moves::plan(client, &entries, &index).await?;
        let incident = (choices.as_saved).then(|| Incident::read(archive, &entries));
        let mut state = State::default();
        state.slots.resize_with(entries.len(), Slot::default);
        Ok(Self {
            client,
            archive,
            choices,
            reporter,
            discovery,
            index,
            moves,
            incident: incident.transpose()?,
            task: reporter.count("Restoring objects", entries.len() as u64),
            entries,
            state: Mutex::new(state),
        })
    }

    /// Finds which of the file's objects the cluster has.
    pub(super) async fn survey(&self) {
        let mut kinds: HashMap<&Resource, HashMap<(&str, &str), usize>> = HashMap::new();
        for (at, entry) in self.entries.iter().enumerate() {
            if let Ok(resource) = self.resource(at) {
                let namespace = if resource.namespaced {
                    entry.namespace()
                } else {
                    ""
                };
                let key = (namespace, entry.identity.name.as_str());
                kinds.entry(resource).or_default().insert(key, at);
            }
        }
        let mut lists = Vec::new();
        for (resource, positions) in &kinds {
            lists.push(self.survey_kind(resource, positions));
        }
        // An object of a kind that cannot be listed is found when its creation is refused.
        futures::future::join_all(lists).await;
    }

    async fn survey_kind(
        &self,
        resource: &Resource,
        positions: &HashMap<(&str, &str), usize>,
    ) -> Result<(), kwok_client::Error> {
        let list = Request::list(resource, "").metadata_only();
        let (mut pages, mut next) = fetch::start_list(self.client, list).await?;
        while let Some(page) = next {
            for live in page.into_readable().flatten() {
                let mut state = self.state();
                if let Some(&at) = positions.get(&(object::namespace(&live), object::name(&live))) {
                    state.slots[at].live = Some(Live::of(&live));
                }
                if self.choices.direct.is_some() {
                    state.uids_in_use.insert(object::uid(&live).to_owned());
                }
            }
            next = pages.next().await?;
        }
        Ok(())
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn exists(&self, at: usize) -> bool {
        self.state().slots[at].live.is_some()
    }

    pub(super) fn resource(&self, at: usize) -> Result<&Resource, Error> {
        let (version, kind) = (
            &self.entries[at].api_version,
            &self.entries[at].identity.kind,
        );
        self.discovery.by_kind(version, kind).ok_or_else(|| {
            let message = format!("the cluster does not serve {kind} in {version}");
            kwok_api::Error::of(ErrorKind::Unsupported, message).into()
        })
    }

    /// Runs `work` for several objects at a time, and gathers what it gives. An error fails that object.
    pub(super) async fn each<T, F: Future<Output = Result<Option<T>, Error>>>(
        &self,
        positions: Vec<usize>,
        work: impl Fn(usize) -> F,
    ) -> Result<Vec<T>, Error> {
        let work = &work;
        let positions = (positions.into_iter()).take_while(|_| self.state().fatal.is_none());
        let results = stream::iter(positions).map(|at| async move {
            work(at).await.unwrap_or_else(|error| {
                self.fail(at, error);
                None
            })
        });
        let results: Vec<Option<T>> = results.buffer_unordered(CONCURRENCY).collect().await;
        let fatal = self.state().fatal.take();
        fatal.map_or_else(|| Ok(results.into_iter().flatten().collect()), Err)
    }

    pub(super) fn settle(&self, at: usize, outcome: Outcome) {
        let mut state = self.state();
        let slot = &mut state.slots[at];
        if slot.outcome == Outcome::Pending {
            self.task.advance(1);
        } else if matches!(outcome, Outcome::Unchanged | Outcome::Skipped) {
            // A second pass with nothing to do does not undo the first.
            return;
        }
        slot.outcome = outcome;
    }

    fn fail(&self, at: usize, error: Error) {
        self.settle(at, Outcome::Failed(error.to_string()));
        if matches!(error, Error::Api(kwok_client::Error::Transport(_))) {
            self.state().fatal = Some(error);
        }
    }

    /// Notes how an object differs from the file.
    pub(super) fn note(&self, at: usize, change: impl Into<String>) {
        self.state().changes.insert((at, change.into()));
    }

    pub(super) fn report(&self) -> Restored {
        let filtered = self.archive.entries.len() - self.entries.len();
        let mut report = Restored {
            skipped: self.archive.skipped + filtered as u64,
            ..Restored::default()
        };
        let state = self.state();
        for (entry, slot) in self.entries.iter().zip(&state.slots) {
            match &slot.outcome {
                Outcome::Written | Outcome::Unchanged => report.restored += 1,
                Outcome::Pending | Outcome::Skipped => report.skipped += 1,
                Outcome::NeedsReplacing(reason) | Outcome::Failed(reason) => {
                    report.failed.add(&entry.identity.to_string(), reason);
                }
            }
            report.unchanged += u64::from(slot.outcome == Outcome::Unchanged);
            report.replaced += u64::from(slot.is_replaced);
            report.need_replacing += u64::from(matches!(slot.outcome, Outcome::NeedsReplacing(_)));
        }
        for (at, change) in &state.changes {
            if !state.slots[*at].outcome.is_failure() {
                report
                    .changed
                    .add(&self.entries[*at].identity.to_string(), change);
            }
        }
        report
    }
}
