//! The server's side of SPDY/3.1 as Kubernetes uses it: the client opens every stream, and there
//! is no flow control.
//!
//! Only the frames are spdystream-rs's. Its connection drops data when a reader falls behind.

use std::collections::HashMap;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use spdystream_rs::frame::{DATA_FLAG_FIN, DataFrame, FLAG_FIN, Frame, PingFrame, SynReplyFrame};
use spdystream_rs::framer::Framer;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Channel, Outgoing, PING_EVERY, QUEUE, asks_for, drive, header_items};
use crate::refusal::Refusal;

const SPDY: &str = "SPDY/3.1";
const PROTOCOL_HEADER: &str = "x-stream-protocol-version";

/// A stream that the client has opened.
pub(crate) struct Stream {
    headers: HeaderMap,
    pub channel: Channel,
    /// Cancelled when the client abandons the stream.
    pub reset: CancellationToken,
}

impl Stream {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    }
}

/// Agrees on the client's favourite among `supported`. A client that names none gets the last.
pub(crate) fn handshake(
    headers: &HeaderMap,
    supported: &[&'static str],
) -> Result<(&'static str, Response), Refusal> {
    if !asks_for(headers, SPDY) {
        return Err(Refusal::bad_request(
            "this route needs an upgrade to SPDY/3.1 or WebSocket",
        ));
    }
    let protocol = if headers.contains_key(PROTOCOL_HEADER) {
        header_items(headers, PROTOCOL_HEADER)
            .find_map(|wanted| supported.iter().find(|known| **known == wanted))
    } else {
        supported.last()
    };
    let protocol = *protocol.ok_or_else(|| {
        Refusal::new(
            StatusCode::FORBIDDEN,
            format!(
                "no stream protocol in common; the simulator speaks {}",
                supported.join(", ")
            ),
        )
    })?;
    let headers = [
        ("connection", "Upgrade"),
        ("upgrade", SPDY),
        (PROTOCOL_HEADER, protocol),
    ];
    Ok((
        protocol,
        (StatusCode::SWITCHING_PROTOCOLS, headers).into_response(),
    ))
}

/// Runs `session` on the streams that the client opens.
pub(crate) async fn serve<F: Future<Output = ()>>(
    socket: impl AsyncRead + AsyncWrite,
    session: impl FnOnce(mpsc::Receiver<Stream>) -> F,
) {
    let (reader, writer) = tokio::io::split(socket);
    let (queue, outgoing) = mpsc::channel(QUEUE);
    let (opened, streams) = mpsc::channel(QUEUE);
    let write = async {
        if let Err(error) = write(writer, outgoing).await {
            tracing::debug!("cannot write to a SPDY connection: {error}");
        }
    };
    drive(
        read(reader, &queue, opened),
        write,
        session(streams),
        &queue,
    )
    .await;
}

struct Open {
    /// `None` once the client has ended its half.
    deliver: Option<mpsc::Sender<Bytes>>,
    reset: CancellationToken,
}

async fn read(
    reader: impl AsyncRead + Unpin,
    queue: &mpsc::Sender<Outgoing>,
    opened: mpsc::Sender<Stream>,
) {
    let mut framer = Framer::new(tokio::io::sink(), reader);
    let mut open: HashMap<u32, Open> = HashMap::new();
    // A send fails only when the session has lost interest, so none is checked.
    while let Ok(frame) = framer.read_frame().await {
        match frame {
            Frame::SynStream(frame) => {
                open.retain(|_, stream| !stream.reset.is_cancelled());
                let (channel, deliver) = Channel::new(frame.stream_id, queue);
                let reset = CancellationToken::new();
                let deliver = (frame.flags & FLAG_FIN == 0).then_some(deliver);
                open.insert(
                    frame.stream_id,
                    Open {
                        deliver,
                        reset: reset.clone(),
                    },
                );
                queue.send(Outgoing::Accept(frame.stream_id)).await.ok();
                opened
                    .send(Stream {
                        headers: frame.headers,
                        channel,
                        reset,
                    })
                    .await
                    .ok();
            }
            Frame::Data(frame) => {
                let Some(stream) = open.get_mut(&frame.stream_id) else {
                    continue;
                };
                if let Some(deliver) = stream.deliver.as_ref().filter(|_| !frame.data.is_empty()) {
                    deliver.send(frame.data).await.ok();
                }
                if frame.flags & DATA_FLAG_FIN != 0 {
                    stream.deliver = None;
                }
            }
            Frame::RstStream(frame) => {
                if let Some(stream) = open.remove(&frame.stream_id) {
                    stream.reset.cancel();
                }
            }
            // Even numbers are echoes of our own.
            Frame::Ping(ping) if ping.id % 2 == 1 => {
                drop(queue.send(Outgoing::Pong(ping.id)).await)
            }
            Frame::GoAway(_) => return,
            _ => {}
        }
    }
}

async fn write(
    mut writer: impl AsyncWrite + Unpin,
    mut outgoing: mpsc::Receiver<Outgoing>,
) -> spdystream_rs::Result<()> {
    // The framer never flushes, so it writes into a buffer that is passed on frame by frame.
    let (into_buffer, mut buffer) = tokio::io::duplex(2 * super::CHUNK);
    let encode = async {
        let mut framer = Framer::new(into_buffer, tokio::io::empty());
        loop {
            let data = |stream_id, flags, data| {
                Frame::Data(DataFrame {
                    stream_id,
                    flags,
                    data,
                })
            };
            match tokio::time::timeout(PING_EVERY, outgoing.recv()).await {
                Ok(Some(Outgoing::Data(id, mut bytes))) => {
                    while !bytes.is_empty() {
                        framer
                            .write_frame(&data(
                                id,
                                0,
                                bytes.split_to(bytes.len().min(super::CHUNK)),
                            ))
                            .await?;
                    }
                }
                Ok(Some(Outgoing::End(id))) => {
                    framer
                        .write_frame(&data(id, DATA_FLAG_FIN, Bytes::new()))
                        .await?
                }
                Ok(Some(Outgoing::Accept(stream_id))) => {
                    let reply = SynReplyFrame {
                        stream_id,
                        headers: HeaderMap::new(),
                        flags: 0,
                    };
                    framer.write_frame(&Frame::SynReply(reply)).await?;
                }
                Ok(Some(Outgoing::Pong(id))) => {
                    framer.write_frame(&Frame::Ping(PingFrame { id })).await?
                }
                Err(_) => {
                    framer
                        .write_frame(&Frame::Ping(PingFrame { id: 2 }))
                        .await?
                }
                Ok(Some(Outgoing::Close) | None) => return Ok::<_, spdystream_rs::Error>(()),
            }
        }
    };
    let send = async {
        tokio::io::copy(&mut buffer, &mut writer).await?;
        Ok(writer.shutdown().await?)
    };
    tokio::try_join!(encode, send).map(drop)
}
