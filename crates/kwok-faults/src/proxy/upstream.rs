//! Connections to the apiserver, with the credentials of a kubeconfig.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kwok::{Error, ErrorKind, Result};
use kwok_api::Context;
use kwok_api::object::{items, text};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use serde_json::Value;

use super::credentials::provider;
use crate::bad_input;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(super) type Body = UnsyncBoxBody<Bytes, BoxError>;

const UNSUPPORTED: [&str; 7] = [
    "exec",
    "auth-provider",
    "tokenFile",
    "username",
    "as",
    "proxy-url",
    "insecure-skip-tls-verify",
];

pub(super) struct Upstream {
    pool: legacy::Client<HttpsConnector<HttpConnector>, Body>,
    pub(super) server: String,
    /// That of the context, or empty.
    pub(super) namespace: String,
    authorization: Option<HeaderValue>,
}

impl Upstream {
    pub(super) fn of(kubeconfig: &Path) -> Result<Self> {
        let documents = kwok_api::config::read(kubeconfig)?;
        let config = documents
            .first()
            .map_or(&Value::Null, |document| &document.value);
        let what = format!("cannot use the kubeconfig {}", kubeconfig.display());
        Self::of_config(config, kubeconfig.parent().unwrap_or(kubeconfig))
            .map_err(|error| error.during(what))
    }

    fn of_config(config: &Value, directory: &Path) -> Result<Self> {
        let named = |what: &str, name: &Value| {
            let found = items(&config[format!("{what}s")])
                .iter()
                .find(|it| it["name"] == *name);
            found.map_or(&Value::Null, |entry| &entry[what])
        };
        let context = named("context", &config["current-context"]);
        let (cluster, user) = (
            named("cluster", &context["cluster"]),
            named("user", &context["user"]),
        );
        let server = text(&cluster["server"]).trim_end_matches('/').to_owned();
        if server.is_empty() {
            return Err(bad_input("it has no current context with a server"));
        }
        let is_given = |value: &Value| !(value.is_null() || value == false || value == "");
        if let Some(field) = UNSUPPORTED
            .iter()
            .find(|&&it| is_given(&cluster[it]) || is_given(&user[it]))
        {
            return Err(Error::of(
                ErrorKind::Unsupported,
                format!("the proxy cannot follow its `{field}`"),
            )
            .hint(
                "give it one with the cluster's authority, and a client certificate or a token",
            ));
        }
        let pem = |owner: &Value, field: &str| match (
            text(&owner[format!("{field}-data")]),
            text(&owner[field]),
        ) {
            ("", "") => Ok(Vec::new()),
            ("", file) => fs_err::read(directory.join(file)).context(field),
            (data, _) => BASE64_STANDARD
                .decode(data.split_whitespace().collect::<String>())
                .context(field),
        };
        let certificates = |owner: &Value, field: &str| {
            let pem = pem(owner, field)?;
            CertificateDer::pem_slice_iter(&pem)
                .collect::<Result<Vec<_>, _>>()
                .context(field)
        };
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(certificates(cluster, "certificate-authority")?);
        if roots.is_empty() && server.starts_with("https:") {
            return Err(bad_input("it has no certificate-authority"));
        }
        let tls = rustls::ClientConfig::builder_with_provider(provider()?)
            .with_safe_default_protocol_versions()
            .context("TLS")?
            .with_root_certificates(roots);
        let tls = match certificates(user, "client-certificate")? {
            chain if chain.is_empty() => tls.with_no_client_auth(),
            chain => {
                let key = PrivateKeyDer::from_pem_slice(&pem(user, "client-key")?)
                    .context("client-key")?;
                tls.with_client_auth_cert(chain, key)
                    .context("client-key")?
            }
        };
        let mut https = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http();
        if is_given(&cluster["tls-server-name"]) {
            let name = ServerName::try_from(text(&cluster["tls-server-name"]).to_owned());
            https = https.with_server_name_resolver(FixedServerNameResolver::new(
                name.context("tls-server-name")?,
            ));
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(Duration::from_secs(10)));
        let bearer = is_given(&user["token"]).then(|| format!("Bearer {}", text(&user["token"])));
        Ok(Self {
            pool: legacy::Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(Duration::from_secs(60))
                .build(https.enable_http1().wrap_connector(tcp)),
            server,
            namespace: text(&context["namespace"]).to_owned(),
            authorization: bearer
                .map(HeaderValue::try_from)
                .transpose()
                .context("token")?,
        })
    }

    /// `target` is the path and the query.
    pub(super) async fn send(
        &self,
        head: &http::request::Parts,
        target: &str,
        body: Body,
    ) -> Result<Response<Incoming>, BoxError> {
        let request = Request::builder()
            .method(&head.method)
            .uri(format!("{}{target}", self.server));
        let mut request = request.body(body)?;
        let headers = request.headers_mut();
        headers.clone_from(&head.headers);
        // Replies are read on their way, so they must not be compressed.
        for name in [
            header::HOST,
            header::AUTHORIZATION,
            header::ACCEPT_ENCODING,
            header::EXPECT,
            header::TRANSFER_ENCODING,
        ] {
            headers.remove(name);
        }
        if !headers.contains_key(header::UPGRADE) {
            headers.remove(header::CONNECTION);
        }
        if let Some(authorization) = &self.authorization {
            headers.insert(header::AUTHORIZATION, authorization.clone());
        }
        Ok(self.pool.request(request).await?)
    }
}

/// Nothing was sent.
pub(super) fn is_unreachable(error: &BoxError) -> bool {
    error.downcast_ref().is_some_and(legacy::Error::is_connect)
}
