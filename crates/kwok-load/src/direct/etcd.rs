//! The two etcd calls that direct loading needs, through etcd's JSON gateway.

use std::fmt::Write;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::EtcdAccess;
use crate::{Error, text};

/// Of base64 text, which keeps a transaction under etcd's default limit of 1.5 MiB.
const MAX_TRANSACTION_BYTES: usize = 1_800_000;

pub(super) struct Etcd {
    http: reqwest::Client,
    url: String,
}

/// A key and its value, both in base64.
pub(super) struct Put {
    key: String,
    value: String,
}

impl Put {
    pub(super) fn new(key: &str, object: &Value) -> Self {
        Self {
            key: STANDARD.encode(key),
            value: STANDARD.encode(serde_json::to_vec(object).unwrap_or_default()),
        }
    }
}

impl Etcd {
    pub(super) fn new(access: &EtcdAccess) -> Result<Self, Error> {
        kwok_client::install_crypto();
        let unusable =
            |error: reqwest::Error| Error::new(format!("cannot use etcd's credentials: {error}"));
        let read = |path| fs_err::read(path).map_err(|error| Error::new(error.to_string()));
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .timeout(Duration::from_secs(60));
        let mut roots = Vec::new();
        if let Some(files) = &access.credentials {
            let identity = [read(&files.certificate)?, read(&files.key)?].join(&b'\n');
            builder = builder.identity(reqwest::Identity::from_pem(&identity).map_err(unusable)?);
            roots.push(reqwest::Certificate::from_pem(&read(&files.ca)?).map_err(unusable)?);
        }
        Ok(Self {
            http: builder.tls_certs_only(roots).build().map_err(unusable)?,
            url: access.url.clone(),
        })
    }

    /// Writes all of `puts` or, if any key exists or they are too large together, none.
    pub(super) async fn create_all(&self, puts: &[&Put]) -> Result<bool, Error> {
        let size: usize = puts
            .iter()
            .map(|put| put.key.len() * 2 + put.value.len())
            .sum();
        if puts.is_empty() || (puts.len() > 1 && size > MAX_TRANSACTION_BYTES) {
            return Ok(puts.is_empty());
        }
        let mut body = String::with_capacity(size + puts.len() * 128);
        body.push_str(r#"{"compare":["#);
        for Put { key, .. } in puts {
            let _ = write!(
                body,
                r#"{{"key":"{key}","target":"CREATE","create_revision":"0"}},"#
            );
        }
        body.pop();
        body.push_str(r#"],"success":["#);
        for Put { key, value } in puts {
            let _ = write!(
                body,
                r#"{{"request_put":{{"key":"{key}","value":"{value}"}}}},"#
            );
        }
        body.pop();
        body.push_str("]}");
        Ok(self.call("txn", body).await?["succeeded"] == true)
    }

    /// Takes back `put`, unless the key holds something else.
    pub(super) async fn delete(&self, Put { key, value }: &Put) -> Result<(), Error> {
        let body = serde_json::json!({
            "compare": [{"key": key, "target": "VALUE", "value": value}],
            "success": [{"request_delete_range": {"key": key}}],
        });
        self.call("txn", body.to_string()).await.map(drop)
    }

    async fn call(&self, method: &str, body: String) -> Result<Value, Error> {
        let unreachable = |error: reqwest::Error| {
            let cause =
                std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
            let cause = cause.last().map(ToString::to_string).unwrap_or_default();
            Error::new(format!("cannot reach etcd at {}: {cause}", self.url))
        };
        let request = self
            .http
            .post(format!("{}/v3/kv/{method}", self.url))
            .body(body);
        let reply = request.send().await.map_err(unreachable)?;
        let status = reply.status();
        let body = reply.bytes().await.map_err(unreachable)?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        match text(&reply["message"]) {
            _ if status.is_success() => Ok(reply),
            "" => Err(Error::new(format!("etcd answered {status}"))),
            message => Err(Error::new(format!("etcd refused the write: {message}"))),
        }
    }
}
