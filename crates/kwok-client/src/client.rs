use std::{path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::stream::BoxStream;
use serde_json::Value;

use crate::spans::Tracer;
use crate::traced::Traced;
use crate::{Backoff, Error, Request, Transport, https::Https};

const RETRIES: u32 = 8;
pub(crate) const RETRY: Backoff = Backoff::new(Duration::from_millis(60), Duration::from_secs(8));

/// Cheap to clone; clones share their connections.
#[derive(Clone)]
pub struct Client {
    transport: Arc<dyn Transport>,
    /// A user and their groups.
    acting_as: Option<Arc<(String, Vec<String>)>>,
    tracer: Option<Tracer>,
}

impl Client {
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            acting_as: None,
            tracer: None,
        }
    }

    /// Uses the current context of one kubeconfig file. `program` names us in the user agent.
    pub async fn from_kubeconfig(path: &Path, program: &str) -> Result<Self, Error> {
        Self::connect(&[path], None, program).await
    }

    /// Merges kubeconfig files as kubectl does; with none, uses in-cluster credentials.
    /// `server` replaces the address alone, and needs no credentials.
    pub async fn connect(
        kubeconfigs: &[&Path],
        server: Option<&str>,
        program: &str,
    ) -> Result<Self, Error> {
        // Boxed, since this future is large and every caller's would hold it.
        let https = Box::pin(Https::connect(kubeconfigs, server, program));
        Ok(Self::new(Arc::new(https.await?)))
    }

    /// For a server that is not in any kubeconfig. `identity` is a certificate file and its key's.
    pub async fn with_certificate(
        server: &str,
        ca: &Path,
        identity: (&Path, &Path),
        program: &str,
    ) -> Result<Self, Error> {
        let https = Box::pin(Https::with_certificate(server, ca, identity, program));
        Ok(Self::new(Arc::new(https.await?)))
    }

    /// Makes every request as `user`.
    #[must_use]
    pub fn impersonating(self, user: &str, groups: &[String]) -> Self {
        Self {
            acting_as: Some(Arc::new((user.to_owned(), groups.to_vec()))),
            ..self
        }
    }

    /// Makes a span of each request that `tracer` samples.
    #[doc(hidden)]
    #[must_use]
    pub fn traced(self, tracer: Tracer) -> Self {
        Self {
            transport: Arc::new(Traced(self.transport, tracer.clone())),
            acting_as: self.acting_as,
            tracer: Some(tracer),
        }
    }

    #[doc(hidden)]
    pub fn tracer(&self) -> Option<&Tracer> {
        self.tracer.as_ref()
    }

    fn prepare(&self, mut request: Request) -> Result<Request, Error> {
        if let Some((user, groups)) = self.acting_as.as_deref() {
            request.impersonate = Some(user.clone());
            request.impersonate_groups.clone_from(groups);
        }
        request
            .flaw
            .take()
            .map_or(Ok(request), |flaw| Err(Error::Unusable(flaw)))
    }

    /// Sends once and reads the reply as JSON.
    pub async fn send(&self, request: Request) -> Result<Value, Error> {
        Ok(serde_json::from_slice(&self.send_raw(request).await?)?)
    }

    /// Sends once and leaves the reply unread.
    pub async fn send_raw(&self, request: Request) -> Result<Bytes, Error> {
        let timeout = request.timeout;
        within(timeout, self.transport.fetch(self.prepare(request)?)).await
    }

    /// Repeats the request through transient failures, for about 15 seconds, or as the server asks.
    /// A repeated create can report that its own first attempt already exists.
    pub async fn send_retrying(&self, request: Request) -> Result<Bytes, Error> {
        let mut attempt = 0;
        loop {
            match self.send_raw(request.clone()).await {
                Err(error) if error.is_transient() && attempt < RETRIES => {
                    attempt += 1;
                    tokio::time::sleep(RETRY.after(attempt, &error)).await;
                }
                result => return result,
            }
        }
    }

    /// Sends once and gives the reply's body as it arrives.
    pub async fn open(
        &self,
        request: Request,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        let timeout = request.timeout;
        within(timeout, self.transport.open(self.prepare(request)?)).await
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Client").finish_non_exhaustive()
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        Err(Error::Transport(format!(
            "the apiserver did not answer within {limit:?}"
        )))
    })
}
