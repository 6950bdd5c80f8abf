//! Takes requests, passes them on, and brings the replies back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use ring::digest::{SHA256, digest};
use tokio::net::{TcpListener, TcpStream};

use super::call::Call;
use super::shared::Shared;
use super::upstream::{Body, BoxError, is_unreachable};
use super::watch;
use super::wire::{self, Framing, Metadata};
use crate::lock;

/// Far above the apiserver's own limit, so that it is the one to refuse.
const LARGEST_REQUEST: usize = 64 << 20;
const LONGEST_HANDSHAKE: Duration = Duration::from_secs(30);

/// An error closes the connection with no reply.
type Reply = Result<Response<Body>, BoxError>;

pub(super) async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => shared.spawn(converse(stream, shared.clone())),
            // Out of descriptors, until some connection ends.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn converse(stream: TcpStream, shared: Arc<Shared>) -> Result<(), BoxError> {
    stream.set_nodelay(true)?;
    let handshake = shared.traffic.begin();
    let stream = tokio::time::timeout(
        LONGEST_HANDSHAKE,
        shared.credentials.acceptor.accept(stream),
    )
    .await??;
    drop(handshake);
    let service = hyper::service::service_fn(move |request| answer(request, shared.clone()));
    let connection =
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    Ok(connection.with_upgrades().await?)
}

async fn answer(mut request: Request<Incoming>, shared: Arc<Shared>) -> Reply {
    if !has_token(&request, &shared.credentials.token) {
        return refusal(
            401,
            "Unauthorized",
            "the proxy takes only the token of the kubeconfig that it wrote",
        );
    }
    let _under_way = shared.traffic.begin();
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let mut call = Call::of(&head.method, &head.uri);
    let (body, sent) = if call.is_write() {
        let body = Limited::new(body, LARGEST_REQUEST)
            .collect()
            .await?
            .to_bytes();
        let sent = Metadata::of(&body);
        (whole(body), sent)
    } else {
        (streamed(body), Metadata::default())
    };
    if call.verb == "create" && call.name.is_empty() {
        call.name.clone_from(&sent.name);
    }
    lock(&shared.tally).count_request(&call, &head.headers, Instant::now());

    let before = shared.meddler.before(&call);
    if !before.delay.is_zero() {
        tokio::time::sleep(before.delay).await;
    }
    if let Some((code, reason)) = before.refusal {
        let message = match code {
            409 => {
                "the object has been modified; please apply your changes to the latest version and try again"
            }
            _ => "the request was not carried out",
        };
        return refusal(code, reason, &format!("{message} (a fault from kwokctl)"));
    }
    if let Some(version) = before.past {
        let reply = shared
            .upstream
            .send(&head, &call.at_version(&version), whole(Bytes::new()))
            .await?;
        // Otherwise etcd has forgotten that time, or never had the kind.
        if reply.status().is_success() {
            shared.meddler.showed_past();
            return Ok(reply.map(streamed));
        }
    }

    let known = lock(&shared.tally).newest(&call).max(sent.version());
    let target = head
        .uri
        .path_and_query()
        .map_or("/", |target| target.as_str());
    match shared.upstream.send(&head, target, body).await {
        Ok(reply) if reply.status() == StatusCode::SWITCHING_PROTOCOLS => {
            Ok(tunnel(upgrade, reply, &shared))
        }
        Ok(reply) => bring_back(reply, call, &head, known, &shared).await,
        Err(error) if is_unreachable(&error) => {
            let (server, cause) = (&shared.upstream.server, kwok::Error::from_cause(&*error));
            refusal(
                503,
                "ServiceUnavailable",
                &format!("the proxy cannot reach {server}: {cause}"),
            )
        }
        Err(error) => Err(error),
    }
}

/// `known` is the newest version of the kind from before the request.
async fn bring_back(
    mut reply: Response<Incoming>,
    call: Call,
    head: &Parts,
    known: Option<u64>,
    shared: &Arc<Shared>,
) -> Reply {
    for name in [header::CONNECTION, header::TRANSFER_ENCODING] {
        reply.headers_mut().remove(name);
    }
    lock(&shared.tally).count_reply(&call, &head.headers, reply.status());
    if !reply.status().is_success() || !call.is_for_resource() || call.is_stream() {
        return Ok(reply.map(streamed));
    }
    if call.verb == "watch" {
        let framing = Framing::of(reply.headers());
        reply.headers_mut().remove(header::CONTENT_LENGTH);
        return Ok(reply.map(|events| watch::relay(events, framing, call, shared.clone())));
    }
    let (parts, body) = reply.into_parts();
    let body = body.collect().await?.to_bytes();
    let object = Metadata::of(&body);
    lock(&shared.tally).note_version(&call, object.version());
    if call.is_write() {
        let is_same = changed_nothing(&call, &object, known);
        if is_same {
            lock(&shared.tally).count_unchanged(&call);
        }
        if shared.meddler.loses_reply(&call, !is_same) {
            return Err("the reply is lost".into());
        }
    }
    Ok(Response::from_parts(parts, whole(body)))
}

/// A write that changes something gets a version above all earlier ones. The exception is one that
/// removes the object: its reply has the last version that was stored.
fn changed_nothing(call: &Call, reply: &Metadata, known: Option<u64>) -> bool {
    let is_still_there = match call.verb.as_str() {
        "update" | "patch" => !reply.is_deleting() || reply.has_finalizers(),
        "delete" => reply.is_deleting() && reply.has_finalizers(),
        _ => false,
    };
    is_still_there && reply.version().is_some() && reply.version() <= known
}

fn tunnel(client: OnUpgrade, mut reply: Response<Incoming>, shared: &Shared) -> Response<Body> {
    let server = hyper::upgrade::on(&mut reply);
    shared.spawn(async move {
        let (client, server) = tokio::try_join!(client, server)?;
        tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await?;
        Ok::<(), BoxError>(())
    });
    reply.map(|_| whole(Bytes::new()))
}

fn has_token(request: &Request<Incoming>, token: &str) -> bool {
    let given = request.headers().get(header::AUTHORIZATION);
    let given = given.and_then(|value| value.to_str().ok()?.split_once(' '));
    // Digests, so that the time taken tells nothing of the token.
    let hash = |text: &str| digest(&SHA256, text.as_bytes());
    given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer") && hash(given).as_ref() == hash(token).as_ref()
    })
}

fn refusal(code: u16, reason: &str, message: &str) -> Reply {
    let mut status = wire::status(code, reason, message);
    let mut reply = Response::builder()
        .status(code)
        .header(header::CONTENT_TYPE, "application/json");
    if code == 429 {
        status["details"]["retryAfterSeconds"] = 1.into();
        reply = reply.header(header::RETRY_AFTER, HeaderValue::from(1));
    }
    Ok(reply.body(whole(status.to_string().into()))?)
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes)
        .map_err(|never| match never {})
        .boxed_unsync()
}

fn streamed(body: Incoming) -> Body {
    body.map_err(BoxError::from).boxed_unsync()
}
