//! Several byte streams over one upgraded connection, whether it speaks SPDY or WebSocket.

pub(crate) mod command;
pub(crate) mod spdy;
pub(crate) mod websocket;

use std::time::Duration;

use axum::extract::Request;
use bytes::Bytes;
use http::{HeaderMap, header};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// How many messages wait in each direction before their sender has to.
const QUEUE: usize = 32;
const CHUNK: usize = 32 * 1024;
/// While the reader waits for a slow consumer, only a failing write reveals that the client left.
const PING_EVERY: Duration = Duration::from_secs(10);
/// How long the client gets to read our last words and hang up. Closing a socket that has unread
/// input resets it, which could destroy those words on their way.
const LINGER: Duration = Duration::from_secs(10);

pub(crate) type Socket = TokioIo<Upgraded>;

/// The upgraded connections, which outlive the HTTP requests that made them.
#[derive(Default)]
pub(crate) struct Sessions {
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Sessions {
    /// Runs `session` once the response to `request` has switched protocols.
    pub(crate) fn start<F>(
        &self,
        request: Request,
        session: impl FnOnce(Socket) -> F + Send + 'static,
    ) where
        F: Future<Output = ()> + Send,
    {
        let upgrade = hyper::upgrade::on(request);
        self.tasks
            .spawn(self.stop.clone().run_until_cancelled_owned(async {
                match upgrade.await {
                    Ok(socket) => session(TokioIo::new(socket)).await,
                    Err(error) => tracing::debug!("a connection was not upgraded: {error}"),
                }
            }));
    }

    pub(crate) async fn end(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// The comma-separated items of a header that may repeat.
fn header_items<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> {
    let values = headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

fn asks_for(headers: &HeaderMap, protocol: &str) -> bool {
    header_items(headers, header::UPGRADE.as_str()).any(|item| item.eq_ignore_ascii_case(protocol))
}

/// What a session asks its connection to send.
enum Outgoing {
    Data(u32, Bytes),
    End(u32),
    /// SPDY only: accepts a stream that the client opened.
    Accept(u32),
    /// SPDY only: echoes the client's ping.
    Pong(u32),
    Close,
}

/// One stream, in both directions.
pub(crate) struct Channel {
    pub input: Input,
    pub output: Output,
}

pub(crate) struct Input(mpsc::Receiver<Bytes>);

#[derive(Clone)]
pub(crate) struct Output {
    id: u32,
    queue: mpsc::Sender<Outgoing>,
}

impl Channel {
    /// Also returns the end through which the connection delivers the client's data.
    fn new(id: u32, queue: &mpsc::Sender<Outgoing>) -> (Self, mpsc::Sender<Bytes>) {
        let (deliver, input) = mpsc::channel(QUEUE);
        (
            Channel {
                input: Input(input),
                output: Output {
                    id,
                    queue: queue.clone(),
                },
            },
            deliver,
        )
    }
}

impl Input {
    /// `None` once the client has ended the stream.
    pub(crate) async fn next(&mut self) -> Option<Bytes> {
        self.0.recv().await
    }

    /// Copies until either side ends, then closes `writer`.
    pub(crate) async fn copy_to(mut self, mut writer: impl AsyncWrite + Unpin) {
        while let Some(data) = self.next().await {
            if writer.write_all(&data).await.is_err() {
                return;
            }
        }
        // A reader that is already gone needs no end.
        writer.shutdown().await.ok();
    }
}

impl Output {
    /// Data for a connection that has closed is dropped; its session is about to be.
    pub(crate) async fn send(&self, data: impl Into<Bytes>) {
        self.queue
            .send(Outgoing::Data(self.id, data.into()))
            .await
            .ok();
    }

    pub(crate) async fn end(self) {
        self.queue.send(Outgoing::End(self.id)).await.ok();
    }

    /// Sends what one read yields. False at the end, which for a terminal comes as an error.
    pub(crate) async fn relay(&self, read: std::io::Result<Bytes>) -> bool {
        let Some(data) = read.ok().filter(|data| !data.is_empty()) else {
            return false;
        };
        self.send(data).await;
        true
    }

    pub(crate) async fn copy_from(&self, mut reader: impl AsyncRead + Unpin) {
        while self.relay(read_chunk(&mut reader).await).await {}
    }
}

/// Loses nothing if it is cancelled.
pub(crate) async fn read_chunk(reader: &mut (impl AsyncRead + Unpin)) -> std::io::Result<Bytes> {
    let mut chunk = Vec::with_capacity(CHUNK);
    reader.read_buf(&mut chunk).await?;
    Ok(chunk.into())
}

/// Runs a connection's two halves and the session on it. If the client leaves, the session is
/// dropped; if the session ends, what it has sent is delivered first.
async fn drive(
    read: impl Future<Output = ()>,
    write: impl Future<Output = ()>,
    session: impl Future<Output = ()>,
    queue: &mpsc::Sender<Outgoing>,
) {
    let session = async {
        session.await;
        queue.send(Outgoing::Close).await.ok();
        std::future::pending().await
    };
    tokio::pin!(read);
    tokio::select! {
        () = &mut read => return,
        () = write => {}
        () = session => {}
    }
    tokio::time::timeout(LINGER, read).await.ok();
}
