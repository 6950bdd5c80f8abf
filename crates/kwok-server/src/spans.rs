//! Makes a span of each request, where the simulator's client is traced.

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use kwok_client::spans::{Kind, Parent, Tracer};

const PROBES: [&str; 3] = ["/healthz", "/livez", "/readyz"];

pub(crate) async fn record(State(tracer): State<Tracer>, request: Request, next: Next) -> Response {
    let (method, path) = (request.method(), request.uri().path());
    if PROBES.contains(&path) {
        return next.run(request).await;
    }
    let header = request.headers().get("traceparent");
    let parent =
        (header.and_then(|header| header.to_str().ok())).map_or(Parent::None, Parent::from_header);
    // The rest of the path names pods and nodes, and a collector groups spans by their names.
    let route = path.split('/').nth(1).unwrap_or_default();
    let mut span = tracer.span(parent, Kind::Server, || format!("{method} /{route}"));
    if let Some(span) = &mut span {
        span.text("http.request.method", method.as_str());
        span.text("url.path", path);
    }
    let response = Parent::scope(span.as_ref(), next.run(request)).await;
    if let Some(mut span) = span {
        let status = response.status();
        span.number("http.response.status_code", status.as_u16().into());
        span.end(status.is_server_error().then(|| status.to_string()));
    }
    response
}
