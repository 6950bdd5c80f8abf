//! The real transport: kube's credentials over a connection pool of our own.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{HeaderValue, header};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioExecutor};
use kube::client::{Body, ConfigExt};
use tower::{BoxError, ServiceBuilder};

use crate::exec_plugin::{Credential, ExecPlugin};
use crate::{Error, Request, Transport, kubeconfig};

/// Makes `ring` the process's TLS provider. Calling it again does nothing.
pub fn install_crypto() {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds without CMake"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub(crate) struct Https {
    connections: Connections,
    server: String,
    user_agent: HeaderValue,
}

enum Connections {
    Fixed(kube::Client),
    Renewed(Box<Renewed>),
}

/// Connections that are made anew with each credential of a plugin, since a certificate is part of a connection.
struct Renewed {
    plugin: Arc<ExecPlugin>,
    config: kube::Config,
    current: Mutex<Option<(Arc<Credential>, kube::Client)>>,
}

impl Renewed {
    async fn current(&self) -> Result<(Arc<Credential>, kube::Client), Error> {
        let credential = self.plugin.credential().await?;
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        match &*current {
            Some(pair) if Arc::ptr_eq(&pair.0, &credential) => Ok(pair.clone()),
            _ => {
                let mut config = self.config.clone();
                credential.add_to(&mut config.auth_info);
                Ok(current.insert((credential, client(config)?)).clone())
            }
        }
    }
}

impl Https {
    pub(crate) async fn connect(
        kubeconfigs: &[&Path],
        server: Option<&str>,
        program: &str,
    ) -> Result<Self, Error> {
        Self::new(kubeconfig::load(kubeconfigs, server)?, program).await
    }

    pub(crate) async fn with_certificate(
        server: &str,
        ca: &Path,
        identity: (&Path, &Path),
        program: &str,
    ) -> Result<Self, Error> {
        Self::new(kubeconfig::with_certificate(server, ca, identity)?, program).await
    }

    async fn new(mut config: kube::Config, program: &str) -> Result<Self, Error> {
        install_crypto();
        config.default_retry = false;
        let server = config.cluster_url.to_string();
        let connections = match ExecPlugin::take_from(&mut config.auth_info) {
            None => Connections::Fixed(client(config)?),
            Some(plugin) => {
                let current = Mutex::default();
                let renewed = Renewed {
                    plugin,
                    config,
                    current,
                };
                // A plugin that does not work is reported now, and not by each request.
                renewed.current().await?;
                Connections::Renewed(Box::new(renewed))
            }
        };
        Ok(Self {
            connections,
            server,
            user_agent: HeaderValue::try_from(format!(
                "{program}/v{} (kwok-rs)",
                env!("CARGO_PKG_VERSION")
            ))
            .map_err(|error| Error::unusable("bad program name", &error))?,
        })
    }

    async fn exchange(&self, request: Request) -> Result<Body, Error> {
        let renewed = match &self.connections {
            Connections::Fixed(client) => return self.exchange_over(client, request).await,
            Connections::Renewed(renewed) => renewed,
        };
        let (credential, client) = renewed.current().await?;
        match self.exchange_over(&client, request.clone()).await {
            // The request was not carried out, so even a write is safe to repeat.
            Err(error) if error.code() == Some(401) => {
                renewed.plugin.discard(&credential).await;
                let (_, client) = renewed.current().await?;
                self.exchange_over(&client, request).await
            }
            reply => reply,
        }
    }

    async fn exchange_over(&self, client: &kube::Client, request: Request) -> Result<Body, Error> {
        let mut builder = http::Request::builder()
            .uri(request.path_and_query())
            .method(request.method)
            .header(header::USER_AGENT, self.user_agent.clone())
            .header(header::ACCEPT, HeaderValue::from_static(request.accept));
        if !request.body.is_empty() {
            builder = builder.header(
                header::CONTENT_TYPE,
                HeaderValue::from_static(request.content_type),
            );
        }
        if let Some(user) = &request.impersonate {
            builder = builder.header("Impersonate-User", user);
        }
        for group in &request.impersonate_groups {
            builder = builder.header("Impersonate-Group", group);
        }
        if let Some(parent) = &request.traceparent {
            builder = builder.header("traceparent", parent);
        }
        let request = builder
            .body(Body::from(request.body))
            .map_err(|error| Error::unusable("bad request", &error))?;
        let reply = client
            .send(request)
            .await
            .map_err(|error| broken(&self.server, &error))?;
        let (head, body) = reply.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let body = body.collect_bytes().await.unwrap_or_default();
        Err(Error::from_reply(head.status.as_u16(), &body).with_retry_header(&head.headers))
    }
}

#[async_trait::async_trait]
impl Transport for Https {
    async fn fetch(&self, request: Request) -> Result<Bytes, Error> {
        self.exchange(request)
            .await?
            .collect_bytes()
            .await
            .map_err(|error| broken(&self.server, &error))
    }

    async fn open(
        &self,
        request: Request,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        let server = self.server.clone();
        Ok(self
            .exchange(request)
            .await?
            .into_data_stream()
            .map_err(move |error| broken(&server, &error))
            .boxed())
    }
}

fn client(config: kube::Config) -> Result<kube::Client, Error> {
    let client = if config.proxy_url.is_some() {
        kube::Client::try_from(config)
    } else {
        direct_client(&config)
    };
    client.map_err(|error| Error::unusable("cannot use the credentials", &error))
}

/// kube's stock stack leaves Nagle's algorithm on, which can hold a small write back for 40 ms.
fn direct_client(config: &kube::Config) -> Result<kube::Client, kube::Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(hyper_util::rt::TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(60))
        .build::<_, Body>(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(kube::Client::new(service, config.default_namespace.clone()))
}

fn broken(server: &str, error: &kube::Error) -> Error {
    let cause = std::error::Error::source(error).unwrap_or(error);
    Error::Transport(format!(
        "cannot reach the apiserver at {server}: {}",
        kwok_api::Error::from_cause(cause)
    ))
}
