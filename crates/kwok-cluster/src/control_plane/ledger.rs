//! What was added to someone else's cluster, and taking it out again.
//!
//! Each object of ours carries a label with the cluster's id. The ledger says where to look for them: one
//! file for each kind and namespace, written before the first such object.

use std::collections::BTreeSet;
use std::path::PathBuf;

use futures::{StreamExt, TryStreamExt, stream};
use kwok_api::object::{self, annotation, finalizers, name, namespace, text};
use kwok_api::progress::Reporter;
use kwok_client::{Client, PatchType, Request, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::artifacts::short_hash;
use crate::error::{Context, ErrorKind};
use crate::names::{ADDED_BY, SIMULATED};
use crate::{Error, Layout, Result, files};

const FORMAT: u64 = 1;
const DELETIONS_AT_ONCE: usize = 16;
/// Those of the built-in stages, which no simulator is left to remove.
const OWN_FINALIZERS: [&str; 2] = ["kwok.x-k8s.io/", "kwok.sim/"];

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Ours {
    /// The value of [`ADDED_BY`].
    Labelled(String),
    /// Leases, which the simulator makes itself.
    HeldBy(String),
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Entry {
    format: u64,
    api_version: String,
    kind: String,
    namespace: String,
    ours: Ours,
}

fn directory(layout: &Layout) -> PathBuf {
    layout.join("added")
}

pub(crate) fn note(
    layout: &Layout,
    (api_version, kind): (&str, &str),
    namespace: &str,
    ours: Ours,
) -> Result<()> {
    let entry = Entry {
        format: FORMAT,
        api_version: api_version.to_owned(),
        kind: kind.to_owned(),
        namespace: namespace.to_owned(),
        ours,
    };
    let text = serde_json::to_vec(&entry).context("cannot note what is added")?;
    let file = format!("{}.json", short_hash(&text));
    files::write_private(&directory(layout).join(file), text)
}

/// In the order of removal: pods need their nodes, and objects their definitions.
pub(super) fn read(layout: &Layout) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    if !directory(layout).exists() {
        return Ok(entries);
    }
    for file in fs_err::read_dir(directory(layout))? {
        let path = file?.path();
        if path.extension().is_none_or(|extension| extension != "json") {
            continue;
        }
        let entry: Entry = serde_json::from_slice(&fs_err::read(&path)?)
            .context(format_args!("{} is damaged", path.display()))?;
        if entry.format > FORMAT {
            let message = format!("{} is from a newer kwokctl", path.display());
            return Err(Error::of(ErrorKind::Unsupported, message));
        }
        entries.push(entry);
    }
    entries.sort_by_key(|entry| {
        let last = ["Pod", "Node", "Lease", "CustomResourceDefinition"];
        last.iter().position(|kind| *kind == entry.kind)
    });
    Ok(entries)
}

impl Entry {
    /// The simulator has stopped.
    pub(super) async fn remove(&self, client: &Client, reporter: &Reporter) -> Result<()> {
        let Some(resource) = client.resolve(&self.api_version, &self.kind).await? else {
            return Ok(());
        };
        let objects = match self.objects(client, &resource).await {
            // Most likely there are none, since `scale` and the simulator list before they create.
            Err(error) if error.code() == Some(403) => {
                reporter.warn(format_args!(
                    "cannot look for {} of ours: {error}",
                    resource.plural
                ));
                return Ok(());
            }
            objects => objects?,
        };
        let real_nodes = match resource == Resource::pods() && !objects.is_empty() {
            true => real_nodes(client).await?,
            false => BTreeSet::new(),
        };
        let mut deletions = Vec::new();
        for object in &objects {
            if holds_more(client, &resource, object).await? {
                reporter.warn(format_args!(
                    "the {} {} stays, since others' objects would go with it",
                    resource.kind,
                    name(object)
                ));
                continue;
            }
            let has_kubelet = real_nodes.contains(text(&object["spec"]["nodeName"]));
            let at_once = resource == Resource::pods() && !has_kubelet;
            deletions.push(delete(client, &resource, object, at_once));
        }
        let deletions = stream::iter(deletions).buffer_unordered(DELETIONS_AT_ONCE);
        deletions.try_collect().await
    }

    async fn objects(
        &self,
        client: &Client,
        resource: &Resource,
    ) -> Result<Vec<Value>, kwok_client::Error> {
        let list = Request::list(
            resource,
            if resource.namespaced {
                &self.namespace
            } else {
                ""
            },
        );
        match &self.ours {
            Ours::Labelled(id) => {
                client
                    .list(list.query("labelSelector", format!("{ADDED_BY}={id}")))
                    .await
            }
            Ours::HeldBy(holder) => client.list(list).await.map(|mut leases| {
                leases.retain(|lease| lease["spec"]["holderIdentity"] == **holder);
                leases
            }),
        }
    }
}

/// The names of the nodes that are not marked as simulated.
pub(super) async fn real_nodes(client: &Client) -> Result<BTreeSet<String>, kwok_client::Error> {
    let nodes = client
        .list(Request::list(&Resource::nodes(), "").metadata_only())
        .await?;
    let real = nodes
        .iter()
        .filter(|node| annotation(node, SIMULATED.0) != Some(SIMULATED.1));
    Ok(real.map(|node| name(node).to_owned()).collect())
}

/// Whether deleting it would delete objects that are not ours. Ours have gone by now.
async fn holds_more(client: &Client, resource: &Resource, object: &Value) -> Result<bool> {
    if *resource != Resource::crds() {
        // There is no telling without the right to list every kind.
        return Ok(resource.api_version == "v1" && resource.kind == "Namespace");
    }
    let spec = &object["spec"];
    let Some(version) = object::items(&spec["versions"])
        .iter()
        .find(|it| it["served"] == true)
    else {
        return Ok(false);
    };
    let defined = Resource::cluster_scoped(
        &format!("{}/{}", text(&spec["group"]), text(&version["name"])),
        text(&spec["names"]["kind"]),
        text(&spec["names"]["plural"]),
    );
    match client
        .list(Request::list(&defined, "").metadata_only())
        .await
    {
        Ok(objects) => Ok(objects.iter().any(|it| !object::is_deleting(it))),
        Err(error) if error.is_not_found() => Ok(false),
        Err(error) if error.code() == Some(403) => Ok(true),
        Err(error) => Err(error.into()),
    }
}

async fn delete(client: &Client, resource: &Resource, object: &Value, at_once: bool) -> Result<()> {
    let (namespace, name, uid) = (namespace(object), name(object), object::uid(object));
    let mut options = json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"});
    if at_once {
        options["gracePeriodSeconds"] = 0.into();
    }
    let mut requests = Vec::new();
    let mut own = finalizers(object);
    own.retain(|it| OWN_FINALIZERS.iter().any(|prefix| it.starts_with(prefix)));
    if !own.is_empty() && resource.api_version == "v1" {
        let patch = json!({"metadata": {"uid": uid, "$deleteFromPrimitiveList/finalizers": own}});
        requests.push(Request::patch(
            resource,
            namespace,
            name,
            PatchType::Strategic,
            &patch,
        ));
    }
    requests.push(Request::delete(resource, namespace, name).json(&options));
    for request in requests {
        match client.send_retrying(request).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}
