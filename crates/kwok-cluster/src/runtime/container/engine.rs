//! What is asked of a container engine, however it is spoken to.

use std::fs::File;
use std::time::Duration;

use async_trait::async_trait;
use kwok_api::ErrorKind;
use kwok_api::progress::Task;
use serde_json::Value;
use tokio::io::AsyncWrite;

use super::replies::Labels;
use super::spec::{Restart, Spec};
use crate::runtime::LogMode;
use crate::{Error, Result};

/// Removing or stopping what is not there succeeds.
#[async_trait]
pub(super) trait Engine: Send + Sync {
    /// The output of `docker info`, as JSON.
    async fn info(&self) -> Result<Value>;
    async fn has_image(&self, image: &str) -> Result<bool>;
    async fn pull(&self, image: &str, task: &Task) -> Result<()>;
    async fn load(&self, archive: File) -> Result<()>;
    /// `None` if there is no such network.
    async fn network_labels(&self, name: &str) -> Result<Option<Labels>>;
    async fn create_network(&self, name: &str, labels: &Labels) -> Result<()>;
    async fn remove_network(&self, name: &str) -> Result<()>;
    /// The output of `docker container inspect`, as JSON.
    async fn inspect(&self, container: &str) -> Result<Option<Value>>;
    /// The IDs of the containers, running or not, that have `label`, given as `key=value`.
    async fn list(&self, label: &str) -> Result<Vec<String>>;
    /// The names of the volumes that have `label`.
    async fn list_volumes(&self, label: &str) -> Result<Vec<String>>;
    async fn create_volume(&self, name: &str, labels: &Labels) -> Result<()>;
    async fn remove_volume(&self, name: &str) -> Result<()>;
    /// Creates a container and starts it.
    async fn run(&self, spec: &Spec, restart: Restart) -> Result<()>;
    async fn start(&self, container: &str) -> Result<()>;
    async fn stop(&self, container: &str, grace: Duration) -> Result<()>;
    /// Kills it, and removes it with its anonymous volumes.
    async fn remove(&self, container: &str) -> Result<()>;
    async fn logs(
        &self,
        container: &str,
        mode: LogMode,
        streams: Streams,
        out: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Streams {
    Both,
    Stdout,
}

/// Why an engine cannot be used.
#[derive(Clone, Copy)]
pub(super) enum Unusable {
    Absent,
    Stopped,
    Denied,
}

impl Unusable {
    pub(super) fn error(self, engine: &str, detail: &str) -> Error {
        let (kind, what, way_out) = match self {
            Self::Absent => (ErrorKind::NotFound, "is not installed", "install it"),
            Self::Stopped => (ErrorKind::Unreachable, "is not running", "start it"),
            Self::Denied => (
                ErrorKind::Refused,
                "refuses permission",
                "give this user access to its socket (for Docker, the group `docker`)",
            ),
        };
        Error::of(kind, format!("{engine} {what}: {detail}"))
            .hint(format!("{way_out}; --runtime binary needs no engine"))
    }
}
