//! The proxy's own certificate and token, and the kubeconfig that holds them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use kwok::{Error, ErrorKind, Result};
use kwok_api::Context;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use serde_json::json;
use tokio_rustls::TlsAcceptor;

const NAME: &str = "kwok-proxy";
const HEADING: &str = "# Written by kwokctl proxy, and valid only while it runs.\n";

pub(super) fn provider() -> Result<Arc<CryptoProvider>> {
    kwok_client::install_crypto();
    let provider = CryptoProvider::get_default().cloned();
    provider.ok_or_else(|| Error::new("no TLS provider is installed"))
}

pub(super) struct Credentials {
    pub(super) acceptor: TlsAcceptor,
    pub(super) token: String,
    authority: String,
}

impl Credentials {
    pub(super) fn new() -> Result<Self> {
        const WHAT: &str = "cannot make the proxy's certificate";
        let (authority, certificate, key) = certificates().context(WHAT)?;
        let config = rustls::ServerConfig::builder_with_provider(provider()?)
            .with_safe_default_protocol_versions()
            .context("TLS")?
            .with_no_client_auth();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let config = config
            .with_single_cert(vec![certificate], key.into())
            .context(WHAT)?;
        Ok(Self {
            acceptor: Arc::new(config).into(),
            token: format!("kwok{:032x}", rand::random::<u128>()),
            authority,
        })
    }

    pub(super) fn kubeconfig(&self, address: SocketAddr, namespace: &str) -> String {
        let authority = BASE64_STANDARD.encode(&self.authority);
        let mut context = json!({"cluster": NAME, "user": NAME});
        if !namespace.is_empty() {
            context["namespace"] = namespace.into();
        }
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": NAME,
            "contexts": [{"name": NAME, "context": context}],
            "clusters": [{"name": NAME, "cluster": {"server": format!("https://{address}"), "certificate-authority-data": authority}}],
            "users": [{"name": NAME, "user": {"token": self.token}}],
        });
        format!("{HEADING}{}", kwok_api::yaml::to_string(&config))
    }
}

/// rcgen's default dates span centuries, so they hold on any virtual clock.
fn certificates() -> Result<(String, CertificateDer<'static>, KeyPair), rcgen::Error> {
    let (authority_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
    let mut authority = CertificateParams::default();
    authority
        .distinguished_name
        .push(DnType::CommonName, "kwok-proxy-ca");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let pem = authority.self_signed(&authority_key)?.pem();
    let mut server = CertificateParams::new(["127.0.0.1", "localhost"].map(str::to_owned))?;
    server.distinguished_name.push(DnType::CommonName, NAME);
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Python insists on it from 3.13.
    server.use_authority_key_identifier_extension = true;
    let certificate = server.signed_by(&key, &Issuer::new(authority, authority_key))?;
    Ok((pem, certificate.der().clone(), key))
}

/// Removed when dropped, unless someone has written another in its place.
#[derive(Debug)]
pub(super) struct KubeconfigFile {
    pub(super) path: PathBuf,
    text: String,
}

impl KubeconfigFile {
    /// Replaces only an empty file, or what another proxy left.
    pub(super) fn write(path: &Path, text: String) -> Result<Self> {
        let what = format!("cannot write {}", path.display());
        let is_free = match path.metadata() {
            Ok(found) if found.is_file() => {
                let old = std::fs::read(path).context(&what)?;
                old.is_empty() || old.starts_with(HEADING.as_bytes())
            }
            found => found.is_err(),
        };
        if !is_free {
            let message = format!("{} exists, and is not a proxy's kubeconfig", path.display());
            return Err(Error::of(ErrorKind::AlreadyExists, message).hint("name a new file"));
        }
        kwok_api::atomic::write(path, &text).context(&what)?;
        let path = std::path::absolute(path)?;
        Ok(Self { path, text })
    }
}

impl Drop for KubeconfigFile {
    fn drop(&mut self) {
        if std::fs::read_to_string(&self.path).is_ok_and(|text| text == self.text) {
            // One that stays opens nothing any more.
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
