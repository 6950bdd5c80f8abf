//! Answers the apiserver's HTTP CONNECT on a socket in the cluster's private directory.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kwok_client::Client;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixListener, UnixStream};

use super::SOCKET;
use super::destination::Destinations;
use crate::error::{Context, bad_input};
use crate::{Result, files};

const LONGEST_HEAD: u64 = 4096;
const CONNECT_LIMIT: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Runs until it is killed. `args` are a kubeconfig, the simulator's address and the Service ranges.
pub async fn relay(args: &[String], warn: fn(&str)) -> Result<()> {
    let [kubeconfig, simulator, ranges] = args else {
        return Err(bad_input("only a cluster starts its relay"));
    };
    let mut simulator: SocketAddr = simulator.parse().context("the simulator's address")?;
    if simulator.ip().is_unspecified() {
        simulator.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    files::remove(Path::new(SOCKET))?;
    let listener = UnixListener::bind(SOCKET).context(format_args!("cannot listen on {SOCKET}"))?;
    let destinations = Arc::new(Destinations {
        client: Client::from_kubeconfig(Path::new(kubeconfig), "kwokctl").await?,
        simulator,
        service_ranges: ranges.split(',').filter_map(|it| it.parse().ok()).collect(),
    });
    loop {
        match listener.accept().await {
            Ok((caller, _)) => drop(tokio::spawn(serve(caller, destinations.clone()))),
            Err(error) => {
                warn(&format!("cannot accept a connection: {error}"));
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        }
    }
}

async fn serve(caller: UnixStream, destinations: Arc<Destinations>) -> std::io::Result<()> {
    let mut caller = BufReader::with_capacity(256, caller);
    let (mut head, mut rest) = (String::new(), (&mut caller).take(LONGEST_HEAD));
    while !head.ends_with("\r\n\r\n") && rest.read_line(&mut head).await? > 0 {}
    let connect = async {
        let target = head.strip_prefix("CONNECT ");
        let (wanted, _) =
            (target.and_then(|it| it.split_once(' '))).ok_or("only CONNECT is served")?;
        let address = destinations.find(wanted).await?;
        let connected = TcpStream::connect(&address).await;
        connected.map_err(|error| format!("cannot connect to {address}: {error}"))
    };
    let connected = tokio::time::timeout(CONNECT_LIMIT, connect).await;
    match connected.unwrap_or_else(|_| Err("it does not answer".to_owned())) {
        Ok(mut callee) => {
            callee.set_nodelay(true)?;
            caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            let copied = tokio::io::copy_bidirectional(&mut caller, &mut callee).await;
            copied.map(drop)
        }
        // The apiserver passes on the status line, and nothing else.
        Err(reason) => {
            let reason = reason.replace(char::is_control, " ");
            let reply = format!("HTTP/1.1 502 {reason}\r\nContent-Length: 0\r\n\r\n");
            caller.write_all(reply.as_bytes()).await
        }
    }
}
