//! The remote-command protocol that exec and attach share: standard streams, terminal sizes and
//! a final status.

use std::time::Duration;

use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use serde_json::json;
use tokio::sync::mpsc;

use super::{Channel, Input, Output, Sessions, spdy, websocket};
use crate::refusal::Refusal;

const SPDY_PROTOCOLS: [&str; 4] = [
    "v4.channel.k8s.io",
    "v3.channel.k8s.io",
    "v2.channel.k8s.io",
    "channel.k8s.io",
];
const WEBSOCKET_PROTOCOLS: [&str; 5] = [
    "v5.channel.k8s.io",
    "v4.channel.k8s.io",
    "v4.base64.channel.k8s.io",
    "channel.k8s.io",
    "base64.channel.k8s.io",
];
/// SPDY's stream types, in the order of WebSocket's channel numbers.
const STREAM_TYPES: [&str; 5] = ["stdin", "stdout", "stderr", "error", "resize"];
const STREAM_CREATION_TIMEOUT: Duration = Duration::from_secs(30);

/// The streams that a request asks for.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    stdin: bool,
    stdout: bool,
    stderr: bool,
    tty: bool,
}

impl Wanted {
    pub(crate) fn parse(query: &[(String, String)]) -> Result<Self, Refusal> {
        let on = |name: &str| {
            query
                .iter()
                .any(|(key, value)| key == name && matches!(value.as_str(), "1" | "true"))
        };
        let tty = on("tty");
        let wanted = Wanted {
            stdin: on("input"),
            stdout: on("output"),
            stderr: on("error") && !tty,
            tty,
        };
        if !(wanted.stdin || wanted.stdout || wanted.stderr) {
            return Err(Refusal::bad_request(
                "ask for at least one of stdin, stdout and stderr",
            ));
        }
        Ok(wanted)
    }
}

pub(crate) struct Console {
    pub stdin: Option<Input>,
    pub stdout: Option<Output>,
    pub stderr: Option<Output>,
    pub tty: bool,
    /// JSON objects with `Width` and `Height`.
    pub sizes: Option<Input>,
}

/// How a command ended: with an exit code, or with the reason why it could not run.
pub(crate) type Ending = Result<i32, String>;

/// Upgrades the request and runs `command` on its streams. It is dropped if the client leaves.
pub(crate) fn serve<F>(
    sessions: &Sessions,
    request: Request,
    wanted: Wanted,
    command: impl FnOnce(Console) -> F + Send + 'static,
) -> Result<Response, Refusal>
where
    F: Future<Output = Ending> + Send,
{
    let is_websocket = websocket::is_requested(request.headers());
    let (protocol, response) = if is_websocket {
        websocket::handshake(request.headers(), &WEBSOCKET_PROTOCOLS)?
    } else {
        spdy::handshake(request.headers(), &SPDY_PROTOCOLS)?
    };
    let version = protocol
        .strip_prefix('v')
        .and_then(|rest| rest[..1].parse().ok())
        .unwrap_or(1);
    let resizes = wanted.tty && (is_websocket || version >= 3);
    let needed = [wanted.stdin, wanted.stdout, wanted.stderr, true, resizes];
    sessions.start(request, move |socket| async move {
        if is_websocket {
            websocket::serve(socket, protocol, needed.len(), |channels| async move {
                let mut channels = channels.into_iter();
                let channels = needed.map(|needed| channels.next().filter(|_| needed));
                // An empty message on the first channel that carries output says that all is set.
                if let Some(first) = channels[1..].iter().flatten().next() {
                    first.output.send(Bytes::new()).await;
                }
                run(channels, wanted, version, command).await;
            })
            .await;
        } else {
            spdy::serve(socket, |streams| async move {
                match tokio::time::timeout(STREAM_CREATION_TIMEOUT, gather(streams, needed)).await {
                    Ok(Some(channels)) => run(channels, wanted, version, command).await,
                    _ => tracing::debug!("a client did not open the streams that it asked for"),
                }
            })
            .await;
        }
    });
    Ok(response)
}

async fn gather(
    mut streams: mpsc::Receiver<spdy::Stream>,
    needed: [bool; 5],
) -> Option<[Option<Channel>; 5]> {
    let mut channels = [const { None }; 5];
    while channels
        .iter()
        .zip(needed)
        .any(|(channel, needed)| needed && channel.is_none())
    {
        let stream = streams.recv().await?;
        if let Some(position) = STREAM_TYPES
            .iter()
            .position(|kind| *kind == stream.header("streamtype"))
        {
            channels[position] = Some(stream.channel);
        }
    }
    Some(channels)
}

async fn run<F: Future<Output = Ending>>(
    channels: [Option<Channel>; 5],
    wanted: Wanted,
    version: u8,
    command: impl FnOnce(Console) -> F,
) {
    let outputs: Vec<_> = channels
        .iter()
        .flatten()
        .map(|channel| channel.output.clone())
        .collect();
    let [stdin, stdout, stderr, error, sizes] = channels;
    let [stdout, stderr, error] =
        [stdout, stderr, error].map(|channel| channel.map(|it| it.output));
    let [stdin, sizes] = [stdin, sizes].map(|channel| channel.map(|it| it.input));
    let ending = command(Console {
        stdin,
        stdout,
        stderr,
        tty: wanted.tty,
        sizes,
    })
    .await;
    if let Some((error, report)) = error.zip(report(ending, version)) {
        error.send(report).await;
    }
    for output in outputs {
        output.end().await;
    }
}

/// From v4 a Status, from which kubectl takes its exit code. Before that, only a failure's text.
fn report(ending: Ending, version: u8) -> Option<String> {
    let mut status = match ending {
        Ok(0) => json!({"status": "Success"}),
        Ok(code) => json!({
            "status": "Failure",
            "reason": "NonZeroExitCode",
            "message": format!("command terminated with non-zero exit code: {code}"),
            "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
        }),
        Err(message) => {
            json!({"status": "Failure", "reason": "InternalError", "code": 500, "message": message})
        }
    };
    if version < 4 {
        return status["message"].as_str().map(str::to_owned);
    }
    status["metadata"] = json!({});
    Some(status.to_string())
}
