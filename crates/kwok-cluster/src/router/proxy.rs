//! The HTTP proxy, which knows only CONNECT.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kwok_api::object::{items, text};
use kwok_api::progress::Reporter;
use kwok_client::{Client, Request, Resource};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};

use super::table::{self, Route};

/// For a request's head, and for a TLS greeting.
const MAX_OPENING: usize = 32 << 10;
const CONNECTED: &str = "200 OK";

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// The error is for the user: the apiserver repeats a refusal's status line in its own error.
type Dialled = Result<Box<dyn Stream>, String>;

pub(super) enum WayToHost {
    Direct,
    /// An engine in a virtual machine forwards this name to the host's loopback.
    Name(String),
    /// Any other engine's containers cannot reach the host's loopback, but can open its sockets.
    Relay(PathBuf),
}

pub(super) struct Proxy {
    pub(super) routes: Vec<Route>,
    pub(super) way_to_host: WayToHost,
    /// A relay has none, and reaches nothing but its routes.
    pub(super) client: Option<Client>,
    pub(super) log: Reporter,
}

impl Proxy {
    pub(super) async fn take<A>(
        self: &Arc<Self>,
        accepted: io::Result<(impl Stream, A)>,
        tunnels: bool,
    ) {
        match accepted {
            Ok((stream, _)) => {
                let proxy = self.clone();
                // Either side may hang up as it likes.
                tokio::spawn(async move { drop(proxy.answer(stream, tunnels).await) });
            }
            Err(error) => {
                self.log.warn(format_args!("cannot accept: {error}"));
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    async fn answer(&self, caller: impl Stream, tunnels: bool) -> io::Result<()> {
        let mut caller = BufReader::new(caller);
        let line = first_line(&mut caller).await?;
        let (host, port) = match line.split(' ').collect::<Vec<_>>()[..] {
            ["GET", "/readyz", _] => return reply(&mut caller, self.health().await).await,
            ["CONNECT", target, _] if tunnels => split(target).ok_or(io::ErrorKind::InvalidData)?,
            _ => return reply(&mut caller, "404 Not Found").await,
        };
        // An aggregated API is asked for by its Service's address. Only its TLS greeting has the name.
        let mut greeting = Vec::new();
        let is_address = host.parse::<IpAddr>().is_ok();
        let name = match is_address {
            true => {
                reply(&mut caller, CONNECTED).await?;
                server_name(&mut caller, &mut greeting).await?
            }
            false => host.to_owned(),
        };
        let mut server = match self.reach(&name, (host, port)).await {
            Ok(server) => server,
            Err(reason) => {
                self.log.warn(&reason);
                return match is_address {
                    true => Ok(()),
                    false => reply(&mut caller, &format!("502 {reason}")).await,
                };
            }
        };
        match is_address {
            true => server.write_all(&greeting).await?,
            false => reply(&mut caller, CONNECTED).await?,
        }
        let copied = tokio::io::copy_bidirectional(&mut caller, &mut server).await;
        copied.map(drop)
    }

    async fn health(&self) -> &'static str {
        match &self.way_to_host {
            WayToHost::Relay(socket) if UnixStream::connect(socket).await.is_err() => {
                "503 The relay does not answer"
            }
            _ => CONNECTED,
        }
    }

    /// `name` is whom the caller means by `host`.
    async fn reach(&self, name: &str, (host, port): (&str, u16)) -> Dialled {
        let service = name.strip_suffix(".svc").and_then(|it| it.split_once('.'));
        let service = service.map(|(service, namespace)| (namespace, service));
        if let Some(route) = service.and_then(|it| table::find(&self.routes, it, port)) {
            return self.follow(route, name, port).await;
        }
        let Some(client) = &self.client else {
            return Err(format!("{name} has no route"));
        };
        match service {
            None => dial(host, port).await,
            Some(service) => {
                let (external, external_port) = resolve(client, service, port).await?;
                match host == name {
                    true => dial(&external, external_port).await,
                    // The apiserver has resolved it already.
                    false => dial(host, port).await,
                }
            }
        }
    }

    async fn follow(&self, route: &Route, name: &str, port: u16) -> Dialled {
        let (host, to) = split(&route.to).ok_or("the route is damaged")?;
        let is_loopback = host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback());
        let dialled = match &self.way_to_host {
            WayToHost::Relay(socket) if route.on_host => return relay(socket, name, port).await,
            WayToHost::Name(name) if route.on_host && is_loopback => dial(name, to).await,
            _ => dial(host, to).await,
        };
        let (namespace, service) = (&route.namespace, &route.service);
        dialled
            .map_err(|reason| format!("the Service {namespace}/{service} is routed, but {reason}"))
    }
}

/// Where a Service without a route leads, if that is anything but simulated pods.
async fn resolve(
    client: &Client,
    (namespace, name): (&str, &str),
    port: u16,
) -> Result<(String, u16), String> {
    let unrouted = || {
        format!(
            "the Service {namespace}/{name} has no route; give it one with: \
             kwokctl route service/{name} -n {namespace} --to PORT"
        )
    };
    let unread = |error| format!("cannot read the Service {namespace}/{name}: {error}");
    table::check_names(namespace, name).map_err(|error| error.to_string())?;
    let get = Request::get(&Resource::services(), namespace, name);
    let service = match client.send(get).await {
        Err(error) if error.is_not_found() => return Err(unrouted()),
        service => service.map_err(unread)?,
    };
    let spec = &service["spec"];
    if spec["type"] == "ExternalName" {
        let external = Some(text(&spec["externalName"])).filter(|it| !it.ends_with(".svc"));
        return Ok((external.ok_or_else(unrouted)?.to_owned(), port));
    }
    if spec["selector"].is_object() {
        return Err(unrouted());
    }
    let slices = Resource::namespaced("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
    let selector = format!("kubernetes.io/service-name={name}");
    let list = Request::list(&slices, namespace).query("labelSelector", selector);
    let slices = client.send(list).await.map_err(unread)?;
    let port_name = items(&spec["ports"]).iter().find(|it| it["port"] == port);
    let endpoint = |slice: &Value| {
        let address = slice["endpoints"][0]["addresses"][0].as_str()?;
        let mut ports = items(&slice["ports"]).iter();
        let target =
            ports.find(|it| port_name.is_none_or(|own| text(&own["name"]) == text(&it["name"])))?;
        Some((
            address.to_owned(),
            target["port"].as_u64()?.try_into().ok()?,
        ))
    };
    let endpoint = items(&slices["items"]).iter().find_map(endpoint);
    endpoint.ok_or_else(unrouted)
}

async fn dial(host: &str, port: u16) -> Dialled {
    let connected = TcpStream::connect((host, port)).await;
    let stream =
        connected.map_err(|error| format!("{host} port {port} does not answer: {error}"))?;
    let _ = stream.set_nodelay(true);
    Ok(Box::new(stream))
}

async fn relay(socket: &Path, name: &str, port: u16) -> Dialled {
    let ask = async {
        let mut relay = BufReader::new(UnixStream::connect(socket).await?);
        let request = format!("CONNECT {name}:{port} HTTP/1.1\r\n\r\n");
        relay.write_all(request.as_bytes()).await?;
        io::Result::Ok((first_line(&mut relay).await?, relay))
    };
    let silent = |error| format!("the relay to the host does not answer: {error}");
    let (line, relay) = ask.await.map_err(silent)?;
    match line.strip_prefix("HTTP/1.1 502 ") {
        Some(reason) => Err(reason.to_owned()),
        None => Ok(Box::new(relay)),
    }
}

fn split(target: &str) -> Option<(&str, u16)> {
    let (host, port) = target.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

/// Reads the head of a request or reply, and no further.
async fn first_line(stream: &mut impl Stream) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if head.len() > MAX_OPENING {
            return Err(io::ErrorKind::InvalidData.into());
        }
        head.push(stream.read_u8().await?);
    }
    let head = String::from_utf8_lossy(&head);
    Ok(head.lines().next().unwrap_or_default().to_owned())
}

async fn reply(caller: &mut impl Stream, status: &str) -> io::Result<()> {
    let status = status.replace(char::is_control, " ");
    let head = format!("HTTP/1.1 {status}\r\n\r\n");
    caller.write_all(head.as_bytes()).await
}

/// The name in a TLS greeting, or nothing. What was read is left in `read`.
async fn server_name(caller: &mut impl Stream, read: &mut Vec<u8>) -> io::Result<String> {
    let mut acceptor = rustls::server::Acceptor::default();
    let mut chunk = [0; 2048];
    while read.len() < MAX_OPENING {
        let count = caller.read(&mut chunk).await?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut fresh = &chunk[..count];
        read.extend_from_slice(fresh);
        while !fresh.is_empty() && acceptor.read_tls(&mut fresh)? > 0 {}
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(accepted)) => {
                let greeting = accepted.client_hello();
                return Ok(greeting.server_name().unwrap_or_default().to_owned());
            }
            Err(_) => break,
        }
    }
    Ok(String::new())
}
