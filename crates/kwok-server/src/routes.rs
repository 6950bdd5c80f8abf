//! Which path does what, and for whom.

use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Extension, Json, Router};
use http::{HeaderValue, StatusCode, header};

use crate::auth::Peer;
use crate::metrics::prometheus::PROMETHEUS_TEXT;
use crate::refusal::Refusal;
use crate::shared::{Context, Pairs, Shared};
use crate::{attach, exec, logs, metrics, port_forward, spans};

const SERVER: &str = concat!("kwok/", env!("CARGO_PKG_VERSION"));

pub(crate) fn router(shared: Arc<Shared>) -> Router {
    let exec = get(exec::handle).post(exec::handle);
    let attach = get(attach::handle).post(attach::handle);
    let forward = get(port_forward::handle).post(port_forward::handle);
    let debugging = Router::new()
        .route("/containerLogs/{*target}", get(logs::handle))
        .route("/exec/{*target}", exec)
        .route("/attach/{*target}", attach)
        .route("/portForward/{*target}", forward)
        .route_layer(middleware::from_fn_with_state(
            shared.clone(),
            guard_debugging,
        ));
    let mut router = Router::new()
        .route("/healthz", get("ok"))
        .route("/livez", get("ok"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(own_metrics))
        .route("/explain", get(explain))
        .route("/stats/summary", get(metrics::kubelet::summary))
        .route("/stats/summary/", get(metrics::kubelet::summary))
        .route("/discovery/prometheus", get(metrics::prometheus::discover))
        .route("/apis/metrics.k8s.io", any(metrics::api::handle))
        .route("/apis/metrics.k8s.io/{*rest}", any(metrics::api::handle))
        .merge(debugging);
    for path in ["/run", "/runningpods", "/logs", "/debug/pprof"] {
        let refuse = any((
            StatusCode::METHOD_NOT_ALLOWED,
            "the simulator does not serve this route",
        ));
        for pattern in [format!("{path}/"), format!("{path}/{{*rest}}")] {
            router = router.route(&pattern, refuse.clone());
        }
    }
    router = router.fallback(metrics::kubelet::scrape);
    if let Some(tracer) = shared.client.tracer() {
        router = router.layer(middleware::from_fn_with_state(
            tracer.clone(),
            spans::record,
        ));
    }
    router
        .layer(middleware::map_response(sign))
        .with_state(shared)
}

async fn sign(mut response: Response) -> Response {
    response
        .headers_mut()
        .insert(header::SERVER, HeaderValue::from_static(SERVER));
    response
}

async fn guard_debugging(
    State(shared): Context,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if !shared.debugging_handlers {
        return Err(Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "enableDebuggingHandlers is false",
        ));
    }
    shared.guard.admit(&peer)?;
    Ok(next.run(request).await)
}

async fn readiness(State(shared): Context) -> (StatusCode, &'static str) {
    if shared.simulator.is_ready() {
        (StatusCode::OK, "ok")
    } else {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "waiting for the first lists from the apiserver",
        )
    }
}

async fn own_metrics(State(shared): Context) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, PROMETHEUS_TEXT)],
        shared.simulator.metrics(),
    )
}

async fn explain(
    State(shared): Context,
    Extension(peer): Extension<Peer>,
    Query(query): Pairs,
) -> Result<impl IntoResponse, Refusal> {
    // An explanation quotes the fields of any object that the simulator can read.
    shared.guard.admit(&peer)?;
    shared
        .simulator
        .explain(query)
        .await
        .map(Json)
        .map_err(Refusal::bad_request)
}
