//! gRPC calls. Hundreds share one connection, and etcd syncs those that arrive together as one batch.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use h2::RecvStream;
use h2::client::SendRequest;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::access::{EtcdAccess, EtcdTls};

/// The most calls that may be in flight.
pub const MAX_CALLS: usize = 256;
/// h2 charges up to 256 bytes for each small frame that is unread, and hangs up past its budget.
/// etcd may answer every call in flight at once.
const UNREAD_REPLIES_BUDGET: usize = 1024 * MAX_CALLS;
/// How far etcd may send a snapshot ahead of the disk.
const WINDOW: u32 = 4 << 20;
/// A gRPC message starts with a compression flag and its length.
const FRAME_HEADER: usize = 5;

pub(crate) type Fault = Box<dyn std::error::Error + Send + Sync>;

/// A connection that is made on first use.
pub(crate) struct Channel {
    pub(super) access: EtcdAccess,
    /// The protobuf package of the server's services.
    package: &'static str,
    connection: OnceCell<SendRequest<Bytes>>,
}

/// The messages that answer one call.
pub(super) struct Replies {
    head: http::response::Parts,
    body: RecvStream,
    unread: BytesMut,
}

impl Channel {
    pub(super) fn new(access: EtcdAccess) -> Self {
        Self {
            access,
            package: "etcdserverpb",
            connection: OnceCell::new(),
        }
    }

    /// To another server than etcd, without TLS.
    pub(crate) fn plain(address: &str, package: &'static str) -> Self {
        let access = EtcdAccess {
            url: format!("http://{address}"),
            prefix: String::new(),
            tls: None,
        };
        Self {
            package,
            ..Self::new(access)
        }
    }

    /// `method` is such as `KV/Txn`.
    pub(super) async fn open(&self, method: &str, message: &[u8]) -> Result<Replies, Fault> {
        let connection = self
            .connection
            .get_or_try_init(|| connect(&self.access))
            .await?;
        let request = http::Request::post(format!("{}/{}.{method}", self.access.url, self.package))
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
        let (head, body) = reply.await?.into_parts();
        Ok(Replies {
            head,
            body,
            unread: BytesMut::new(),
        })
    }

    /// A call with one reply.
    pub(crate) async fn call(&self, method: &str, message: &[u8]) -> Result<Bytes, Fault> {
        let mut replies = self.open(method, message).await?;
        let reply = replies.next().await?.ok_or("its reply is empty")?;
        replies.next().await?;
        Ok(reply)
    }
}

impl Replies {
    /// `None` once the call has ended well.
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        loop {
            if let Some(mut length) = self.unread.get(1..FRAME_HEADER) {
                let end = FRAME_HEADER + length.get_u32() as usize;
                if self.unread.len() >= end {
                    let frame = self.unread.split_to(end).freeze();
                    return Ok(Some(frame.slice(FRAME_HEADER..)));
                }
            }
            let Some(chunk) = self.body.data().await.transpose()? else {
                break;
            };
            self.body.flow_control().release_capacity(chunk.len())?;
            self.unread.extend_from_slice(&chunk);
        }
        // A refusal with no body has its status in the headers.
        let trailers = self.body.trailers().await?;
        let trailers = trailers.as_ref().unwrap_or(&self.head.headers);
        let value = |name: &str| trailers.get(name).and_then(|value| value.to_str().ok());
        match value("grpc-status") {
            Some("0") => Ok(None),
            _ => {
                let reason = value("grpc-message").unwrap_or(self.head.status.as_str());
                let reason = percent_encoding::percent_decode_str(reason);
                Err(reason.decode_utf8_lossy().into())
            }
        }
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.unwrap_or_else(|_| Err("it does not answer".into()))
}

async fn connect(access: &EtcdAccess) -> Result<SendRequest<Bytes>, Fault> {
    let url: http::Uri = access.url.parse()?;
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, url.port_u16().unwrap_or(2379))).await?;
    stream.set_nodelay(true)?;
    let Some(files) = &access.tls else {
        return handshake(stream).await;
    };
    let connector = tokio_rustls::TlsConnector::from(Arc::new(tls(files)?));
    handshake(
        connector
            .connect(ServerName::try_from(host.to_owned())?, stream)
            .await?,
    )
    .await
}

fn tls(files: &EtcdTls) -> Result<rustls::ClientConfig, Fault> {
    crate::install_crypto();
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
        .initial_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .data_frame_budget(UNREAD_REPLIES_BUDGET)
        .handshake(stream)
        .await?;
    // It ends with the last sender, and any failure reaches the calls in flight.
    tokio::spawn(connection);
    Ok(sender)
}
