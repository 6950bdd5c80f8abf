//! Lets deletions that are in a restore's way finish, while the controllers still run.

use std::collections::BTreeSet;
use std::time::Duration;

use kwok_api::object::{is_deleting, name};
use kwok_api::progress::Reporter;
use kwok_client::{Client, Request, Resource, wait_for};

use super::state::RestoreSettings;
use crate::snapshot::archive::{Archive, Entry};

const POLL: Duration = Duration::from_millis(250);

/// Waits up to `limit` for the namespaces and definitions that the snapshot needs, and that the cluster
/// is deleting, to go. The restore reports those that stay. Call it before the controllers are paused.
pub async fn wait_for_deletions(
    client: &Client,
    archive: &Archive,
    settings: &RestoreSettings,
    limit: Duration,
    reporter: &Reporter,
) -> Result<(), kwok_api::Error> {
    let mut awaited = Vec::new();
    for resource in [
        Resource::cluster_scoped("v1", "Namespace", "namespaces"),
        Resource::crds(),
    ] {
        // The restore itself says what is wrong with a cluster that cannot be read.
        let objects = client
            .list(Request::list(&resource, "").metadata_only())
            .await;
        for object in objects
            .unwrap_or_default()
            .iter()
            .filter(|it| is_deleting(it))
        {
            awaited.push((resource.clone(), name(object).to_owned()));
        }
    }
    if awaited.is_empty() {
        return Ok(());
    }
    let entries = archive.select(
        &client.discover().await?,
        &settings.filter,
        &Reporter::silent(),
    );
    awaited.retain(|(resource, name)| is_needed(&entries, resource, name));
    if awaited.is_empty() {
        return Ok(());
    }
    let names: BTreeSet<&str> = awaited.iter().map(|(_, name)| name.as_str()).collect();
    let names = Vec::from_iter(names).join(", ");
    let _task = reporter.begin(format!("Waiting for the deletion of {names} to finish"));
    let awaited = &awaited;
    let all_gone = || async move {
        for (resource, name) in awaited {
            let reply = client
                .send(Request::get(resource, "", name).metadata_only())
                .await;
            if reply.map_or_else(|error| !error.is_not_found(), |it| is_deleting(&it)) {
                return Err(());
            }
        }
        Ok(())
    };
    wait_for(limit, POLL, all_gone).await.ok();
    Ok(())
}

fn is_needed(entries: &[&Entry], resource: &Resource, name: &str) -> bool {
    let is_it = |entry: &&&Entry| {
        entry.identity.is(resource.group(), &resource.kind) && entry.identity.name == name
    };
    match entries.iter().find(is_it) {
        Some(saved) => !saved.is_deleting,
        None => {
            resource.kind == "Namespace" && entries.iter().any(|it| it.identity.namespace == name)
        }
    }
}
