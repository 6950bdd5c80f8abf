//! Kubernetes' channel protocols over WebSocket: a message's first byte says which stream it is of.

use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role};
use tokio_tungstenite::tungstenite::{self, Message};

use super::{
    CHUNK, Channel, Outgoing, PING_EVERY, QUEUE, Socket, asks_for, drive, header_items, read_chunk,
};
use crate::refusal::Refusal;

/// From v5, a message of this byte and a channel's number ends that channel.
const END_OF_CHANNEL: u8 = 255;

pub(crate) fn is_requested(headers: &HeaderMap) -> bool {
    asks_for(headers, "websocket")
}

/// Agrees on the client's favourite among `supported`, or on "" if it names none.
pub(crate) fn handshake(
    headers: &HeaderMap,
    supported: &[&'static str],
) -> Result<(&'static str, Response), Refusal> {
    let key = headers
        .get(header::SEC_WEBSOCKET_KEY)
        .ok_or_else(|| Refusal::bad_request("the Sec-WebSocket-Key header is missing"))?;
    let accept = derive_accept_key(key.as_bytes());
    let reply = [
        ("connection", "Upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-accept", accept.as_str()),
    ];
    let mut response = (StatusCode::SWITCHING_PROTOCOLS, reply).into_response();
    let mut wanted = header_items(headers, "sec-websocket-protocol")
        .filter(|item| !item.is_empty())
        .peekable();
    if wanted.peek().is_none() {
        return Ok(("", response));
    }
    let protocol = *wanted
        .find_map(|wanted| supported.iter().find(|known| **known == wanted))
        .ok_or_else(|| {
            Refusal::bad_request(format!(
                "no subprotocol in common; the simulator speaks {}",
                supported.join(", ")
            ))
        })?;
    response.headers_mut().insert(
        header::SEC_WEBSOCKET_PROTOCOL,
        HeaderValue::from_static(protocol),
    );
    Ok((protocol, response))
}

/// Runs `session` on channels numbered from 0. There can be up to 128.
pub(crate) async fn serve<F: Future<Output = ()>>(
    socket: Socket,
    protocol: &str,
    count: usize,
    session: impl FnOnce(Vec<Channel>) -> F,
) {
    let is_base64 = protocol.contains("base64");
    let (mut sink, mut source) = WebSocketStream::from_raw_socket(socket, Role::Server, None)
        .await
        .split();
    let (queue, mut outgoing) = mpsc::channel(QUEUE);
    let (channels, deliveries): (Vec<_>, Vec<_>) =
        (0..count as u32).map(|id| Channel::new(id, &queue)).unzip();
    let read = async {
        let mut deliveries: Vec<_> = deliveries.into_iter().map(Some).collect();
        while let Some(Ok(message)) = source.next().await {
            match decode(message, is_base64) {
                Some((END_OF_CHANNEL, ended)) => {
                    ended
                        .first()
                        .and_then(|number| deliveries.get_mut(usize::from(*number))?.take());
                }
                Some((number, data)) => {
                    if let Some(Some(deliver)) = deliveries.get(usize::from(number)) {
                        // The session need not read every channel.
                        deliver.send(data).await.ok();
                    }
                }
                None => {}
            }
        }
    };
    let write = async {
        loop {
            let message = match tokio::time::timeout(PING_EVERY, outgoing.recv()).await {
                Ok(Some(Outgoing::Data(id, data))) => encode(id as u8, &data, is_base64),
                Ok(Some(Outgoing::End(_) | Outgoing::Accept(_) | Outgoing::Pong(_))) => continue,
                Ok(Some(Outgoing::Close) | None) => break,
                Err(_) => Message::Ping(Bytes::new()),
            };
            if sink.send(message).await.is_err() {
                return;
            }
        }
        sink.send(goodbye()).await.ok();
    };
    drive(read, write, session(channels), &queue).await;
}

/// Carries one byte stream in binary messages, as for SPDY inside WebSocket.
pub(crate) async fn tunnel<F: Future<Output = ()>>(
    socket: Socket,
    session: impl FnOnce(DuplexStream) -> F,
) {
    let (mut sink, mut source) = WebSocketStream::from_raw_socket(socket, Role::Server, None)
        .await
        .split();
    let (inner, outer) = tokio::io::duplex(2 * CHUNK);
    let (mut reader, mut writer) = tokio::io::split(outer);
    let inward = async {
        while let Some(message) = source.next().await {
            if let Message::Binary(data) = message? {
                writer.write_all(&data).await?;
            }
        }
        Ok::<_, tungstenite::Error>(())
    };
    let outward = async {
        loop {
            match read_chunk(&mut reader).await? {
                data if data.is_empty() => return sink.send(goodbye()).await,
                data => sink.send(Message::Binary(data)).await?,
            }
        }
    };
    tokio::select! {
        _ = inward => {}
        _ = async { tokio::join!(outward, session(inner)) } => {}
    }
}

/// Clients take a close without this code for a failure.
fn goodbye() -> Message {
    Message::Close(Some(CloseFrame {
        code: CloseCode::Normal,
        reason: "".into(),
    }))
}

fn decode(message: Message, is_base64: bool) -> Option<(u8, Bytes)> {
    let data = (message.is_binary() || message.is_text()).then(|| message.into_data())?;
    let (number, rest) = data.split_first()?;
    if is_base64 {
        Some((
            number.checked_sub(b'0')?,
            STANDARD.decode(rest).ok()?.into(),
        ))
    } else {
        Some((*number, data.slice(1..)))
    }
}

fn encode(number: u8, data: &[u8], is_base64: bool) -> Message {
    if is_base64 {
        Message::text(format!(
            "{}{}",
            char::from(b'0' + number),
            STANDARD.encode(data)
        ))
    } else {
        Message::binary([&[number], data].concat())
    }
}
