//! TLS and plain HTTP on one port.

use std::io;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tower::Layer;

use crate::auth::Peer;

/// The first byte of every TLS connection. No HTTP method begins with it.
const TLS_HANDSHAKE: u8 = 0x16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Also ends idle connections, so it is longer than the 90 s after which Go's clients drop them.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Serves until it is dropped, which closes its connections.
pub(crate) async fn accept(listener: TcpListener, tls: TlsAcceptor, router: Router) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((socket, from)) => {
                let connection = greet(socket, tls.clone(), router.clone());
                connections.spawn(async move {
                    if let Err(error) = connection.await {
                        tracing::debug!("connection from {from} ended: {error}");
                    }
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn greet(socket: TcpStream, tls: TlsAcceptor, router: Router) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut first = [0];
    timeout(HANDSHAKE_TIMEOUT, socket.peek(&mut first)).await??;
    if first[0] != TLS_HANDSHAKE {
        return answer(socket, Peer::Plain, router).await;
    }
    let stream = timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await??;
    let chain = stream
        .get_ref()
        .1
        .peer_certificates()
        .unwrap_or_default()
        .into();
    answer(stream, Peer::Tls { chain }, router).await
}

async fn answer(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    router: Router,
) -> io::Result<()> {
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .serve_connection(
            TokioIo::new(io),
            TowerToHyperService::new(Extension(peer).layer(router)),
        )
        .with_upgrades()
        .await
        .map_err(io::Error::other)
}
