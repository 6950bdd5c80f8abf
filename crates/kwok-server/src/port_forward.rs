//! `kubectl port-forward`: each connection goes to a TCP address or to a command.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, Request, State};
use axum::response::Response;
use futures::stream::{FuturesUnordered, StreamExt};
use kwok_api::pod_rules::{Forward, LocalExec, PodSelector, PortForwardSpec, Target};
use kwok_api::{Diagnostic, Document};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use crate::exec::process::Launch;
use crate::refusal::Refusal;
use crate::rules::Entry;
use crate::shared::{Context, Pairs, Shared};
use crate::streams::{Channel, spdy, websocket};
use crate::target::Pod;

const SPDY_PROTOCOL: &str = "portforward.k8s.io";
const TUNNELLED_SPDY: &str = "SPDY/3.1+portforward.k8s.io";
const WEBSOCKET_PROTOCOLS: [&str; 3] = [
    TUNNELLED_SPDY,
    "v4.channel.k8s.io",
    "v4.base64.channel.k8s.io",
];
/// Two channels each, numbered in one character.
const MOST_WEBSOCKET_PORTS: usize = 32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

impl Entry for Forward {
    const KIND: &str = "PortForward";
    const PLURAL: &str = "portforwards";
    type Spec = PortForwardSpec;
    type Key = u16;

    fn compile(
        spec: PortForwardSpec,
        document: &Document,
    ) -> Result<(PodSelector, Vec<Self>), Diagnostic> {
        let leads_nowhere = |entry: &Forward| {
            entry.command.is_empty() && entry.target.as_ref().is_none_or(|it| it.port == 0)
        };
        if let Some(position) = spec.forwards.iter().position(leads_nowhere) {
            let error = document.error(
                format!("spec.forwards[{position}]"),
                "this forward leads nowhere",
            );
            return Err(error.hint("give it a `command`, or a `target` with an address and a port"));
        }
        Ok((spec.selector, spec.forwards))
    }

    fn keys(&self) -> &[u16] {
        &self.ports
    }
}

struct Forwarder {
    shared: Arc<Shared>,
    pod: Pod,
}

pub(crate) async fn handle(
    State(shared): Context,
    Path(path): Path<String>,
    Query(query): Pairs,
    request: Request,
) -> Result<Response, Refusal> {
    let forwarder = Forwarder {
        pod: Pod::find(&shared.client, &path).await?,
        shared: shared.clone(),
    };
    if !websocket::is_requested(request.headers()) {
        let (_, response) = spdy::handshake(request.headers(), &[SPDY_PROTOCOL])?;
        shared.sessions.start(request, |socket| {
            spdy::serve(socket, |streams| forwarder.pair_streams(streams))
        });
        return Ok(response);
    }
    let (protocol, response) = websocket::handshake(request.headers(), &WEBSOCKET_PROTOCOLS)?;
    if protocol == TUNNELLED_SPDY {
        shared.sessions.start(request, |socket| {
            websocket::tunnel(socket, |inner| {
                spdy::serve(inner, |streams| forwarder.pair_streams(streams))
            })
        });
    } else {
        let ports = ports(&query).map_err(Refusal::bad_request)?;
        shared.sessions.start(request, move |socket| {
            websocket::serve(socket, protocol, ports.len() * 2, |channels| {
                forwarder.pair_channels(ports, channels)
            })
        });
    }
    Ok(response)
}

fn parse_port(text: &str) -> Result<u16, String> {
    text.parse()
        .ok()
        .filter(|port| *port > 0)
        .ok_or_else(|| format!("{text:?} is not a port from 1 to 65535"))
}

fn ports(query: &[(String, String)]) -> Result<Vec<u16>, String> {
    let lists = query
        .iter()
        .filter(|(key, _)| key == "port" || key == "ports");
    let ports: Vec<_> = lists
        .flat_map(|(_, list)| list.split(','))
        .map(parse_port)
        .collect::<Result<_, _>>()?;
    if !(1..=MOST_WEBSOCKET_PORTS).contains(&ports.len()) {
        return Err(format!(
            "the query must name between 1 and {MOST_WEBSOCKET_PORTS} ports"
        ));
    }
    Ok(ports)
}

