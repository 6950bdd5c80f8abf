//! Stands between one client and the apiserver.

mod call;
mod credentials;
mod dice;
mod faults;
mod meddler;
mod relay;
mod rights;
mod shared;
mod summary;
mod tally;
mod traffic;
mod upstream;
mod watch;
mod wire;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use kwok::Result;
use kwok::progress::Reporter;
use kwok_api::Context;
use kwok_client::{Client, Method, Request};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(crate) use self::call::{Call, Target, WRITES};
use self::credentials::{Credentials, KubeconfigFile};
use self::dice::Dice;
pub use self::faults::Faults;
pub(crate) use self::meddler::{Before, Gate, Meddler};
use self::shared::Shared;
pub use self::summary::{HotLoop, Requests, Summary};
pub(crate) use self::traffic::Traffic;
use self::upstream::Upstream;
use crate::lock;

/// What a [`Proxy`] is to be. Each method stands for a flag of `kwokctl proxy`.
#[derive(Clone, Debug)]
#[must_use]
pub struct ProxyBuilder {
    upstream: PathBuf,
    faults: Faults,
    seed: u64,
    port: u16,
    file: Option<PathBuf>,
    reporter: Reporter,
}

/// An apiserver on loopback that passes requests on to a real one, with [`Faults`].
///
/// It runs as tasks of the tokio runtime that started it, so a test must not block that runtime's only
/// thread. Dropping it closes its connections and removes its kubeconfig.
#[must_use = "the proxy ends when it is dropped"]
pub struct Proxy {
    shared: Arc<Shared>,
    dice: Arc<Dice>,
    seed: u64,
    address: SocketAddr,
    file: KubeconfigFile,
    _directory: Option<TempDir>,
}

impl ProxyBuilder {
    /// By default none.
    pub fn faults(mut self, faults: Faults) -> Self {
        self.faults = faults;
        self
    }

    /// With one seed, the same requests of each verb and kind are struck. By default a random one.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// By default any that is free.
    pub fn port(mut self, port: u16) -> Self {
        self.port = port;
        self
    }

    /// Where the client's kubeconfig goes. By default a temporary file. A file that exists is
    /// replaced only if it is empty or a proxy wrote it.
    pub fn write_kubeconfig(mut self, path: impl Into<PathBuf>) -> Self {
        self.file = Some(path.into());
        self
    }

    /// Receives warnings.
    pub fn reporter(mut self, reporter: Reporter) -> Self {
        self.reporter = reporter;
        self
    }

    /// Returns once it listens and the kubeconfig is written. Fails if the apiserver does not answer.
    pub async fn start(self) -> Result<Proxy> {
        Box::pin(self.start_with(None, Gate::default())).await
    }

    /// `meddler` takes the place of the faults.
    pub(crate) async fn start_with(
        mut self,
        meddler: Option<Arc<dyn Meddler>>,
        gate: Gate,
    ) -> Result<Proxy> {
        let upstream = Upstream::of(&self.upstream)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await;
        let listener = listener.context(format_args!("cannot listen on 127.0.0.1:{}", self.port));
        let listener =
            listener.map_err(|error| error.hint("choose another port, or none for a free one"))?;
        let client = Client::from_kubeconfig(&self.upstream, "kwokctl").await?;
        if let Err(error @ kwok_client::Error::Transport(_)) =
            client.send_raw(Request::raw(Method::GET, "/version")).await
        {
            return Err(kwok::Error::from(error).hint("if the cluster is stopped, start it"));
        }
        if self.faults.names_kinds() {
            self.faults
                .resolve(&client.discover().await?, &self.reporter)?;
        }
        let (address, credentials) = (listener.local_addr()?, Credentials::new()?);
        let (path, directory) = match self.file {
            Some(path) => (path, None),
            None => {
                let directory = TempDir::with_prefix("kwok-proxy-")?;
                (directory.path().join("kubeconfig.yaml"), Some(directory))
            }
        };
        let file =
            KubeconfigFile::write(&path, credentials.kubeconfig(address, &upstream.namespace))?;
        let dice = Arc::new(Dice::new(self.faults, self.seed));
        let shared = Arc::new(Shared {
            credentials,
            upstream,
            meddler: meddler.unwrap_or_else(|| dice.clone()),
            gate,
            traffic: Traffic::default(),
            tally: Mutex::default(),
            end: CancellationToken::new(),
        });
        shared.spawn(relay::serve(listener, shared.clone()));
        Ok(Proxy {
            shared,
            dice,
            seed: self.seed,
            address,
            file,
            _directory: directory,
        })
    }
}

impl Proxy {
    /// Starts on a proxy to the cluster of this kubeconfig's current context. Requests reach it as that context's user.
    pub fn to(kubeconfig: impl Into<PathBuf>) -> ProxyBuilder {
        ProxyBuilder {
            upstream: kubeconfig.into(),
            faults: Faults::default(),
            seed: rand::random::<u32>().into(),
            port: 0,
            file: None,
            reporter: Reporter::silent(),
        }
    }

    /// The kubeconfig for the client. Its token opens only this proxy.
    pub fn kubeconfig_path(&self) -> &Path {
        &self.file.path
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What it has seen so far.
    pub fn summary(&self) -> Summary {
        lock(&self.shared.tally).summary(self.seed, self.dice.struck())
    }

    pub(crate) fn traffic(&self) -> Traffic {
        self.shared.traffic.clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.end.cancel();
    }
}

impl std::fmt::Debug for Proxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Proxy")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
