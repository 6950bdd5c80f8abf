//! The kubelet's HTTP API for simulated nodes.
//!
//! One listener answers for every node, in TLS or plain HTTP. Health and metrics are open to all;
//! routes that run commands or read files need a client certificate.

mod attach;
mod auth;
mod error;
mod exec;
mod listener;
mod logs;
mod metric_rules;
mod metrics;
mod options;
mod port_forward;
mod refusal;
mod routes;
mod rules;
mod shared;
mod simulator;
mod spans;
mod streams;
mod target;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;

use kwok_api::{Diagnostic, Document};
use kwok_client::Client;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use crate::auth::{Access, Subject};
pub use crate::error::Error;
pub use crate::options::Options;
use crate::rules::Sources;
use crate::shared::{Rules, Shared};
pub use crate::simulator::Simulator;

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
        metric_rules::add_defaults(&mut options)?;
        let mut sources = Sources::new(&options.documents, Some((&client, &options.live_kinds)));
        let rules = Rules::load(&mut sources)?;
        let Sources {
            warnings,
            mut background,
            ..
        } = sources;
        for warning in warnings {
            tracing::warn!("{}", warning.summary());
        }
        let tls = tls::acceptor(options.certificate.as_ref())?;
        let guard = auth::Guard::new(&options.access)?;
        background.extend(guard.learn_cluster_authority(&client));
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
