//! Waits for the members of a set, on one watch that reads only the fields that matter.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use kwok_api::object::{self, items, text};
use kwok_api::progress::{Reporter, Task};
use kwok_client::{Client, Followed, Mirror, Request, Resource, Update};
use serde::Deserialize;
use serde_json::Value;

use super::set::Set;
use crate::{Error, Tally};

/// A watch that is silent for this long has been read to its end.
const LULL: Duration = Duration::from_millis(1);
/// Waking for each event costs more than reading it, so after a lull they are left to gather.
const GATHERING: Duration = Duration::from_millis(40);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeReadiness {
    /// Ready, and rid of the taint that the apiserver puts on every new node.
    #[default]
    Schedulable,
    /// Ready alone, for a cluster with no controller manager to remove that taint.
    Ready,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Summary {
    metadata: Metadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Value,
    replicas: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Value,
    conditions: Value,
    ready_replicas: Value,
}

impl Followed for Summary {
    type Wire = Self;

    fn key(&self) -> String {
        object::join_key(&self.metadata.namespace, &self.metadata.name)
    }

    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

pub(super) struct Waiter<'a> {
    set: &'a Set<'a>,
    node_readiness: NodeReadiness,
    /// Not yet seen ready.
    wanted: BTreeSet<String>,
    /// Not yet seen gone.
    unwanted: BTreeSet<String>,
    failed: BTreeSet<String>,
    updates: BoxStream<'static, Update<Summary>>,
    mirror: Mirror,
    reporter: &'a Reporter,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(
        set: &'a Set<'a>,
        client: &Client,
        wanted: BTreeSet<String>,
        unwanted: BTreeSet<String>,
        node_readiness: NodeReadiness,
        reporter: &'a Reporter,
    ) -> Self {
        let mut list = set.list();
        if set.resource == Resource::pods() && unwanted.is_empty() {
            list = list.query("fieldSelector", "status.phase!=Pending");
        }
        Self {
            set,
            node_readiness,
            wanted,
            unwanted,
            failed: BTreeSet::new(),
            updates: client.updates(list),
            mirror: Mirror::default(),
            reporter,
        }
    }

    fn remaining(&self) -> u64 {
        (self.wanted.len() + self.unwanted.len()) as u64
    }

    /// Waits up to `limit`, and returns what is not as it should be.
    pub(super) async fn finish(mut self, limit: Duration) -> Result<Tally, Error> {
        let activity = format!("Waiting for {}", self.set.resource.plural);
        let task = self.reporter.count(activity, self.remaining());
        if let Ok(result) = tokio::time::timeout(limit, self.run(Some(&task))).await {
            result?;
        }
        let mut unready = Tally::default();
        let mut names = self.failed.iter().chain(&self.wanted);
        if let Some(first) = names.next() {
            unready.add(first, reason(self.set, first).await);
        }
        for name in names {
            unready.add(
                name,
                if self.failed.contains(name) {
                    "Failed"
                } else {
                    "not ready"
                },
            );
        }
        for name in &self.unwanted {
            unready.add(name, "still being deleted");
        }
        Ok(unready)
    }

    /// Returns when nothing is left to wait for. Safe to cancel and to call again.
    pub(super) async fn run(&mut self, task: Option<&Task>) -> Result<(), Error> {
        while self.remaining() > 0
            && let Some(update) = self.next_update().await
        {
            let before = self.remaining();
            let held =
                (self.unwanted.iter()).map(|name| object::join_key(self.set.namespace, name));
            for update in self.mirror.apply(update, held) {
                self.apply(update)?;
            }
            if let Some(task) = task.filter(|_| self.remaining() < before) {
                task.advance(before - self.remaining());
            }
        }
        Ok(())
    }

    async fn next_update(&mut self) -> Option<Update<Summary>> {
        if self.mirror.has_listed() && !self.mirror.is_listing() {
            match tokio::time::timeout(LULL, self.updates.next()).await {
                Ok(update) => return update,
                Err(_) => tokio::time::sleep(GATHERING).await,
            }
        }
        self.updates.next().await
    }

    fn apply(&mut self, update: Update<Summary>) -> Result<(), Error> {
        match update {
            Update::Applied(object) => self.observe(object),
            Update::Deleted(object) => drop(self.unwanted.remove(&object.metadata.name)),
            Update::Gone(key) => drop(self.unwanted.remove(object::split_key(&key).1)),
            Update::Unreadable(object) if self.wanted.remove(&object.name) => {
                self.reporter.warn(format!("not waiting: {object}"));
            }
            Update::Failed(error) if !error.is_transient() => return Err(error.into()),
            _ => {}
        }
        Ok(())
    }

    fn observe(&mut self, object: Summary) {
        let spec = object.spec.unwrap_or_default();
        let status = object.status.unwrap_or_default();
        let ready = items(&status.conditions)
            .iter()
            .find(|c| c["type"] == "Ready");
        let ready = ready.map(|condition| condition["status"] == "True");
        let tainted = || {
            items(&spec.taints)
                .iter()
                .any(|t| t["key"] == "node.kubernetes.io/not-ready")
        };
        let resource = &self.set.resource;
        let (settled, failed) = match (resource.group(), &*resource.kind) {
            ("", "Pod") => {
                let phase = text(&status.phase);
                (
                    matches!(phase, "Running" | "Succeeded" | "Failed"),
                    phase == "Failed",
                )
            }
            ("", "Node") => {
                let usable = self.node_readiness == NodeReadiness::Ready || !tainted();
                (ready == Some(true) && usable, false)
            }
            ("apps", _) => {
                let count = |value: &Value| value.as_u64().unwrap_or(0);
                (
                    count(&status.ready_replicas) >= count(&spec.replicas),
                    false,
                )
            }
            _ => (ready.unwrap_or(true), false),
        };
        if settled && self.wanted.remove(&object.metadata.name) && failed {
            self.failed.insert(object.metadata.name);
        }
    }
}

/// What one object says about itself.
async fn reason(set: &Set<'_>, name: &str) -> String {
    let request = Request::get(&set.resource, set.namespace, name);
    let object = match set
        .client
        .send(request.timeout(Duration::from_secs(5)))
        .await
    {
        Ok(object) => object,
        Err(error) => return error.to_string(),
    };
    let status = &object["status"];
    let unmet = items(&status["conditions"]).iter().filter(|condition| {
        matches!(
            text(&condition["type"]),
            "PodScheduled" | "Ready" | "Available"
        ) && condition["status"] != "True"
    });
    let message = std::iter::once(status)
        .chain(unmet)
        .find_map(|part| part["message"].as_str());
    let state = match text(&status["phase"]) {
        "" | "Running" => "not ready",
        phase => phase,
    };
    message.map_or_else(|| state.to_owned(), |message| format!("{state}: {message}"))
}
