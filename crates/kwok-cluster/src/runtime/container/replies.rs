//! What engines say of themselves and of containers: Docker's shape, which nerdctl imitates, or Podman's.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::runtime::volumes::Sharing;

pub(super) type Labels = std::collections::BTreeMap<String, String>;

/// Lima machines that, unlike Lima's own templates, may write to the home directory.
const WRITABLE_LIMA_MACHINES: [&str; 2] = ["lima-finch", "lima-rancher-desktop"];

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
    pub(super) sharing: Sharing,
    /// Docker Desktop on WSL, which unlike elsewhere keeps the owners of files.
    pub(super) is_desktop_on_wsl: bool,
    pub(super) memory: Option<u64>,
}

impl Info {
    /// `own_kernel` is the release of this machine's kernel.
    pub(super) fn parse(info: &Value, own_kernel: &str) -> Self {
        let field = |docker: &str, podman: &str| info.get(docker).unwrap_or(&info["host"][podman]);
        let kernel = field("KernelVersion", "kernel")
            .as_str()
            .unwrap_or(own_kernel);
        let name = field("Name", "hostname").as_str().unwrap_or_default();
        let system = info["OperatingSystem"].as_str().unwrap_or_default();
        let is_on_wsl = kernel.to_lowercase().contains("microsoft");
        let is_docker_desktop = system.starts_with("Docker Desktop");
        // All of WSL's machines share one kernel.
        let is_elsewhere = kernel != own_kernel
            || system.contains(" Desktop")
            || (is_on_wsl && info["host"]["serviceIsRemote"] == true);
        let sharing = match name.starts_with("lima-") && !WRITABLE_LIMA_MACHINES.contains(&name) {
            _ if !is_elsewhere => Sharing::Local,
            true => Sharing::ReadOnly,
            false => Sharing::Shared,
        };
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
                || (is_docker_desktop && !is_on_wsl),
            selinux: has("name=selinux") || podman["selinuxEnabled"] == true,
            remaps_users: has("name=userns"),
            runs_linux: info["OSType"] != "windows",
            sharing,
            is_desktop_on_wsl: is_docker_desktop && is_on_wsl,
            memory: field("MemTotal", "memTotal")
                .as_u64()
                .filter(|&bytes| bytes > 0),
        }
    }
}

/// What an engine says of a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Container {
    pub(super) status: Status,
    pub(super) exit_code: Option<i64>,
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
        // Not `Restarting`, which nerdctl sets for every container that it would restart.
        let status = if state["Status"] == "restarting" || state["Paused"] == true {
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
            exit_code: state["ExitCode"].as_i64(),
            labels: labels(&container["Config"]["Labels"]),
        }
    }
}

pub(super) fn labels(object: &Value) -> Labels {
    serde_json::from_value(object.clone()).unwrap_or_default()
}
