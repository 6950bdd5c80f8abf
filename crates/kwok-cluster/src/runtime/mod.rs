//! Where components run. A backend provides, starts, stops and inspects single components; order,
//! readiness, rollback and snapshots are written once, above it.

pub(crate) mod binary;
mod container;
pub(crate) mod kind;
pub(crate) mod volumes;

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use kwok_api::ErrorKind;
use kwok_api::kwokctl::Component;
use tokio::io::AsyncWrite;

use crate::artifacts::{Artifacts, Need};
use crate::{Error, Layout, Result};

/// What the plan must know about a backend. Callers read this and never match on a backend's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Isolation {
    /// Components share the host's files and network.
    None,
    /// Each component sees only its volumes, and reaches the others by [`Layout::container`] name.
    Containers {
        /// The name under which a container reaches the host.
        host_name: String,
        /// Whether this executable can run in a container. If not, the simulator runs on the host.
        runs_own_executable: bool,
        /// This and `memory` are the engine's own word once it has been probed or previewed.
        sharing: volumes::Sharing,
        /// In bytes.
        memory: Option<u64>,
    },
}

/// A program in the form that one backend runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Program {
    pub(crate) binary: Option<PathBuf>,
    pub(crate) image: Option<String>,
    /// The entrypoint inside the image; empty keeps the image's own.
    pub(crate) command: Vec<String>,
    /// As the binary or the image's tag reports it. Unknown counts as newest.
    pub(crate) version: Option<semver::Version>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Running,
    /// Never started, stopped, dead, or being restarted by an engine after a crash.
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogMode {
    /// What has been written so far.
    Current,
    /// That, and whatever follows until the future is dropped.
    Follow,
}

/// One backend, bound to one cluster. Every method is idempotent, and calls for different components
/// may run at once.
///
/// A component's files are private to the user who runs kwokctl, and kwokctl replaces etcd's data
/// directory while etcd is stopped. So a container must read and write its volumes as that user, and
/// see their current content at each start.
#[async_trait]
pub(crate) trait Runtime: Send + Sync {
    fn isolation(&self) -> Isolation;

    /// Whether a component's host ports stay taken while it is stopped.
    fn holds_ports(&self) -> bool {
        false
    }

    /// Checks that the backend can be used, and describes it for `export logs`.
    async fn probe(&self) -> Result<String>;

    /// Downloads, pulls or builds the programs, in the order asked. Touches nothing of the cluster's own.
    async fn provide(&self, needs: &[Need], artifacts: &Artifacts) -> Result<Vec<Program>>;

    /// What `provide` would give, with `# Download …` lines for `--dry-run`. Changes nothing, and needs no engine.
    async fn preview(
        &self,
        needs: &[Need],
        artifacts: &Artifacts,
    ) -> Result<(Vec<Program>, String)>;

    /// Starts the component unless it runs, creating its container and network if they are absent.
    async fn start(&self, component: &Component) -> Result<()>;

    /// Returns once it has stopped: asked with SIGTERM, killed after `grace` (at once if that is zero).
    async fn stop(&self, component: &Component, grace: Duration) -> Result<()>;

    async fn state(&self, component: &Component) -> Result<State>;

    /// Copies the component's stdout and stderr to `out`.
    async fn logs(
        &self,
        component: &Component,
        mode: LogMode,
        out: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()>;

    /// Copies its stdout alone, if the backend keeps that apart.
    async fn stdout(
        &self,
        component: &Component,
        mode: LogMode,
        out: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        self.logs(component, mode, out).await
    }

    /// Removes a component's container, if it has one, so that the next start makes a new one.
    async fn discard(&self, _component: &str) -> Result<()> {
        Ok(())
    }

    /// Runs a container to its end, and removes it. If its program fails, the inner error is its output.
    async fn run_once(&self, _component: &Component) -> Result<Result<(), Vec<u8>>> {
        Err(Error::of(
            ErrorKind::Unsupported,
            "this runtime has no containers",
        ))
    }

    /// Removes the cluster's engine volumes that none of these components has.
    async fn prune_volumes(&self, _components: &[Component]) -> Result<()> {
        Ok(())
    }

    /// Removes every process, container, network and volume of the cluster. It is given no list,
    /// because it also cleans up after a creation that was killed half-way.
    async fn destroy(&self) -> Result<()>;

    /// Shell-like text for `--dry-run`: what `start` would do to each component, in order.
    fn describe_start(&self, components: &[Component]) -> String;

    /// Likewise for `stop`.
    fn describe_stop(&self, components: &[Component]) -> String;

    /// Likewise for `destroy`.
    fn describe_destroy(&self, components: &[Component]) -> String;
}

/// The backend of that name. Does no I/O that can fail: an absent engine shows in [`Runtime::probe`].
pub(crate) fn open(name: &str, layout: &Layout) -> Result<Box<dyn Runtime>> {
    if let Some(containers) = container::Containers::open(name, layout)? {
        return Ok(Box::new(containers));
    }
    match name {
        "binary" => Ok(Box::new(binary::Binary::new(layout))),
        _ => Err(Error::of(ErrorKind::Input, format!("unknown runtime \"{name}\""))
            .hint("use one of: binary, docker, podman, nerdctl, lima, finch, kind, kind-podman, kind-nerdctl, kind-lima, kind-finch, existing")),
    }
}
