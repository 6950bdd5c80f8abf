//! The real transport: kube's credentials over a connection pool of our own.

use std::{path::Path, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{HeaderValue, header};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioExecutor};
use kube::{
    client::{Body, ConfigExt},
    config::{KubeConfigOptions, Kubeconfig},
};
use tower::{BoxError, ServiceBuilder};

use crate::{Error, Request, Transport, error::with_causes};

/// Makes `ring` the process's TLS provider. Calling it again does nothing.
pub fn install_crypto() {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds without CMake"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub(crate) struct Https {
    client: kube::Client,
    server: String,
    user_agent: HeaderValue,
}

impl Https {
    pub(crate) async fn connect(
        kubeconfigs: &[&Path],
        server: Option<&str>,
        program: &str,
    ) -> Result<Self, Error> {
        Self::new(configuration(kubeconfigs, server).await?, program)
    }

    pub(crate) async fn with_certificate(
        server: &str,
        ca: &Path,
        (certificate, key): (&Path, &Path),
        program: &str,
    ) -> Result<Self, Error> {
        let user = serde_json::json!({"client-certificate": certificate.to_string_lossy(), "client-key": key.to_string_lossy()});
        let kubeconfig = serde_json::from_value(serde_json::json!({
            "clusters": [{"name": "it", "cluster": {"server": server, "certificate-authority": ca.to_string_lossy()}}],
            "users": [{"name": "it", "user": user}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }))?;
        let config =
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        Self::new(
            config.map_err(|error| unusable("cannot use the certificate", &error))?,
            program,
        )
    }

    fn new(mut config: kube::Config, program: &str) -> Result<Self, Error> {
        install_crypto();
        config.default_retry = false;
        let host = config
            .cluster_url
            .host()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        // Go clients never send loopback traffic to a proxy, so users' environments do not exempt it.
        if host == "localhost"
            || host
                .parse::<std::net::IpAddr>()
                .is_ok_and(|address| address.is_loopback())
        {
            config.proxy_url = None;
        }
        let server = config.cluster_url.to_string();
        let client = if config.proxy_url.is_some() {
            kube::Client::try_from(config)
        } else {
            direct_client(&config)
        };
        Ok(Self {
            client: client.map_err(|error| unusable("cannot use the credentials", &error))?,
            server,
            user_agent: HeaderValue::try_from(format!(
                "{program}/v{} (kwok-rs)",
                env!("CARGO_PKG_VERSION")
            ))
            .map_err(|error| unusable("bad program name", &error))?,
        })
    }

    async fn exchange(&self, request: Request) -> Result<Body, Error> {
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
        let request = builder
            .body(Body::from(request.body))
            .map_err(|error| unusable("bad request", &error))?;
        let reply = self
            .client
            .send(request)
            .await
            .map_err(|error| broken(&self.server, &error))?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply.into_body());
        }
        let body = reply.into_body().collect_bytes().await.unwrap_or_default();
        Err(Error::from_reply(status.as_u16(), &body))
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

async fn configuration(kubeconfigs: &[&Path], server: Option<&str>) -> Result<kube::Config, Error> {
    let server = server
        .map(|text| {
            let url = if text.contains("://") {
                text.to_owned()
            } else {
                format!("https://{text}")
            };
            url.parse::<http::Uri>()
                .map_err(|error| unusable(&format!("{text:?} is not a server address"), &error))
        })
        .transpose()?;
    let mut config = if let Some(first) = kubeconfigs.first() {
        let mut merged = Kubeconfig::default();
        for path in kubeconfigs {
            merged = Kubeconfig::read_from(path)
                .and_then(|next| merged.merge(next))
                .map_err(|error| {
                    unusable(
                        &format!("cannot read the kubeconfig {}", path.display()),
                        &error,
                    )
                })?;
        }
        kube::Config::from_custom_kubeconfig(merged, &KubeConfigOptions::default())
            .await
            .map_err(|error| {
                unusable(
                    &format!("cannot use the kubeconfig {}", first.display()),
                    &error,
                )
            })?
    } else {
        match (kube::Config::incluster_env(), &server) {
            (Ok(config), _) => config,
            (Err(_), Some(server)) => kube::Config::new(server.clone()),
            (Err(error), None) => {
                return Err(unusable(
                    "no kubeconfig, and no in-cluster credentials; pass --kubeconfig",
                    &error,
                ));
            }
        }
    };
    if let Some(server) = server {
        config.cluster_url = server;
    }
    Ok(config)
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

fn unusable(what: &str, error: &dyn std::error::Error) -> Error {
    Error::Unusable(format!("{what}: {}", with_causes(error)))
}

fn broken(server: &str, error: &kube::Error) -> Error {
    let cause = std::error::Error::source(error).unwrap_or(error);
    Error::Transport(format!(
        "cannot reach the apiserver at {server}: {}",
        with_causes(cause)
    ))
}
