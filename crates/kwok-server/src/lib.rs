//! The kubelet's HTTP API for simulated nodes.
//!
//! One listener answers for every node, in TLS or plain HTTP. Health and metrics are open to all;
//! routes that run commands or read files need a client certificate.

mod attach;
mod auth;
mod exec;
mod listener;
mod logs;
mod metrics;
mod port_forward;
mod refusal;
mod routes;
mod rules;
mod streams;
mod target;
mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use kwok_api::{Diagnostic, Document};
use kwok_client::Client;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use crate::auth::{Access, Subject};
use crate::routes::{Rules, Shared};
use crate::rules::Sources;

/// What the server needs from the simulator.
#[async_trait::async_trait]
pub trait Simulator: Send + Sync {
    /// Whether every first list has arrived.
    fn is_ready(&self) -> bool;
    /// The names of the nodes that it manages.
    fn node_names(&self) -> Vec<String>;
    /// Its own metrics, in Prometheus's text format.
    fn metrics(&self) -> String;
    /// The answer to `GET /explain`, or why the query has none.
    async fn explain(&self, query: Vec<(String, String)>) -> Result<Value, String>;
}

/// How to serve.
#[derive(Clone, Default)]
pub struct Options {
    /// `host:port`; an empty host is every IPv4 interface.
    pub address: String,
    /// The serving certificate and its key. Without them a self-signed one is made.
    pub certificate: Option<(PathBuf, PathBuf)>,
    /// Who may use logs, exec, attach, port-forward and `/explain`.
    pub access: Access,
    /// Answers 405 for logs, exec, attach and port-forward.
    pub disable_debugging_handlers: bool,
    /// The configuration's documents. Kinds that are not the server's are passed over.
    pub documents: Vec<Document>,
    /// The kinds that come from the cluster instead, as in `--enable-crds`.
    pub live_kinds: Vec<String>,
    /// Serves `metrics.k8s.io` to these callers: the apiserver, with its front-proxy certificate.
    pub metrics_api: Option<Access>,
    /// Adds the built-in Metric and usage rules for kinds that nothing supplies. `metrics_api` implies it.
    pub default_metrics: bool,
}

/// Why the server cannot start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {reason}")]
    Listen {
        address: String,
        reason: std::io::Error,
    },
    #[error("cannot use {what}: {reason}")]
    Certificate { what: String, reason: String },
    #[error(transparent)]
    Rule(#[from] Diagnostic),
}

/// Checks the server's kinds among `documents` as a start would, and returns the warnings.
pub fn check_rules(documents: &[Document]) -> Result<Vec<Diagnostic>, Diagnostic> {
    let mut sources = Sources::new(documents, None);
    Rules::load(&mut sources)?;
    Ok(sources.warnings)
}

/// A server that is listening but not yet answering.
pub struct Server {
    listener: TcpListener,
    tls: tokio_rustls::TlsAcceptor,
    shared: Arc<Shared>,
    background: Vec<futures::future::BoxFuture<'static, ()>>,
}

impl Server {
    /// Loads the rules and certificates and takes the port. It sends no request yet.
    pub async fn bind(
        mut options: Options,
        client: Client,
        simulator: Arc<dyn Simulator>,
    ) -> Result<Self, Error> {
        metrics::add_defaults(&mut options)?;
        let mut sources = Sources::new(&options.documents, Some((&client, &options.live_kinds)));
        let rules = Rules::load(&mut sources)?;
        let Sources {
            warnings,
            background,
            ..
        } = sources;
        for warning in warnings {
            tracing::warn!("{}", warning.summary());
        }
        let tls = tls::acceptor(options.certificate.as_ref())?;
        let guard = auth::Guard::new(&options.access)?;
        let address = match options.address.strip_prefix(':') {
            Some(port) => format!("0.0.0.0:{port}"),
            None => options.address,
        };
        let listener = TcpListener::bind(&address)
            .await
            .map_err(|reason| Error::Listen { address, reason })?;
        let shared = Arc::new(Shared {
            client,
            simulator,
            rules,
            guard,
            metrics_guard: options
                .metrics_api
                .as_ref()
                .map(auth::Guard::new)
                .transpose()?,
            debugging_handlers: !options.disable_debugging_handlers,
            sessions: streams::Sessions::default(),
        });
        Ok(Server {
            listener,
            tls,
            shared,
            background,
        })
    }

    pub fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Answers until `stop`, then ends every session and the commands that they started.
    pub async fn serve(self, stop: CancellationToken) {
        let mut background: JoinSet<()> = self.background.into_iter().collect();
        let router = routes::router(self.shared.clone());
        stop.run_until_cancelled(listener::accept(self.listener, self.tls, router))
            .await;
        background.shutdown().await;
        self.shared.sessions.end().await;
    }
}
