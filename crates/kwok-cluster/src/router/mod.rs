//! The router: a component that does for the apiserver what a real cluster's network does.
//!
//! The apiserver has it as its HTTPS proxy, and so asks it for `NAME.NAMESPACE.svc` by name. No object has
//! to name a port of this machine, and TLS runs from the apiserver to the program behind the Service.

pub(crate) mod callers;
mod keeper;
mod lookup;
mod proxy;
mod secrets;
pub(crate) mod table;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use kwok_api::progress::Reporter;
use kwok_client::Client;
use tokio::net::{TcpListener, UnixListener};

use self::proxy::{Proxy, WayToHost};
use self::table::Table;
use crate::error::{Context, bad_input};
use crate::{Result, files};

/// What a router is started with.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct RouterSettings {
    pub routes: PathBuf,
    /// Only relays, from this socket to the routes that end on the host.
    pub relay_from: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    /// A second address, which answers only for its health.
    pub health: Option<SocketAddr>,
    pub kubeconfig: PathBuf,
    pub authority: PathBuf,
    /// In a container, the relay's socket or else the name under which the host is reached.
    pub relay: Option<PathBuf>,
    pub host_name: Option<String>,
}

/// Runs as the router or its relay, until it is killed.
#[doc(hidden)]
pub async fn run_router(settings: RouterSettings, log: Reporter) -> Result<()> {
    let table = Table::read(&settings.routes)?;
    let mut proxy = Proxy {
        routes: table.routes.clone(),
        way_to_host: match (settings.relay, settings.host_name) {
            (Some(socket), _) => WayToHost::Relay(socket),
            (None, Some(name)) => WayToHost::Name(name),
            (None, None) => WayToHost::Direct,
        },
        client: None,
        log: log.clone(),
    };
    if let Some(socket) = settings.relay_from {
        files::remove(&socket)?;
        let listener = UnixListener::bind(&socket)
            .context(format_args!("cannot listen on {}", socket.display()))?;
        let proxy = Arc::new(proxy);
        loop {
            proxy.take(listener.accept().await, true).await;
        }
    }

    let client = Client::from_kubeconfig(&settings.kubeconfig, "kwok-router").await?;
    proxy.client = Some(client.clone());
    let proxy = Arc::new(proxy);
    let address = settings.listen;
    let address = address.ok_or_else(|| bad_input("a router needs --listen"))?;
    let listener = listen(address).await?;
    let authority = fs_err::read(&settings.authority)?;
    if let Some(address) = settings.health {
        tokio::spawn(serve(listen(address).await?, proxy.clone(), false));
    }
    tokio::join!(
        serve(listener, proxy, true),
        keeper::run(&client, &table.routes, &authority, &log),
        secrets::follow_all(&client, &table.secrets, &log),
    );
    Ok(())
}

async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bound = TcpListener::bind(address).await;
    bound.context(format_args!("cannot listen on {address}"))
}

async fn serve(listener: TcpListener, proxy: Arc<Proxy>, tunnels: bool) {
    loop {
        let accepted = listener.accept().await;
        if let Ok((stream, _)) = &accepted {
            let _ = stream.set_nodelay(true);
        }
        proxy.take(accepted, tunnels).await;
    }
}
