//! A handle on one cluster: opening, starting, stopping and deleting it.

use std::ffi::OsStr;
use std::time::Duration;

use kwok_api::{Error, ErrorKind};
use kwok_client::{Client, Method, Request};
use kwok_cluster::kubeconfig::UserKubeconfig;
use kwok_cluster::{DEFAULT_WAIT, Deletion, Layout, Locked, Watched};

use crate::Result;
use crate::environment::Environment;

/// A cluster on this machine.
///
/// One that comes from [`Cluster::builder`] is deleted when it is dropped, unless it was
/// [kept](crate::ClusterBuilder::keep). The drop blocks until it is gone, and works inside any
/// tokio runtime and outside one. If the process is killed first, a small detached process deletes
/// the cluster.
///
/// Whatever waits on a cluster fails with [`ErrorKind::ComponentStopped`] within seconds if a
/// component that it needs has died.
#[derive(Debug)]
#[must_use = "a temporary cluster is deleted when it is dropped"]
pub struct Cluster {
    pub(crate) environment: Environment,
    pub(crate) layout: Layout,
    /// How long it may take to become ready.
    pub(crate) wait: Duration,
    pub(crate) on_drop: OnDrop,
    pub(crate) is_new: bool,
}

#[derive(Debug, Default)]
pub(crate) enum OnDrop {
    #[default]
    Nothing,
    /// The creation is under way, so a drop means that it was cancelled.
    Undo,
    /// Deletes the cluster of this id, and no later one of the same name.
    Delete(String),
}

impl Environment {
    /// A cluster that exists, running or stopped. Dropping the handle leaves it as it is.
    pub async fn open(&self, name: &str) -> Result<Cluster> {
        let cluster = self.handle(name)?;
        cluster.open().await?;
        Ok(cluster)
    }

    /// A handle on a cluster that need not exist.
    #[doc(hidden)]
    pub fn handle(&self, name: &str) -> Result<Cluster> {
        Ok(Cluster {
            environment: self.clone(),
            layout: self.layout(name)?,
            wait: DEFAULT_WAIT,
            on_drop: OnDrop::Nothing,
            is_new: false,
        })
    }
}

impl Cluster {
    /// The name that kwokctl's `--name` takes.
    pub fn name(&self) -> &str {
        self.layout.name().as_str()
    }

    /// Sets how long the cluster may take to become ready at a start or restore. By default it is
    /// the builder's [`wait`](crate::ClusterBuilder::wait), or two minutes.
    pub fn set_wait(&mut self, limit: Duration) {
        self.wait = limit;
    }

    /// Starts whatever is stopped, and waits until the cluster is ready.
    pub async fn start(&self) -> Result<()> {
        self.start_with(None).await
    }

    /// Stops every component, and keeps the data.
    pub async fn stop(&self) -> Result<()> {
        self.lock().await?.stop().await
    }

    /// Stops the cluster, and removes its files, containers and kubeconfig context. Unlike a drop,
    /// this does not block, and gives its error to the caller.
    pub async fn delete(mut self) -> Result<()> {
        let deleted = self.delete_own().await;
        self.on_drop = OnDrop::Nothing;
        deleted
    }

    async fn delete_own(&self) -> Result<()> {
        if let (OnDrop::Delete(id), Ok(present)) = (&self.on_drop, self.inspect())
            && present.id() != id
        {
            return Ok(());
        }
        let provider = self.environment.provider();
        provider.delete(&self.layout, &Deletion::default()).await?;
        Ok(())
    }

    /// The cluster, once whatever an interrupted command left half done is finished or undone.
    pub(crate) async fn open(&self) -> Result<kwok_cluster::Cluster> {
        Box::pin(self.environment.provider().open(&self.layout)).await
    }

    /// The cluster as it lies.
    pub(crate) fn inspect(&self) -> Result<kwok_cluster::Cluster> {
        self.environment.provider().inspect(&self.layout)
    }

    pub(crate) async fn lock(&self) -> Result<Locked> {
        Box::pin(self.environment.provider().lock(&self.layout)).await
    }

