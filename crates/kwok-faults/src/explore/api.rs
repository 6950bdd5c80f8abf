//! The explorer's own requests, which do not pass the proxy: taking steps, and looking at the result.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use kwok::{Error, Result};
use kwok_api::{Document, object};
use kwok_client::{Client, Discovery, PatchType, Request, Resource, wait_for};
use serde_json::{Value, json};

use super::picture::Look;
use crate::proxy::Target;

const LISTS_AT_ONCE: usize = 8;
/// They change by themselves, and are no part of any result.
const PASSING: [(&str, &str); 3] = [
    ("events", ""),
    ("events", "events.k8s.io"),
    ("leases", "coordination.k8s.io"),
];
/// They follow from other objects or from heartbeats, so they count only if the controller writes them.
const DERIVED: [&str; 5] = [
    "nodes",
    "endpoints",
    "endpointslices",
    "ipaddresses",
    "apiservices",
];

pub(super) fn is_passing(plural: &str, group: &str) -> bool {
    PASSING.contains(&(plural, group))
}

pub(super) struct Api {
    client: Client,
    pub(super) discovery: Discovery,
    /// Every object, before the controller starts.
    beginning: Look,
    /// The kinds that a run may have changed. A look has only these.
    kinds: BTreeSet<Resource>,
    written: BTreeSet<Target>,
}

impl Api {
    pub(super) async fn new(client: Client) -> Result<Self> {
        Ok(Self {
            discovery: client.discover().await?,
            client,
            beginning: Look::new(),
            kinds: BTreeSet::from([Resource::pods()]),
            written: BTreeSet::new(),
        })
    }

    pub(super) async fn note_beginning(&mut self) -> Result<()> {
        self.discovery = self.client.discover().await?;
        self.beginning = self.list(self.listable(), false).await?;
        Ok(())
    }

    fn listable(&self) -> Vec<Resource> {
        let is_kept = |it: &&Resource| {
            self.discovery.allows(it, "watch") && !is_passing(&it.plural, it.group())
        };
        self.discovery
            .preferred()
            .filter(is_kept)
            .cloned()
            .collect()
    }

    async fn list(&self, kinds: Vec<Resource>, is_metadata_enough: bool) -> Result<Look> {
        let list = |resource: Resource| async move {
            // The apiserver's cache is up to date whenever it is idle, and far cheaper than etcd.
            let request = Request::list(&resource, "").query("resourceVersion", 0);
            let request = if is_metadata_enough {
                request.metadata_only()
            } else {
                request
            };
            let mut objects = match self.client.list(request).await {
                Err(error) if error.is_not_found() => Vec::new(),
                listed => listed.map_err(|error| {
                    Error::from(error).during(format_args!("cannot list {}", resource.plural))
                })?,
            };
            objects.sort_by(|one, other| object::uid(one).cmp(object::uid(other)));
            Ok::<_, Error>((resource, Arc::new(objects)))
        };
        futures::stream::iter(kinds)
            .map(list)
            .buffer_unordered(LISTS_AT_ONCE)
            .try_collect()
            .await
    }

    pub(super) async fn look(&self) -> Result<Look> {
        self.list(self.kinds.iter().cloned().collect(), false).await
    }

    /// An earlier look, with the kinds that have been added since. They were as at the beginning.
    pub(super) fn completed(&self, look: &Look) -> Look {
        let objects = |kind| {
            look.get(kind)
                .or_else(|| self.beginning.get(kind))
                .cloned()
                .unwrap_or_default()
        };
        self.kinds
            .iter()
            .map(|kind| (kind.clone(), objects(kind)))
            .collect()
    }

    pub(super) async fn include(&mut self, written: Target) -> Result<()> {
        if !self.written.insert(written.clone()) {
            return Ok(());
        }
        let is_it = |it: &Resource| it.plural == written.plural && it.group() == written.group;
        if !self.discovery.preferred().any(is_it) {
            self.discovery = self.client.discover().await?;
        }
        self.kinds.extend(self.listable().into_iter().find(is_it));
        Ok(())
    }

