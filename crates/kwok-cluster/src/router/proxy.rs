//! The HTTP proxy, which knows only CONNECT.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kwok_api::progress::Reporter;
use kwok_client::Client;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};

use super::lookup;
use super::table::{self, Route};

const MAX_HEAD: usize = 32 << 10;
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
        let mut server = match self.reach(host, port).await {
            Ok(server) => server,
            Err(reason) => {
                self.log.warn(&reason);
                return reply(&mut caller, &format!("502 {reason}")).await;
            }
        };
        reply(&mut caller, CONNECTED).await?;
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

    async fn reach(&self, host: &str, port: u16) -> Dialled {
        let named = host.strip_suffix(".svc").and_then(|it| it.split_once('.'));
        let mut service = named.map(|(name, namespace)| (namespace.to_owned(), name.to_owned()));
        // A webhook is asked for by its Service's name, and an aggregated API by its address.
        if let (Ok(address), Some(client)) = (host.parse(), &self.client) {
            service = lookup::service_at(client, address).await?;
        }
        let service = service
            .as_ref()
            .map(|(namespace, name)| (&**namespace, &**name));
        if let Some(route) = service.and_then(|it| table::find(&self.routes, it, port)) {
            return self.follow(route, port).await;
        }
        let Some(client) = &self.client else {
            return Err(format!("{host} has no route"));
        };
        let (host, port) = match service {
            Some(service) => lookup::resolve(client, service, port).await?,
            None => (host.to_owned(), port),
        };
        lookup::check_is_real(client, &host).await?;
        dial(&host, port).await
    }

    async fn follow(&self, route: &Route, port: u16) -> Dialled {
        let [name, _] = table::host_names(&route.namespace, &route.service);
        let (host, to) = split(&route.to).ok_or("the route is damaged")?;
        let is_loopback = host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback());
        let dialled = match &self.way_to_host {
            WayToHost::Relay(socket) if route.on_host => return relay(socket, &name, port).await,
            WayToHost::Name(name) if route.on_host && is_loopback => dial(name, to).await,
            _ => dial(host, to).await,
        };
        let (namespace, service) = (&route.namespace, &route.service);
        dialled
            .map_err(|reason| format!("the Service {namespace}/{service} is routed, but {reason}"))
    }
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
        if head.len() > MAX_HEAD {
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
