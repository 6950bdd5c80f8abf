//! A component as a container.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use kwok_api::kwokctl::Component;

use super::dialect::Dialect;
use super::engine::{Info, Labels};
use crate::Layout;
use crate::artifacts::short_hash;

/// Tells a cluster's containers from those of a cluster with the same name in another work directory.
pub(super) const OWNER: &str = "kwok.x-k8s.io/directory";
/// A hash of the rest, so that a container made from other settings is replaced.
pub(super) const REVISION: &str = "kwok.x-k8s.io/revision";

/// Relabelling these for containers would take them from the rest of the system.
const SYSTEM_TREES: [&str; 7] = ["/dev", "/etc", "/proc", "/run", "/sys", "/usr", "/var/log"];

#[derive(Clone, Debug)]
pub(super) struct Spec {
    pub(super) name: String,
    pub(super) image: String,
    pub(super) entrypoint: Option<String>,
    pub(super) args: Vec<String>,
    pub(super) network: String,
    pub(super) labels: Labels,
    pub(super) user: String,
    pub(super) host_users: bool,
    pub(super) work_dir: Option<String>,
    /// Each as `NAME=value`.
    pub(super) env: Vec<String>,
    pub(super) ports: Vec<Published>,
    pub(super) mounts: Vec<Mount>,
}

#[derive(Clone, Debug)]
pub(super) struct Published {
    pub(super) host: SocketAddr,
    /// Such as `6443/tcp`.
    pub(super) inside: String,
}

#[derive(Clone, Debug)]
pub(super) struct Mount {
    pub(super) source: String,
    pub(super) target: String,
    pub(super) read_only: bool,
    relabel: bool,
}

impl Mount {
    /// `source:target:options`, for a mount that is relabelled: Docker can do that in no other form. It is avoided
    /// otherwise, since it cannot carry a colon, and makes the engine create a missing source as root.
    pub(super) fn short_form(&self) -> Option<String> {
        let access = if self.read_only { "ro," } else { "" };
        let has_colon = self.source.contains(':') || self.target.contains(':');
        (self.relabel && !has_colon).then(|| format!("{}:{}:{access}z", self.source, self.target))
    }
}

pub(super) fn owner(layout: &Layout) -> String {
    // The work directory may be reached through a link one day and directly the next.
    let work_dir = layout.work_dir().path();
    let work_dir = work_dir
        .canonicalize()
        .unwrap_or_else(|_| work_dir.to_owned());
    short_hash(format!("{} {}", work_dir.display(), layout.name()).as_bytes())
}

/// The labels of the cluster's network, which its containers have too.
pub(super) fn cluster_labels(layout: &Layout, dialect: &Dialect) -> Labels {
    let project = dialect
        .project_labels
        .iter()
        .map(|&label| (label.to_owned(), layout.project()));
    project.chain([(OWNER.to_owned(), owner(layout))]).collect()
}

impl Spec {
    pub(super) fn new(
        layout: &Layout,
        component: &Component,
        dialect: &Dialect,
        info: &Info,
    ) -> Self {
        let published = component
            .ports
            .iter()
            .filter(|port| port.host_port != 0)
            .map(|port| Published {
                host: SocketAddr::new(
                    port.host_ip.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST)),
                    port.host_port,
                ),
                inside: format!(
                    "{}/{}",
                    port.port,
                    port.protocol.as_deref().unwrap_or("tcp").to_lowercase()
                ),
            });
        let mounts = component.volumes.iter().map(|volume| Mount {
            source: volume.host_path.display().to_string(),
            target: volume.mount_path.clone(),
            read_only: volume.read_only,
            relabel: info.selinux
                && dialect.relabels
                && (volume.host_path.starts_with(layout.dir())
                    || !is_system_path(&volume.host_path)),
        });
        let mut spec = Self {
            name: layout.container(&component.name),
            image: component.image.clone().unwrap_or_default(),
            entrypoint: component.command.first().cloned(),
            args: component
                .command
                .iter()
                .skip(1)
                .chain(&component.args)
                .cloned()
                .collect(),
            network: layout.project(),
            labels: cluster_labels(layout, dialect),
            user: component
                .user
                .clone()
                .unwrap_or_else(|| owning_user(layout, info)),
            host_users: info.remaps_users,
            work_dir: component
                .work_dir
                .as_ref()
                .map(|path| path.display().to_string()),
            env: component
                .envs
                .iter()
                .map(|env| format!("{}={}", env.name, env.value))
                .collect(),
            ports: published.collect(),
            mounts: mounts.collect(),
        };
        spec.labels.insert(
            REVISION.to_owned(),
            short_hash(format!("{spec:?}").as_bytes()),
        );
        spec
    }
}

/// The container user who is the owner of the cluster's files, so that keys can stay private and data can be deleted.
fn owning_user(layout: &Layout, info: &Info) -> String {
    if info.rootless {
        return "0:0".to_owned();
    }
    match layout.dir().metadata() {
        Ok(directory) => format!("{}:{}", directory.uid(), directory.gid()),
        Err(_) => format!(
            "{}:{}",
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw()
        ),
    }
}

fn is_system_path(path: &Path) -> bool {
    SYSTEM_TREES.iter().any(|tree| path.starts_with(tree))
        || path.components().count() <= 2
        || std::env::home_dir().is_some_and(|home| home.starts_with(path))
}
