//! The one etcd call that direct loading needs, `KV.Txn`, over gRPC. Hundreds of calls share one
//! connection, and etcd syncs those that arrive together as one batch.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::{BATCH, BATCHES_IN_FLIGHT, EtcdAccess, EtcdCredentials};
use crate::Error;

const REPLY_LIMIT: Duration = Duration::from_secs(120);
/// h2 charges up to 256 bytes for each small frame that is unread, and hangs up past its budget.
/// etcd may answer every call in flight at once.
const UNREAD_REPLIES_BUDGET: usize = 1024 * BATCH * BATCHES_IN_FLIGHT;
/// A gRPC message starts with a compression flag and its length.
const FRAME_HEADER: usize = 5;

/// Field numbers, and varint fields as they are encoded, from etcd's rpc.proto.
mod proto {
    pub(super) const TXN_COMPARE: u8 = 1;
    pub(super) const TXN_SUCCESS: u8 = 2;
    pub(super) const COMPARE_KEY: u8 = 3;
    pub(super) const COMPARE_VALUE: u8 = 7;
    pub(super) const OP_PUT: u8 = 2;
    pub(super) const OP_DELETE_RANGE: u8 = 3;
    pub(super) const KEY: u8 = 1;
    pub(super) const VALUE: u8 = 2;
    /// `target: CREATE, create_revision: 0`
    pub(super) const IS_ABSENT: [u8; 4] = [2 << 3, 1, 5 << 3, 0];
    /// `target: VALUE`
    pub(super) const HAS_VALUE: [u8; 2] = [2 << 3, 3];
    /// `succeeded: true`
    pub(super) const SUCCEEDED: [u8; 2] = [2 << 3, 1];
}

type Fault = Box<dyn StdError + Send + Sync>;

pub(super) struct Etcd {
    access: EtcdAccess,
    connection: OnceCell<SendRequest<Bytes>>,
}

pub(super) struct Put {
    pub(super) key: String,
    pub(super) value: Vec<u8>,
}

impl Etcd {
    pub(super) fn new(access: EtcdAccess) -> Self {
        Self {
            access,
            connection: OnceCell::new(),
        }
    }

    /// Writes all of `puts` or, if any key exists, none.
    pub(super) async fn create_all(&self, puts: &[&Put]) -> Result<bool, Error> {
        let mut request = Vec::new();
        for Put { key, value } in puts {
            let compare = [
                &field(proto::COMPARE_KEY, key.as_bytes())[..],
                &proto::IS_ABSENT,
            ]
            .concat();
            let put = [
                field(proto::KEY, key.as_bytes()),
                field(proto::VALUE, value),
            ]
            .concat();
            request.extend(field(proto::TXN_COMPARE, &compare));
            request.extend(field(proto::TXN_SUCCESS, &field(proto::OP_PUT, &put)));
        }
        self.transaction(&request).await
    }

    /// Takes back `put`, unless the key holds something else.
    pub(super) async fn delete(&self, Put { key, value }: &Put) -> Result<(), Error> {
        let key = key.as_bytes();
        let compare = [
            &field(proto::COMPARE_KEY, key)[..],
            &proto::HAS_VALUE,
            &field(proto::COMPARE_VALUE, value),
        ]
        .concat();
        let delete = field(proto::OP_DELETE_RANGE, &field(proto::KEY, key));
        let request = [
            field(proto::TXN_COMPARE, &compare),
            field(proto::TXN_SUCCESS, &delete),
        ]
        .concat();
        self.transaction(&request).await.map(drop)
    }

    /// Whether its comparisons held.
    async fn transaction(&self, request: &[u8]) -> Result<bool, Error> {
        let reply = tokio::time::timeout(REPLY_LIMIT, self.call(request)).await;
        let outcome = reply.unwrap_or_else(|_| Err("it does not answer".into()));
        outcome
            .and_then(|reply| succeeded(&reply).ok_or_else(|| "its reply cannot be read".into()))
            .map_err(|fault| {
                Error::new(format!(
                    "cannot write to etcd at {}: {fault}",
                    self.access.url
                ))
            })
    }

    async fn call(&self, message: &[u8]) -> Result<Vec<u8>, Fault> {
        let connection = self
            .connection
            .get_or_try_init(|| connect(&self.access))
            .await?;
        let request = http::Request::post(format!("{}/etcdserverpb.KV/Txn", self.access.url))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())?;
        let (reply, mut body) = connection
            .clone()
            .ready()
            .await?
            .send_request(request, false)?;
        let length = u32::try_from(message.len())?.to_be_bytes();
        body.send_data([&[0][..], &length, message].concat().into(), true)?;

