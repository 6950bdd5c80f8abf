//! Takes the file's objects through a restore, one wave after another.

use std::collections::BTreeSet;
use std::time::Duration;

use kwok_api::progress::Reporter;
use kwok_client::{Backoff, Client, set_aside};

use super::admission::Admission;
use super::direct::Loader;
use super::order;
use super::overrides::Writes;
use super::prerequisites::{self, Prerequisites};
use super::put::{Attempt, Deferred, Put};
use super::report::Restored;
use super::state::{Choices, Outcome, Restore, Slot};
use crate::Error;
use crate::snapshot::archive::{Archive, Entry};

const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_millis(500));

struct Waves<'a> {
    restore: Restore<'a>,
    admission: Admission<'a>,
    prerequisites: Prerequisites<'a>,
    loader: Option<Loader<'a>>,
}

pub(in crate::snapshot) async fn run(
    client: &Client,
    archive: &Archive,
    choices: Choices<'_>,
    reporter: &Reporter,
) -> Result<Restored, Error> {
    let restore = Restore::begin(client, archive, choices, reporter).await?;
    let mut waves = Waves {
        admission: Admission::new(client, &restore.discovery, reporter).await?,
        prerequisites: Prerequisites::default(),
        loader: choices.direct.map(Loader::new),
        restore,
    };
    let restored = waves.restore_all().await;
    let put_back = waves.admission.finish(&waves.restore.discovery).await;
    restored.and(put_back).map(|()| waves.restore.report())
}

fn is_rule(entry: &Entry) -> bool {
    set_aside::KINDS.contains(&(&entry.identity.group, &entry.identity.kind))
}

impl Waves<'_> {
    async fn restore_all(&mut self) -> Result<(), Error> {
        self.restore.survey().await;
        for wave in order::waves(&self.restore.entries, &self.restore.index) {
            prerequisites::wait_for_definitions(&mut self.restore, &wave).await?;
            self.restore_wave(wave).await?;
        }
        self.restore_wave(self.positions(|_, slot| slot.needs_second_pass))
            .await?;
        self.delete_again().await
    }

    /// The objects that have not failed, and that `is_chosen`.
    fn positions(&self, is_chosen: impl Fn(&Entry, &Slot) -> bool) -> Vec<usize> {
        let (entries, slots) = (&self.restore.entries, &self.restore.state().slots);
        (0..entries.len())
            .filter(|&at| !slots[at].outcome.is_failure() && is_chosen(entries[at], &slots[at]))
            .collect()
    }

    async fn restore_wave(&mut self, wave: Vec<usize>) -> Result<(), Error> {
        // Rules are compared and written as they really are.
        if wave.iter().any(|&at| is_rule(self.restore.entries[at])) {
            self.admission.put_back(&self.restore.discovery).await?;
        }
        let restore = &self.restore;
        let compare = |at| async move { Put::new(restore, at)?.compare().await };
        let mut pending = restore.each(wave, compare).await?;
        pending.retain(|&at| prerequisites::check_node(restore, at));
        pending.sort_unstable();
        let rules = pending
            .iter()
            .copied()
            .filter(|&at| is_rule(restore.entries[at]));
        let rules: Vec<(usize, bool)> = rules.map(|at| (at, restore.exists(at))).collect();

        self.prepare(&pending).await?;
        if let Some(loader) = self.loader.as_mut().filter(|_| !pending.is_empty()) {
            // One dry run speaks for many objects, so it has to be right.
            tokio::time::sleep_until(self.admission.stale_until()).await;
            pending = loader.load(&self.restore, pending).await?;
        }
        self.write(pending).await?;

        for (at, existed) in rules {
            self.admission.forget_rules();
            // Admission asks the server about any other rule that it has not heard of.
            let is_cached = existed || self.restore.entries[at].identity.kind == "PriorityClass";
            if is_cached && self.restore.state().slots[at].outcome == Outcome::Written {
                self.admission.expect_lag();
            }
        }
        Ok(())
    }

    /// What admission would see of these objects. Plain manifests are its to judge.
    fn writes(&self, positions: &[usize]) -> Writes {
        let mut writes = Writes::default();
        for &at in positions {
            let entry = self.restore.entries[at];
            if let (Ok(resource), true) = (self.restore.resource(at), entry.was_admitted()) {
                writes.add(resource, entry.namespace());
                let class = entry.pod.iter().map(|pod| &pod.runtime_class);
                writes
                    .runtime_classes
                    .extend(class.filter(|name| !name.is_empty()).cloned());
            }
        }
        writes
    }

    async fn prepare(&mut self, pending: &[usize]) -> Result<(), Error> {
        let missing = self.prerequisites.missing(&self.restore, pending).await?;
        let mut writes = self.writes(pending);
        if !writes.is_empty() {
            missing
                .iter()
                .for_each(|it| writes.add(&it.resource, &it.namespace));
        }
        self.admission
            .make_way(&self.restore.discovery, writes)
            .await;
        for missing in missing {
            if missing.is_temporary {
                self.admission
                    .stand_in(&missing.resource, missing.object)
                    .await;
            } else {
                prerequisites::create(&self.restore, &missing, self.admission.may_be_stale()).await;
            }
        }
        Ok(())
    }

    async fn write(&mut self, mut pending: Vec<usize>) -> Result<(), Error> {
        let (mut rounds, mut lifted) = (0, BTreeSet::new());
        // A refusal counts once it has been heard with no rule in doubt.
        let mut was_in_doubt = true;
        while !pending.is_empty() {
            let (restore, admission) = (&self.restore, &self.admission);
            let is_in_doubt = admission.may_be_stale();
            let attempt = move || match admission.may_be_stale() {
                true => Attempt::Early,
                false if was_in_doubt => Attempt::Ordinary,
                false => Attempt::Last,
            };
            let write = |at| async move { Put::new(restore, at)?.write(attempt()).await };
            let deferred = restore.each(pending, write).await?;
            pending = deferred.iter().map(|it| it.at).collect();
            for Deferred { at, is_invalid } in deferred {
                let resource = self.restore.resource(at)?;
                if is_invalid && self.restore.entries[at].was_admitted() && lifted.insert(resource)
                {
                    self.admission
                        .lift_schema(&self.restore.discovery, resource)
                        .await;
                }
            }
            was_in_doubt = is_in_doubt || self.admission.may_be_stale();
            rounds += 1;
            if !pending.is_empty() && self.admission.may_be_stale() {
                tokio::time::sleep(RETRY.pause(rounds)).await;
            }
        }
        Ok(())
    }

    /// What was being deleted is so again, but only if this restore made it.
    async fn delete_again(&mut self) -> Result<(), Error> {
        let doomed = self.positions(|entry, slot| {
            entry.is_deleting
                && slot.is_created
                && slot.live.as_ref().is_some_and(|it| !it.is_deleting)
        });
        if doomed.is_empty() {
            return Ok(());
        }
        self.admission
            .make_way(&self.restore.discovery, self.writes(&doomed))
            .await;
        tokio::time::sleep_until(self.admission.stale_until()).await;
        let restore = &self.restore;
        let delete = |at| async move { Put::new(restore, at)?.delete_again().await };
        restore.each(doomed, delete).await.map(drop)
    }
}
