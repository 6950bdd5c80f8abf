//! The routes that Metric resources define, and their discovery.

use std::sync::PoisonError;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::{HeaderMap, Method, StatusCode, Uri, header};
use kwok_client::{Request, Resource};
use kwok_engine::metrics::Scrape;
use serde_json::{Value, json};

use crate::auth::Peer;
use crate::refusal::Refusal;
use crate::shared::Context;

pub(crate) const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Answers every path that no other route has, since Metrics come and go while the server runs.
pub(crate) async fn scrape(
    State(shared): Context,
    method: Method,
    uri: Uri,
) -> Result<Response, Refusal> {
    let metrics = shared.rules.metrics.metrics.snapshot();
    let found = metrics
        .values()
        .find_map(|metric| Some((metric.clone(), metric.node_in(uri.path())?)));
    let (metric, node) = found.ok_or_else(|| Refusal::not_found("404 page not found"))?;
    if method != Method::GET && method != Method::HEAD {
        return Err(Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "metrics are read with GET",
        ));
    }
    let respond =
        |text: String| Ok(([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], text).into_response());
    let unavailable = |error| {
        Refusal::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("cannot read node {node} or its pods: {error}"),
        )
    };

    if !is_node_name(node) {
        return respond(String::new());
    }
    let object = match shared
        .client
        .send(Request::get(&Resource::nodes(), "", node))
        .await
    {
        Err(error) if error.is_not_found() => return respond(String::new()),
        object => object.map_err(unavailable)?,
    };
    let on_node = Request::list(&Resource::pods(), "")
        .query("fieldSelector", format!("spec.nodeName={node}"));
    // Any recent version will do, and the apiserver's cache has an index by node.
    let pods = shared
        .client
        .send(on_node.query("resourceVersion", 0))
        .await
        .map_err(unavailable)?;

    let shared = shared.clone();
    let text = super::evaluate(move || {
        let rules = &shared.rules.metrics;
        let totals = rules.totals_of(&object);
        let scrape = Scrape {
            node: &object,
            pods: pods["items"].as_array().map_or(&[], Vec::as_slice),
            rule_for: &|pod, container| rules.rule_for(pod, container),
            now: jiff::Timestamp::now(),
        };
        let exposition = metric.scrape(
            &scrape,
            &mut totals.lock().unwrap_or_else(PoisonError::into_inner),
            &mut rand::rng(),
        );
        rules.log(&exposition.errors);
        exposition.text
    });
    respond(text.await?)
}

/// The name goes into a path and a selector, so nothing else may pass.
pub(super) fn is_node_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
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
