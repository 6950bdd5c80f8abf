//! A component as a container.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kwok_api::ErrorKind;
use kwok_api::kwokctl::{Component, Volume};

use super::dialect::Dialect;
use super::replies::{Info, Labels};
use crate::artifacts::short_hash;
use crate::runtime::volumes;
use crate::{Error, Layout, Result, files};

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
    /// An absolute path, or the name of an engine volume.
    pub(super) source: String,
    pub(super) target: String,
    pub(super) read_only: bool,
    relabel: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Restart {
    UnlessStopped,
    Never,
}

/// Engines count a grace in whole seconds.
pub(super) fn seconds(grace: Duration) -> i32 {
    grace.as_secs_f64().ceil() as i32
}

impl Mount {
    pub(super) fn is_volume(&self) -> bool {
        !self.source.starts_with('/')
    }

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
            source: match volumes::is_in_engine(volume) {
                true => volume.name.clone(),
                false => {
                    let link = link_to(layout, volume, dialect);
                    link.as_ref()
                        .unwrap_or(&volume.host_path)
                        .display()
                        .to_string()
                }
            },
            target: volume.mount_path.clone(),
            read_only: volume.read_only,
            relabel: info.selinux
                && dialect.relabels
                && !volumes::is_in_engine(volume)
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
                .unwrap_or_else(|| owning_user(layout, component, info)),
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

    /// The names of its engine volumes.
    pub(super) fn volumes(&self) -> impl Iterator<Item = &str> {
        let volumes = self.mounts.iter().filter(|mount| mount.is_volume());
        volumes.map(|mount| mount.source.as_str())
    }
}

/// The link through which a path is mounted, if the engine cannot take the path itself.
fn link_to(layout: &Layout, volume: &Volume, dialect: &Dialect) -> Option<PathBuf> {
    let path = volume.host_path.as_os_str().as_encoded_bytes();
    (!dialect.quotes_mounts && path.contains(&b':'))
        .then(|| layout.join("mounts").join(short_hash(path)))
}

pub(super) fn link_mounts(layout: &Layout, component: &Component, dialect: &Dialect) -> Result<()> {
    for volume in component.volumes.iter().filter(|_| !dialect.quotes_mounts) {
        let refuse = |path: &str, way_out| {
            let message = format!(
                "{} cannot mount a path with a colon: {path}",
                dialect.executable
            );
            Err(Error::of(ErrorKind::Unsupported, message).hint(way_out))
        };
        if volume.mount_path.contains(':') {
            return refuse(&volume.mount_path, "choose another mountPath");
        }
        let Some(link) = link_to(layout, volume, dialect) else {
            continue;
        };
        if link.to_string_lossy().contains(':') {
            return refuse(
                &layout.dir().to_string_lossy(),
                "set KWOK_WORKDIR to another directory",
            );
        }
        files::create_private_dir(&layout.join("mounts"))?;
        match fs_err::os::unix::fs::symlink(&volume.host_path, link) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
            linked => linked?,
        }
    }
    Ok(())
}

/// The container user who is the owner of the cluster's files, so that keys can stay private and data can be deleted.
fn owning_user(layout: &Layout, component: &Component, info: &Info) -> String {
    let mounts = || component.volumes.iter().filter(|volume| !volume.read_only);
    // A new engine volume is root's. So is what earlier versions wrote under WSL, and it must stay usable.
    let has_files_of_root = |volume: &Volume| {
        let mut entries = volume.host_path.read_dir().into_iter().flatten().flatten();
        volume.host_path.starts_with(layout.dir())
            && entries.any(|entry| entry.metadata().is_ok_and(|file| file.uid() == 0))
    };
    if info.rootless
        || mounts().any(volumes::is_in_engine)
        || (info.is_desktop_on_wsl && mounts().any(has_files_of_root))
    {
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
        || kwok_api::config::home_dir().is_some_and(|home| home.starts_with(path))
}
