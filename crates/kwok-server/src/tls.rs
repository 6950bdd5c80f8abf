//! The serving certificate, and a handshake that leaves trust in the client to each route.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use tokio_rustls::TlsAcceptor;

use crate::Error;

pub(crate) fn provider() -> Result<Arc<CryptoProvider>, Error> {
    kwok_client::install_crypto();
    CryptoProvider::get_default()
        .cloned()
        .ok_or_else(|| unusable("TLS", "no provider is installed"))
}

pub(crate) fn unusable(what: impl Display, reason: impl Display) -> Error {
    Error::Certificate {
        what: what.to_string(),
        reason: reason.to_string(),
    }
}

pub(crate) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| unusable(path.display(), error))?;
    if certificates.is_empty() {
        return Err(unusable(path.display(), "it holds no PEM certificate"));
    }
    Ok(certificates)
}

pub(crate) fn acceptor(files: Option<&(PathBuf, PathBuf)>) -> Result<TlsAcceptor, Error> {
    const WHAT: &str = "the serving certificate and key";
    let (chain, key) = match files {
        Some((certificate, key)) => (
            read_certificates(certificate)?,
            PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key.display(), error))?,
        ),
        None => self_signed().map_err(|error| unusable(WHAT, error))?,
    };
    let builder = ServerConfig::builder_with_provider(provider()?)
        .with_safe_default_protocol_versions()
        .map_err(|error| unusable("TLS", error))?;
    let verifier = Arc::new(KeyHolder(
        builder.crypto_provider().signature_verification_algorithms,
    ));
    let config = builder
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)
        .map_err(|error| unusable(WHAT, error))?;
    Ok(Arc::new(config).into())
}

fn self_signed() -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), rcgen::Error> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let certificate = rcgen::CertificateParams::new(["localhost".to_owned()])?.self_signed(&key)?;
    Ok((
        vec![certificate.der().clone()],
        PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
    ))
}

/// Checks only that a client holds the key of the certificate that it shows. Who signed it is
/// checked per request (see `auth`): routes trust different authorities, the open ones must work
/// with any certificate, and a refusal in HTTP can say why.
#[derive(Debug)]
struct KeyHolder(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for KeyHolder {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
