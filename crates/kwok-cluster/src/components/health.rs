//! Asking components how they are.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use kwok_api::kwokctl::policy::Readiness;
use kwok_api::kwokctl::{Component, Port};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Components;
use crate::error::{Context, ErrorKind};
use crate::plan::network::{LOOPBACK, reachable};
use crate::{Error, Layout, Result};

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
fn http_client(layout: &Layout, readiness: &Readiness) -> Result<reqwest::Client> {
    let ca = readiness.authority.as_deref().unwrap_or("ca");
    let pair = readiness.client_certificate.as_deref().unwrap_or("admin");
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
        .ok_or_else(|| Error::of(ErrorKind::Unsupported, "TLS is unavailable"))?;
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

/// Whether an HTTPS server answers there, with anything. An engine accepts connections before its container does.
pub(super) async fn serves_tls(endpoint: SocketAddr) -> Result<(), String> {
    kwok_client::install_crypto();
    // Nothing is sent, and its certificate need not be ours.
    let builder = reqwest::Client::builder().no_proxy();
    let builder = builder.redirect(reqwest::redirect::Policy::none());
    let client = builder.tls_danger_accept_invalid_certs(true).build();
    let request = client
        .map_err(|error| error.to_string())?
        .get(format!("https://{endpoint}/"));
    let reply = request.timeout(REPLY_LIMIT).send().await;
    reply
        .map(drop)
        .map_err(|_| format!("no HTTPS server answers on {endpoint}"))
}

/// Asks one component.
pub(crate) struct Probe<'a> {
    component: &'a Component,
    client: reqwest::Client,
}

impl<'a> Probe<'a> {
    pub(crate) fn new(components: Components, component: &'a Component) -> Result<Self> {
        let client = http_client(components.layout, &components.policy(component).readiness)?;
        Ok(Self { component, client })
    }

    /// The status of a component that runs. An error means that it did not answer.
    pub(crate) async fn ask(&self) -> Result<Status> {
        let (Some(health), Some(base)) = (&self.component.health, base_url(self.component)) else {
            return Ok(Status::Ready);
        };
        let reply = self
            .client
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
    pub(crate) async fn controllers_run(&self) -> bool {
        let Some(base) = base_url(self.component) else {
            return true;
        };
        let request = self.client.get(format!("{base}/healthz?verbose"));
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