impl Forwarder {
    /// Over SPDY the client opens a data and an error stream for each connection.
    async fn pair_streams(self, mut streams: mpsc::Receiver<spdy::Stream>) {
        let mut halves: HashMap<String, spdy::Stream> = HashMap::new();
        let mut connections = FuturesUnordered::new();
        loop {
            let stream = tokio::select! {
                stream = streams.recv() => stream,
                Some(()) = connections.next() => continue,
            };
            let Some(stream) = stream else { return };
            halves.retain(|_, half| !half.reset.is_cancelled());
            let id = stream.header("requestid").to_owned();
            match halves.remove(&id) {
                Some(data) if stream.header("streamtype") == "error" => {
                    connections.push(self.serve_pair(data, stream))
                }
                Some(error) => connections.push(self.serve_pair(stream, error)),
                None => drop(halves.insert(id, stream)),
            }
        }
    }

    async fn serve_pair(&self, data: spdy::Stream, error: spdy::Stream) {
        // Cancelling also tells the connection that it may forget the stream.
        let _forget = [&data, &error].map(|stream| stream.reset.clone().drop_guard());
        let (port, output) = (parse_port(data.header("port")), data.channel.output.clone());
        let relay = async { self.relay(port?, data.channel).await };
        // kubectl ends the whole forward on any text here, so only a fault that every later
        // connection would meet too is told to it.
        match data.reset.run_until_cancelled(relay).await {
            Some(Err(Failure::Lasting(message))) => error.channel.output.send(message).await,
            Some(Err(Failure::Passing(message))) => tracing::warn!("{message}"),
            Some(Ok(())) | None => {}
        }
        output.end().await;
        error.channel.output.end().await;
    }

    /// Over WebSocket each port has one connection, on a data and an error channel.
    async fn pair_channels(self, ports: Vec<u16>, channels: Vec<Channel>) {
        let mut channels = channels.into_iter();
        let mut pairs = Vec::new();
        for port in ports {
            let Some((data, error)) = channels.next().zip(channels.next()) else {
                return;
            };
            for channel in [&data, &error] {
                channel.output.send(port.to_le_bytes().to_vec()).await;
            }
            pairs.push((port, data, error.output));
        }
        let this = &self;
        futures::future::join_all(pairs.into_iter().map(|(port, data, error)| async move {
            if let Err(Failure::Lasting(message) | Failure::Passing(message)) =
                this.relay(port, data).await
            {
                error.send(message).await;
            }
        }))
        .await;
    }

    async fn relay(&self, port: u16, data: Channel) -> Result<(), Failure> {
        let pod = &self.pod;
        let rule = self
            .shared
            .rules
            .forwards
            .find(&pod.namespace, &pod.name, &port);
        let rule = rule.ok_or_else(|| pod.lacks_rule("PortForward", &format!("port {port}")))?;
        let passing =
            |what: String| Failure::Passing(format!("forwarding port {port} of pod {pod}: {what}"));
        if let Some(launch) = Launch::new(rule.command, LocalExec::default()) {
            return match launch
                .with_pipes([true, true, false])?
                .pipe(Some(data.input), Some(data.output), None)
                .await?
            {
                0 => Ok(()),
                code => Err(passing(format!("the command exited with code {code}"))),
            };
        }
        let Target { address, port } = rule.target.unwrap_or_default();
        let host = if address.is_empty() {
            "localhost"
        } else {
            address.trim_matches(['[', ']'])
        };
        let connect = async {
            tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect((host, port))).await?
        };
        let mut socket = connect
            .await
            .map_err(|error| passing(format!("cannot connect to {host}:{port}: {error}")))?;
        socket.set_nodelay(true).ok();
        let (reader, writer) = socket.split();
        // The target may still answer after the client has finished sending, but not the reverse.
        let send = async {
            data.input.copy_to(writer).await;
            std::future::pending().await
        };
        tokio::select! {
            () = send => {}
            () = data.output.copy_from(reader) => {}
        }
        Ok(())
    }
}

enum Failure {
    /// Of the rule or the request, so the next connection would fail too.
    Lasting(String),
    Passing(String),
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Failure::Lasting(message)
    }
}
