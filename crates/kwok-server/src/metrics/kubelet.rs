//! Metrics at a kubelet's own paths, which name no node. The apiserver's node proxy names it in a header.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::{HeaderMap, Method, Uri};

use super::node::Snapshot;
use super::{prometheus, summary};
use crate::auth::Peer;
use crate::metric_rules::View;
use crate::refusal::Refusal;
use crate::shared::{Context, Pairs, Shared};

/// Answers every path that no other route has, since Metrics come and go while the server runs.
pub(crate) async fn scrape(
    State(shared): Context,
    Extension(peer): Extension<Peer>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let (rules, path) = (&shared.rules.metrics, uri.path());
    if let Some((metric, node)) = rules.at(path) {
        prometheus::require_get(&method)?;
        let snapshot = Snapshot::read(&shared.client, &node, View::Rules).await?;
        return prometheus::expose(shared, metric, snapshot).await;
    }
    let metric = rules.at_kubelets(path);
    let metric = metric.ok_or_else(|| Refusal::not_found("404 page not found"))?;
    prometheus::require_get(&method)?;
    let snapshot = proxied_node(&shared, &peer, &headers, path).await?;
    prometheus::expose(shared, metric, Some(snapshot)).await
}

pub(crate) async fn summary(
    State(shared): Context,
    Extension(peer): Extension<Peer>,
    Query(query): Pairs,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let snapshot = proxied_node(&shared, &peer, &headers, uri.path()).await?;
    let with_storage =
        !(query.iter()).any(|(key, value)| key == "only_cpu_and_memory" && value == "true");
    let summary = snapshot.evaluate(shared, move |scrape, totals| {
        summary::of(scrape, totals, with_storage)
    });
    Ok(Json(summary.await?).into_response())
}

async fn proxied_node(
    shared: &Arc<Shared>,
    peer: &Peer,
    headers: &HeaderMap,
    path: &str,
) -> Result<Snapshot, Refusal> {
    let forwarded = headers.get("x-forwarded-uri");
    let name = forwarded.and_then(|uri| node_in(uri.to_str().ok()?));
    let name = name.ok_or_else(|| {
        Refusal::not_found(format!(
            "this port serves many nodes; ask the apiserver for /api/v1/nodes/NODE/proxy{path}"
        ))
    })?;
    // These need no rule, so they would show every cluster's pods to whoever reaches the port.
    shared.guard.admit(peer)?;
    let snapshot = Snapshot::read(&shared.client, name, View::Kubelet).await?;
    snapshot.ok_or_else(|| Refusal::not_found(format!("node {name:?} does not exist")))
}

/// From `/api/v1/nodes/[SCHEME:]NAME[:PORT]/proxy/…`.
fn node_in(uri: &str) -> Option<&str> {
    let (target, _) = uri.strip_prefix("/api/v1/nodes/")?.split_once("/proxy/")?;
    match target.split(':').collect::<Vec<_>>()[..] {
        [name] | [name, _] | [_, name, _] => Some(name),
        _ => None,
    }
}
