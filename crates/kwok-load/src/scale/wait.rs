//! Waits for the members of a set, on one watch that reads only the fields that matter.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use kwok_client::{Request, Watch, WatchEvent};
use serde::Deserialize;
use serde_json::Value;

use super::Set;
use crate::{Error, Progress, Tally, items, text};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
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

pub(super) struct Waiter<'a> {
    set: &'a Set<'a>,
    node_readiness: NodeReadiness,
    /// Not yet seen ready.
    wanted: BTreeSet<String>,
    /// Not yet seen gone.
    unwanted: BTreeSet<String>,
    failed: BTreeSet<String>,
    list: Request,
    /// Absent until a list has been read, and after the server has forgotten it.
    version: Option<String>,
    watch: Option<Watch>,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(
        set: &'a Set<'a>,
        wanted: impl Iterator<Item = String>,
        unwanted: impl Iterator<Item = String>,
        node_readiness: NodeReadiness,
    ) -> Self {
        let unwanted: BTreeSet<String> = unwanted.collect();
        let mut list = set.list();
        if set.resource == kwok_client::Resource::pods() && unwanted.is_empty() {
            list = list.query("fieldSelector", "status.phase!=Pending");
        }
        Self {
            set,
            node_readiness,
            wanted: wanted.collect(),
            unwanted,
            failed: BTreeSet::new(),
            list,
            version: None,
            watch: None,
        }
    }

    fn remaining(&self) -> u64 {
        (self.wanted.len() + self.unwanted.len()) as u64
    }

    /// Waits up to `limit`, and returns what is not as it should be.
    pub(super) async fn finish(
        mut self,
        limit: Duration,
        progress: &dyn Progress,
    ) -> Result<Tally, Error> {
        let activity = format!("Waiting for {}", self.set.resource.plural);
        progress.begin(&activity, Some(self.remaining()));
        if let Ok(result) = tokio::time::timeout(limit, self.run(Some(progress))).await {
            result?;
        }
        let mut unready = Tally::default();
        let mut names = self.failed.iter().chain(&self.wanted);
        if let Some(first) = names.next() {
            unready.add(first, self.reason(first).await);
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
    pub(super) async fn run(&mut self, progress: Option<&dyn Progress>) -> Result<(), Error> {
        while self.remaining() > 0 {
            let before = self.remaining();
            if let Err(error) = self.step().await {
                self.watch = None;
                match error.code() {
                    Some(410 | 504) => self.version = None,
                    _ if error.is_transient() => {}
                    _ => return Err(error.into()),
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            if let Some(progress) = progress {
                progress.advance(before - self.remaining());
            }
        }
        Ok(())
    }

    async fn step(&mut self) -> Result<(), kwok_client::Error> {
        let Some(version) = &self.version else {
            return self.read_list().await;
        };
        let Some(watch) = &mut self.watch else {
            self.watch = Some(self.set.client.watch(self.list.clone(), version).await?);
            return Ok(());
        };
        let event = match tokio::time::timeout(LULL, watch.next::<Summary>()).await {
            Ok(event) => event,
            Err(_) => {
                tokio::time::sleep(GATHERING).await;
                watch.next().await
            }
        };
        match event? {
            Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                self.version = Some(object.metadata.resource_version.clone());
                self.observe(object);
            }
            Some(WatchEvent::Deleted(object)) => {
                self.unwanted.remove(&object.metadata.name);
                self.version = Some(object.metadata.resource_version);
            }
            Some(WatchEvent::Bookmark(_)) => {}
            None => {
                self.watch = None;
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
        Ok(())
    }

    async fn read_list(&mut self) -> Result<(), kwok_client::Error> {
        let mut pages = self.set.client.pages(self.list.clone());
        let (mut present, mut version) = (HashSet::new(), None);
        while let Some(page) = pages.next().await? {
            version = Some(page.resource_version().to_owned());
            for item in page.raw_items() {
                let object: Summary = serde_json::from_str(item)?;
                present.insert(object.metadata.name.clone());
                self.observe(object);
            }
        }
        self.unwanted.retain(|name| present.contains(name));
        self.version = version;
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

    /// What one object says about itself.
    async fn reason(&self, name: &str) -> String {
        let request = Request::get(&self.set.resource, self.set.namespace, name);
        let object = match self
            .set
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
}
