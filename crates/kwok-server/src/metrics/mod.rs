//! Simulated metrics: the Metric routes, a kubelet's own, Prometheus discovery, and the `metrics.k8s.io` API.
//!
//! Pods and nodes are read from the apiserver's cache for each request, so none is kept here.

pub(crate) mod api;
pub(crate) mod kubelet;
mod node;
pub(crate) mod prometheus;
mod summary;

use http::StatusCode;

use crate::refusal::Refusal;

/// Expressions may take a while, and must not hold up stages, leases or other requests.
async fn evaluate<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    let failed = |error| {
        Refusal::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            format!("the evaluation did not finish: {error}"),
        )
    };
    tokio::task::spawn_blocking(work).await.map_err(failed)
}