        let (head, mut body) = reply.await?.into_parts();
        let mut bytes = Vec::new();
        while let Some(chunk) = body.data().await {
            let chunk = chunk?;
            body.flow_control().release_capacity(chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        // A refusal with no body has its status in the headers.
        let trailers = body.trailers().await?.unwrap_or(head.headers);
        let value = |name: &str| trailers.get(name).and_then(|value| value.to_str().ok());
        match value("grpc-status") {
            Some("0") => Ok(bytes),
            _ => Err(value("grpc-message").unwrap_or(head.status.as_str()).into()),
        }
    }
}

async fn connect(access: &EtcdAccess) -> Result<SendRequest<Bytes>, Fault> {
    let url: http::Uri = access.url.parse()?;
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, url.port_u16().unwrap_or(2379))).await?;
    stream.set_nodelay(true)?;
    let Some(credentials) = &access.credentials else {
        return handshake(stream).await;
    };
    let connector = tokio_rustls::TlsConnector::from(Arc::new(tls(credentials)?));
    handshake(
        connector
            .connect(ServerName::try_from(host.to_owned())?, stream)
            .await?,
    )
    .await
}

fn tls(files: &EtcdCredentials) -> Result<rustls::ClientConfig, Fault> {
    kwok_client::install_crypto();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&files.ca)?)?;
    let provider = rustls::crypto::CryptoProvider::get_default().ok_or("TLS is unavailable")?;
    let mut config = rustls::ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(
            vec![CertificateDer::from_pem_file(&files.certificate)?],
            PrivateKeyDer::from_pem_file(&files.key)?,
        )?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<SendRequest<Bytes>, Fault> {
    // Until the server has said how many streams it allows, stay under the least that any does.
    let (sender, connection) = h2::client::Builder::new()
        .initial_max_send_streams(100)
        .data_frame_budget(UNREAD_REPLIES_BUDGET)
        .handshake(stream)
        .await?;
    // It ends with the last sender, and any failure reaches the calls in flight.
    tokio::spawn(connection);
    Ok(sender)
}

/// A length-delimited protobuf field.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(content.len() + 6);
    encoded.push(number << 3 | 2);
    let mut length = content.len();
    while length >= 0x80 {
        encoded.push(length as u8 | 0x80);
        length >>= 7;
    }
    encoded.push(length as u8);
    encoded.extend_from_slice(content);
    encoded
}

/// A reply is its header, which is under 128 bytes, then `succeeded` unless that is false.
fn succeeded(reply: &[u8]) -> Option<bool> {
    match reply.get(FRAME_HEADER..)? {
        [0x0a, length @ ..0x80, rest @ ..] => Some(
            rest.get(usize::from(*length)..)?
                .starts_with(&proto::SUCCEEDED),
        ),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    const IN_FLIGHT: usize = BATCH * BATCHES_IN_FLIGHT;

    /// Answers nothing until it has every call.
    async fn answer_all_at_once(listener: TcpListener) {
        let (stream, _) = listener.accept().await.unwrap();
        let mut connection = h2::server::handshake(stream).await.unwrap();
        let mut calls = Vec::new();
        while calls.len() < IN_FLIGHT {
            calls.push(connection.accept().await.unwrap().unwrap());
        }
        let message = Bytes::from([&[0, 0, 0, 0, 4, 0x0a, 0][..], &proto::SUCCEEDED].concat());
        let trailers = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        for (_, reply) in &mut calls {
            let mut body = reply.send_response(http::Response::new(()), false).unwrap();
            body.send_data(message.clone(), false).unwrap();
            body.send_trailers(trailers.clone()).unwrap();
        }
        connection.accept().await;
    }

    #[tokio::test]
    async fn every_call_in_flight_may_be_answered_at_once() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let etcd = Etcd::new(EtcdAccess {
            url: format!("http://{}", listener.local_addr().unwrap()),
            prefix: String::new(),
            credentials: None,
        });
        tokio::spawn(answer_all_at_once(listener));
        let calls = (0..IN_FLIGHT).map(|_| etcd.create_all(&[]));
        let created = futures::future::try_join_all(calls).await.unwrap();
        assert_eq!(created, [true; IN_FLIGHT]);
    }
}
