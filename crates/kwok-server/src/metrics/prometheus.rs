//! The routes that Metric resources define, and their discovery.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::{HeaderMap, Method, StatusCode, header};
use kwok_engine::metrics::Metric;
use serde_json::{Value, json};

use super::node::Snapshot;
use crate::auth::Peer;
use crate::refusal::Refusal;
use crate::shared::{Context, Shared};

pub(crate) const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) fn require_get(method: &Method) -> Result<(), Refusal> {
    if method != Method::GET && method != Method::HEAD {
        return Err(Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "metrics are read with GET",
        ));
    }
    Ok(())
}

/// A node that does not exist has no series.
pub(super) async fn expose(
    shared: Arc<Shared>,
    metric: Arc<Metric>,
    node: Option<Snapshot>,
) -> Result<Response, Refusal> {
    let mut text = String::new();
    if let Some(node) = node {
        let scraped = node.evaluate(shared, move |scrape, totals| {
            let exposition = metric.scrape(scrape, totals, &mut rand::rng());
            (exposition.text, exposition.errors)
        });
        text = scraped.await?;
    }
    Ok(([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], text).into_response())
}

pub(crate) async fn discover(
    State(shared): Context,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
) -> Json<Value> {
    let host = headers
        .get(header::HOST)
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default();
    let scheme = if matches!(peer, Peer::Plain) {
        "http"
    } else {
        "https"
    };
    let mut nodes = shared.simulator.node_names();
    nodes.sort();
    let mut targets = Vec::new();
    for metric in shared.rules.metrics.metrics.snapshot().values() {
        let own = [metric.name().to_owned()];
        targets.extend(if metric.is_per_node() { &nodes[..] } else { &own }.iter().map(|node| {
            let mut labels = json!({"metrics_name": metric.name(), "__scheme__": scheme, "__metrics_path__": metric.path_for(node)});
            if metric.is_per_node() {
                // All nodes share one address, so without this their series would be the same series.
                labels["node"] = node.as_str().into();
            }
            json!({"targets": [host], "labels": labels})
        }));
    }
    Json(targets.into())
}
