//! What is asked of a container engine, however it is spoken to.

use std::fs::File;
use std::time::Duration;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use kwok_api::progress::Task;
use serde_json::Value;
use tokio::io::AsyncWrite;

use super::spec::Spec;
use crate::runtime::LogMode;
use crate::{Error, Result};

pub(super) type Labels = std::collections::BTreeMap<String, String>;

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
    /// Creates a container and starts it.
    async fn run(&self, spec: &Spec) -> Result<()>;
    async fn start(&self, container: &str) -> Result<()>;
    async fn stop(&self, container: &str, grace: Duration) -> Result<()>;
    /// Kills it, and removes it with its anonymous volumes.
    async fn remove(&self, container: &str) -> Result<()>;
    async fn logs(
        &self,
        container: &str,
        mode: LogMode,
        out: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()>;
}

/// What an engine says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Info {
    pub(super) version: String,
    /// Root in a container is the user who runs the engine.
    pub(super) rootless: bool,
    pub(super) selinux: bool,
    /// Container users are mapped to strangers, unless a container opts out.
    pub(super) remaps_users: bool,
    pub(super) runs_linux: bool,
}

impl Info {
    /// Reads Docker's and nerdctl's shape, or Podman's.
    pub(super) fn parse(info: &Value) -> Self {
        let options = info["SecurityOptions"]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        let has = |option: &str| {
            options
                .iter()
                .filter_map(Value::as_str)
                .any(|text| text.split(',').any(|part| part == option))
        };
        let podman = &info["host"]["security"];
        Self {
            version: info["ServerVersion"]
                .as_str()
                .or(info["version"]["Version"].as_str())
                .unwrap_or("unknown")
                .to_owned(),
            rootless: has("name=rootless")
                || podman["rootless"] == true
                || info["OperatingSystem"] == "Docker Desktop",
            selinux: has("name=selinux") || podman["selinuxEnabled"] == true,
            remaps_users: has("name=userns"),
            runs_linux: info["OSType"] != "windows",
        }
    }
}

/// What an engine says of a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Container {
    pub(super) status: Status,
    pub(super) labels: Labels,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Running,
    /// Paused, or crashing and being restarted. It must be stopped before it can be started.
    Unwell,
    Stopped,
}

impl Container {
    pub(super) fn parse(container: &Value, now: Timestamp) -> Self {
        let state = &container["State"];
        // Podman restarts without a pause, so a program that dies at once looks as if it were running.
        let started = state["StartedAt"]
            .as_str()
            .and_then(|time| time.parse::<Timestamp>().ok());
        let is_looping = container["RestartCount"]
            .as_u64()
            .is_some_and(|count| count >= 3)
            && started.is_some_and(|started| {
                now.duration_since(started).abs() < SignedDuration::from_secs(1)
            });
        let status = if state["Restarting"] == true || state["Paused"] == true {
            Status::Unwell
        } else if state["Running"] != true {
            Status::Stopped
        } else if is_looping {
            Status::Unwell
        } else {
            Status::Running
        };
        Self {
            status,
            labels: labels(&container["Config"]["Labels"]),
        }
    }
}

pub(super) fn labels(object: &Value) -> Labels {
    serde_json::from_value(object.clone()).unwrap_or_default()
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
        let (what, way_out) = match self {
            Self::Absent => ("is not installed", "install it"),
            Self::Stopped => ("is not running", "start it"),
            Self::Denied => (
                "refuses permission",
                "give this user access to its socket (for Docker, the group `docker`)",
            ),
        };
        Error::new(format!("{engine} {what}: {detail}"))
            .hint(format!("{way_out}; --runtime binary needs no engine"))
    }
}

/// Engines count a grace in whole seconds.
pub(super) fn seconds(grace: Duration) -> i32 {
    grace.as_secs_f64().ceil() as i32
}