    /// Finds what has changed at second hand, such as the ReplicaSets of a Deployment.
    pub(super) async fn include_all_changed(&mut self) -> Result<()> {
        let mut others = self.listable();
        others.retain(|it| !self.kinds.contains(it) && !DERIVED.contains(&it.plural.as_str()));
        for (kind, objects) in self.list(others, true).await? {
            if !self
                .beginning
                .get(&kind)
                .is_some_and(|earlier| are_same(earlier, &objects))
            {
                self.kinds.insert(kind);
            }
        }
        Ok(())
    }

    /// The present resource version of the whole store.
    pub(super) async fn version(&self) -> Result<String> {
        let list = Request::list(&Resource::pods(), "kube-public").query("limit", 1);
        let list: Value = serde_json::from_slice(&self.client.send_retrying(list).await?)
            .map_err(kwok_client::Error::from)?;
        Ok(object::version(&list).to_owned())
    }

    async fn place<'a>(&mut self, document: &'a Document) -> Result<(Resource, &'a str)> {
        let (version, kind) = (document.api_version(), document.kind());
        if self.discovery.by_kind(version, kind).is_none() {
            // Its definition may have been applied a moment ago.
            let is_served = || async {
                self.client
                    .resolve(version, kind)
                    .await
                    .ok()
                    .flatten()
                    .ok_or(())
            };
            if wait_for(Duration::from_secs(5), Duration::from_millis(50), is_served)
                .await
                .is_ok()
            {
                self.discovery = self.client.discover().await?;
            }
        }
        let Some(resource) = self.discovery.by_kind(version, kind).cloned() else {
            let unknown = document.error(
                "kind",
                format!("the cluster has no kind {kind} of {version}"),
            );
            return Err(unknown.hint("give its CRD with --setup").into());
        };
        let namespace = match object::namespace(&document.value) {
            _ if !resource.namespaced => "",
            "" => "default",
            named => named,
        };
        Ok((resource, namespace))
    }

    /// Returns the object's kind.
    pub(super) async fn apply(&mut self, document: &Document) -> Result<Target> {
        let (resource, namespace) = self.place(document).await?;
        let mut body = document.value.clone();
        for field in ["uid", "resourceVersion", "managedFields"] {
            object::remove(&mut body, "/metadata", field);
        }
        let request = Request::patch(
            &resource,
            namespace,
            document.name(),
            PatchType::Apply,
            &body,
        );
        let request = request
            .field_manager("kwokctl-explore")
            .query("force", true);
        self.client
            .send_retrying(request)
            .await
            .map_err(|error| refused(document, "apply", error))?;
        Ok(Target::parse(&format!(
            "{}.{}",
            resource.plural,
            resource.group()
        )))
    }

    pub(super) async fn delete(&mut self, document: &Document) -> Result<Target> {
        let (resource, namespace) = self.place(document).await?;
        let request = Request::delete(&resource, namespace, document.name());
        match self
            .client
            .send_retrying(request.json(&json!({"propagationPolicy": "Background"})))
            .await
        {
            Err(error) if !error.is_not_found() => Err(refused(document, "delete", error)),
            _ => Ok(Target::parse(&format!(
                "{}.{}",
                resource.plural,
                resource.group()
            ))),
        }
    }

    /// Those of these objects that are being deleted, and are still there.
    pub(super) async fn lingering(&mut self, documents: &[Document]) -> Result<Vec<Value>> {
        let mut lingering = Vec::new();
        for document in documents {
            let (resource, namespace) = self.place(document).await?;
            match self
                .client
                .send_retrying(Request::get(&resource, namespace, document.name()))
                .await
            {
                Err(error) if error.is_not_found() => {}
                found => lingering
                    .push(serde_json::from_slice(&found?).map_err(kwok_client::Error::from)?),
            }
        }
        lingering.retain(object::is_deleting);
        lingering.sort_by_key(|it| object::uid(it).to_owned());
        lingering.dedup();
        Ok(lingering)
    }
}

/// Both must be from a look.
pub(super) fn are_same(one: &[Value], other: &[Value]) -> bool {
    one.iter()
        .map(object::version)
        .eq(other.iter().map(object::version))
}

fn refused(document: &Document, verb: &str, error: kwok_client::Error) -> Error {
    match error.code() {
        Some(_) => document
            .error("metadata.name", format!("cannot {verb} it: {error}"))
            .into(),
        None => error.into(),
    }
}
