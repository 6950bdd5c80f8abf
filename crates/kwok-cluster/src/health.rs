//! Asking components how they are.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use kwok_api::kwokctl::{Component, Port};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::error::Context;
use crate::names::ETCD;
use crate::plan::draft::{LOOPBACK, reachable};
use crate::runtime::State;
use crate::{Cluster, Layout, Result};

const REPLY_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Ready,
    /// It runs, and this is its answer.
    NotReady(String),
    Stopped,
    /// etcd has reached its quota, and refuses writes.
    Full,
    /// The runtime could not be asked.
    Error(String),
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready => f.write_str("Ready"),
            Self::NotReady(_) => f.write_str("NotReady"),
            Self::Stopped => f.write_str("Stopped"),
            Self::Full => f.write_str("Error:etcd is full"),
            Self::Error(reason) => write!(f, "Error:{}", reason.lines().next().unwrap_or_default()),
        }
    }
}

/// Where a host process connects to a port, if it is published.
pub(crate) fn host_endpoint(port: &Port) -> Option<SocketAddr> {
    (port.host_port != 0)
        .then(|| SocketAddr::new(reachable(port.host_ip.unwrap_or(LOOPBACK)), port.host_port))
}

/// The scheme, host and port at which a component reports its health.
pub(crate) fn base_url(component: &Component) -> Option<String> {
    let health = component.health.as_ref()?;
    Some(format!(
        "{}://{}",
        health.scheme,
        host_endpoint(component.port(&health.port)?)?
    ))
}

/// A client with the credentials that the component wants.
pub(crate) fn http_client(layout: &Layout, component: &Component) -> Result<reqwest::Client> {
    let (ca, pair) = if component.name == ETCD {
        ("etcd-ca", "etcd-client")
    } else {
        ("ca", "admin")
    };
    let failed = format!(
        "cannot use the certificates in {}",
        layout.join("pki").display()
    );
    let certificate = |name: &str| {
        CertificateDer::from_pem_file(layout.pki(&format!("{name}.crt"))).context(&failed)
    };
    let key = PrivateKeyDer::from_pem_file(layout.pki(&format!("{pair}.key"))).context(&failed)?;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate(ca)?).context(&failed)?;
    kwok_client::install_crypto();
    let provider = rustls::crypto::CryptoProvider::get_default()
        .ok_or_else(|| crate::Error::new("TLS is unavailable"))?;
    let tls = rustls::ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .context(&failed)?
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![certificate(pair)?], key)
        .context(&failed)?;
    reqwest::Client::builder()
        .no_proxy()
        .use_preconfigured_tls(tls)
        .build()
        .context(&failed)
}

impl Cluster {
    /// Every component's status, in the order in which they are listed.
    pub async fn status(&self) -> Vec<(&str, Status)> {
        let status =
            async |component: &Component| match self.backends.of(component).state(component).await?
            {
                State::Stopped => Ok(Status::Stopped),
                State::Running => {
                    let answer = self
                        .ask(component, &http_client(&self.layout, component)?)
                        .await;
                    Ok::<_, crate::Error>(
                        answer.unwrap_or_else(|silence| Status::NotReady(silence.to_string())),
                    )
                }
            };
        let statuses = futures::future::join_all(self.components().iter().map(status)).await;
        let statuses = statuses
            .into_iter()
            .map(|status| status.unwrap_or_else(|error| Status::Error(error.to_string())));
        self.components()
            .iter()
            .map(|component| component.name.as_str())
            .zip(statuses)
            .collect()
    }

    /// The status of a component that runs. An error means that it did not answer.
    pub(crate) async fn ask(
        &self,
        component: &Component,
        client: &reqwest::Client,
    ) -> Result<Status> {
        let (Some(health), Some(base)) = (&component.health, base_url(component)) else {
            return Ok(Status::Ready);
        };
        let reply = client
            .get(format!("{base}{}", health.path))
            .timeout(REPLY_LIMIT)
            .send()
            .await
            .context("no answer")?;
        let code = reply.status();
        let body = reply.text().await.unwrap_or_default();
        if code.is_success() {
            return Ok(Status::Ready);
        }
        if component.name == ETCD && self.etcd_is_full().await {
            return Ok(Status::Full);
        }
        // Kubernetes lists every check, and the failed ones start like this.
        let failed: Vec<&str> = body
            .lines()
            .filter(|line| !line.starts_with("[+]"))
            .take(5)
            .collect();
        Ok(Status::NotReady(format!(
            "{} answers {code}: {}",
            health.path,
            failed.join("; ")
        )))
    }

    /// The controller manager is healthy while it still waits for the apiserver. Once its controllers
    /// run, each has a check of its own.
    pub(crate) async fn controllers_run(manager: &Component, client: &reqwest::Client) -> bool {
        let request = client.get(format!(
            "{}/healthz?verbose",
            base_url(manager).unwrap_or_default()
        ));
        let Ok(reply) = request.timeout(REPLY_LIMIT).send().await else {
            return false;
        };
        let checks = reply.text().await.unwrap_or_default();
        let mut passed = checks
            .lines()
            .filter_map(|line| line.strip_prefix("[+]")?.strip_suffix(" ok"));
        passed.any(|check| !["ping", "log", "leaderElection"].contains(&check))
    }
}
