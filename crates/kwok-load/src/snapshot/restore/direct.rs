//! `snapshot restore --direct`: objects that a server once stored are written to etcd as they are,
//! with their UIDs and creation times. Whatever is in any doubt goes through the API.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use futures::{StreamExt, stream::FuturesUnordered};
use kwok_api::object::text;
use kwok_client::{Request, Resource};
use serde_json::Value;

use super::links::Linked;
use super::prepare;
use super::put::Put;
use super::state::{Live, Outcome, Restore};
use crate::direct::{BATCH, BATCHES_IN_FLIGHT, Record, Written, shape};
use crate::{Direct, Error};

pub(super) struct Loader<'a> {
    direct: &'a Direct,
    directories: HashMap<Resource, Option<String>>,
    /// Whether the server accepts objects of a [`shape`].
    verdicts: HashMap<u64, bool>,
}

impl<'a> Loader<'a> {
    pub(super) fn new(direct: &'a Direct) -> Self {
        Self {
            direct,
            directories: HashMap::new(),
            verdicts: HashMap::new(),
        }
    }

    /// Writes what it can of `wave`, and returns the rest.
    pub(super) async fn load(
        &mut self,
        restore: &Restore<'_>,
        wave: Vec<usize>,
    ) -> Result<Vec<usize>, Error> {
        let (direct, mut rest) = (self.direct, Vec::new());
        let (mut batches, mut writes) = (wave.chunks(BATCH), FuturesUnordered::new());
        loop {
            while writes.len() < BATCHES_IN_FLIGHT
                && let Some(batch) = batches.next()
            {
                let (mut positions, mut records) = (Vec::new(), Vec::new());
                for &at in batch {
                    match self.record(restore, at).await? {
                        Some(record) => {
                            positions.push(at);
                            records.push(record);
                        }
                        None => rest.push(at),
                    }
                }
                writes
                    .push(async move { (direct.write(restore.client, &records).await, positions) });
            }
            let Some((outcomes, positions)) = writes.next().await else {
                return Ok(rest);
            };
            for (outcome, at) in outcomes?.into_iter().zip(positions) {
                match outcome {
                    Written::Created => {
                        let entry = restore.entries[at];
                        let live = Live {
                            uid: entry.uid.clone(),
                            is_deleting: entry.is_deleting,
                        };
                        {
                            let slot = &mut restore.state().slots[at];
                            (slot.live, slot.is_created) = (Some(live), true);
                        }
                        restore.settle(at, Outcome::Written);
                    }
                    Written::AlreadyExists => rest.push(at),
                }
            }
        }
    }

    async fn record(&mut self, restore: &Restore<'_>, at: usize) -> Result<Option<Record>, Error> {
        let entry = restore.entries[at];
        let Ok(resource) = restore.resource(at) else {
            return Ok(None);
        };
        if !self.directories.contains_key(resource) {
            let directory = self.direct.directory(restore.client, resource).await?;
            self.directories.insert(resource.clone(), directory);
        }
        let is_plain = |name: &str| {
            name.len() <= 253
                && name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name
                    .bytes()
                    .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-.".contains(&b))
        };
        let Some(directory) = self.directories[resource].as_ref() else {
            return Ok(None);
        };
        // A copy of an object, in the file or in the cluster, needs a UID of its own.
        let has_own_uid = restore.index.first_with_uid(&entry.uid) == Some(at)
            && !restore.state().uids_in_use.contains(&entry.uid);
        if !has_own_uid || restore.exists(at) || !is_plain(&entry.identity.name) {
            return Ok(None);
        }
        let Ok(Linked {
            object,
            is_complete: true,
        }) = Put::new(restore, at)?.wanted(None).await
        else {
            return Ok(None);
        };

        let mut hasher = DefaultHasher::new();
        (resource, text(&object["metadata"]["namespace"])).hash(&mut hasher);
        shape(&object, "", &mut hasher);
        let verdict = match self.verdicts.get(&hasher.finish()) {
            Some(&verdict) => verdict,
            None => {
                let verdict = accepts(restore, resource, entry.namespace(), &object).await;
                *self.verdicts.entry(hasher.finish()).or_insert(verdict)
            }
        };
        Ok(verdict.then(|| self.direct.record(resource, directory, object)))
    }
}

/// A dry run decodes the whole body, also the parts that a create ignores.
async fn accepts(
    restore: &Restore<'_>,
    resource: &Resource,
    namespace: &str,
    stored: &Value,
) -> bool {
    let mut body = prepare::creatable(stored);
    body["metadata"] = stored["metadata"].clone();
    if let Some(status) = stored.get("status") {
        body["status"] = status.clone();
    }
    let request = Request::create(resource, namespace, &body).query("dryRun", "All");
    let reply = restore
        .client
        .send_retrying(request.query("fieldValidation", "Ignore"))
        .await;
    reply.map_or_else(|error| error.is_already_exists(), |_| true)
}