    /// A client for a cluster that answers. Requests are retried, so a stopped one would be slow to tell.
    pub(crate) async fn connect(&self) -> Result<(kwok_cluster::Cluster, Client)> {
        let cluster = self.open().await?;
        let client = cluster.client().await?;
        let greet = async {
            match client.send_raw(Request::raw(Method::GET, "/version")).await {
                Err(error @ kwok_client::Error::Transport(_)) if cluster.is_foreign() => {
                    Err(Error::from(error).hint("its control plane is someone else's to start"))
                }
                Err(error @ kwok_client::Error::Transport(_)) => {
                    let start = self.command("start cluster");
                    Err(Error::from(error).hint(format!("if the cluster is stopped, run: {start}")))
                }
                _ => Ok(()),
            }
        };
        cluster.watching(Watched::Api, greet).await?;
        Ok((cluster, client))
    }
}

/// For kwokctl.
#[doc(hidden)]
impl Cluster {
    /// The command line that runs `words` on this cluster.
    pub fn command(&self, words: &str) -> String {
        self.layout.command(words)
    }

    /// The builder made it, and did not find it.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn exists(&self) -> bool {
        self.layout.dir().exists()
    }

    /// Fails unless it is a cluster. Recovers nothing.
    pub fn check(&self) -> Result<()> {
        self.inspect().map(drop)
    }

    /// Finishes or undoes whatever an interrupted command left.
    pub async fn settle(&self) -> Result<()> {
        self.environment.provider().settle(&self.layout).await
    }

    /// Runs as the detached process that deletes the cluster when its owner ends.
    pub async fn reap(&self) -> Result<()> {
        kwok_cluster::reap(&self.layout).await
    }

    pub async fn start_with(&self, etcd_quota: Option<&str>) -> Result<()> {
        let mut cluster = self.lock().await?;
        let creator = cluster.created_by();
        if let Some(version) = creator.filter(|&version| version != env!("CARGO_PKG_VERSION")) {
            self.environment.reporter.warn(format_args!(
                "the cluster was created by kwokctl v{version}, and keeps its settings"
            ));
        }
        if let Some(quota) = etcd_quota {
            cluster.set_etcd_quota(quota).await?;
        }
        cluster.start(self.wait).await
    }

    /// Whether there was such a cluster. `kubeconfig` is as `delete cluster --kubeconfig`.
    pub async fn delete_with(&self, kubeconfig: Option<&OsStr>, force: bool) -> Result<bool> {
        let (provider, deletion) = (self.environment.provider(), deletion(kubeconfig, force));
        provider.delete(&self.layout, &deletion).await
    }

    pub fn describe_start(&self) -> Result<String> {
        Ok(self.inspect()?.describe_start())
    }

    pub fn describe_stop(&self) -> Result<String> {
        Ok(self.inspect()?.describe_stop())
    }

    pub fn describe_delete(&self, kubeconfig: Option<&OsStr>, force: bool) -> Result<String> {
        let deletion = deletion(kubeconfig, force);
        Ok(self.inspect()?.describe_delete(&deletion))
    }
}

fn deletion(kubeconfig: Option<&OsStr>, force: bool) -> Deletion {
    Deletion {
        kubeconfig: UserKubeconfig::locate(kubeconfig),
        keep_contexts: kubeconfig.is_some_and(OsStr::is_empty),
        force,
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if matches!(self.on_drop, OnDrop::Nothing) {
            return;
        }
        let this = &*self;
        let clean = || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_all().build()?;
            match this.on_drop {
                OnDrop::Undo => runtime.block_on(this.settle()),
                _ => runtime.block_on(this.delete_own()),
            }
        };
        // A thread of its own, since one that runs a runtime cannot block on another.
        let cleaned = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, clean)?;
            let panicked = |_| Err(Error::of(ErrorKind::Other, "its thread panicked"));
            thread.join().unwrap_or_else(panicked)
        });
        if let Err(error) = cleaned {
            let what = format!(
                "the cluster \"{}\" remains until this process ends",
                self.name()
            );
            self.environment.warn_of(&error.during(what));
        }
    }
}
