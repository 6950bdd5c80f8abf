//! Restoring a snapshot in etcd's own format.
//!
//! The old data is kept until the new data serves. Until then `etcd-old` exists, and is the cluster's real
//! data or, if that is in an engine volume, a file with the volume's name. On a kind node the data stays there,
//! and the file is empty.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kwok_api::kwokctl::policy::Role;
use kwok_api::kwokctl::{Component, Volume};
use kwok_api::{Context, shell};
use kwok_client::etcd::Etcd;

use crate::artifacts::Need;
use crate::checkpoint::checkpoint;
use crate::components::flag;
use crate::etcd::{database, file, tools};
use crate::names::ETCD;
use crate::record::Phase;
use crate::runtime::volumes;
use crate::{Cluster, Locked, Result, files};

/// How far a restore goes past the last revision known: more than a cluster can have made since.
const REVISION_GAP: u64 = 1_000_000_000;
/// Holds the revision at which the last restore started the cluster.
const REVISION_FILE: &str = "etcd-revision";
const REVISION_LIMIT: Duration = Duration::from_secs(5);
/// The container that unpacks a snapshot into an engine volume.
const UNPACKER: &str = "etcd-restore";

enum Data {
    Directory(PathBuf),
    Volume(String),
    /// On a kind node, beside the data in use.
    Staged,
}

impl Locked {
    /// Replaces the cluster's data and restarts it. On any failure the old data is back in place.
    pub async fn restore_etcd_snapshot(&mut self, path: &Path, wait: Duration) -> Result<()> {
        let path = files::absolute(path)?;
        let cluster = &mut self.cluster;
        let task = cluster
            .reporter()
            .begin("Checking and unpacking the snapshot");
        let offset = file::verify(&path, &cluster.etcd()?.prefix).await?;
        cluster.clear_scratch().await;
        let unpacked = cluster.unpack(&path).await;
        drop(task);
        let data = match unpacked.and_then(|data| cluster.enter(Phase::Restoring).map(|()| data)) {
            Ok(data) => data,
            Err(error) => {
                cluster.clear_scratch().await;
                return Err(error.during(format_args!("cannot unpack {}", path.display())));
            }
        };
        if let Err(error) = cluster.swap_in(data, offset, wait).await {
            let error = error.during("the snapshot was not restored");
            return Err(match cluster.recover_from_restore().await {
                Ok(()) => error.hint("the cluster runs on the data that it had before"),
                Err(stuck) => error.hint(format!(
                    "the old data is kept, but the cluster did not start on it either: {stuck}"
                )),
            });
        }
        cluster.clear_scratch().await;
        cluster.enter(Phase::Created)
    }
}

impl Cluster {
    pub fn describe_etcd_restore(&self, path: &Path) -> String {
        let (stop, start) = (self.describe_stop(), self.describe_start());
        let unpack = |place: &str| {
            shell::comment(format_args!(
                "Check and unpack {} to {place}",
                path.display()
            ))
        };
        if let Some(node) = &self.backends.node {
            let unpack = unpack(&format!("the node {}", node.name()));
            return format!(
                "{unpack}# Stop every component\n# Put it in place of /var/lib/etcd\n{start}"
            );
        }
        if let Some(volume) = self.etcd_volume() {
            let (unpack, old) = (unpack("a new volume"), &volume.name);
            return format!("{unpack}{stop}# Put it in place of {old}\n{start}# Remove {old}\n");
        }
        let (data, new) = (self.layout.etcd_data(), self.layout.join("etcd-new"));
        let unpack = unpack(&new.display().to_string());
        let [data, new, old] = [data, new, self.old_data()].map(shell::path);
        format!("{unpack}{stop}mv {data} {old}\nmv {new} {data}\n{start}rm -rf {old}\n")
    }

    /// Puts the old data back unless the new had come to serve, and starts the cluster.
    pub(crate) async fn recover_from_restore(&mut self) -> Result<()> {
        let old = self.old_data();
        if old.exists() {
            self.let_go_of_data().await?;
            if let Some(node) = &self.backends.node {
                node.put_etcd_data_back().await?;
                files::remove(&old)?;
            } else if old.is_dir() {
                files::remove(&self.layout.etcd_data())?;
                fs_err::rename(old, self.layout.etcd_data())?;
            } else {
                self.use_volume(fs_err::read_to_string(&old)?)?;
                files::remove(&old)?;
            }
        }
        self.clear_scratch().await;
        self.resume().await
    }

    fn old_data(&self) -> PathBuf {
        self.layout.join("etcd-old")
    }

    /// Holds unpacked and discarded data, none of which is needed after its command.
    fn scratch(&self) -> PathBuf {
        self.layout.join("etcd-scratch")
    }

    /// The engine volume that etcd's data is in, if it is not in the cluster's directory.
    fn etcd_volume(&self) -> Option<&Volume> {
        let mounts = &self.component(ETCD).ok()?.volumes;
        mounts.iter().find(|volume| volumes::is_in_engine(volume))
    }

    fn use_volume(&mut self, name: String) -> Result<()> {
        let components = self.config.components.iter_mut();
        components
            .filter(|component| component.name == ETCD)
            .flat_map(|etcd| &mut etcd.volumes)
            .filter(|volume| volumes::is_in_engine(volume))
            .for_each(|volume| volume.name.clone_from(&name));
        self.rewrite_config()
    }

    /// The highest revision that a client can have seen, give or take [`REVISION_GAP`]. A cluster that is
    /// being restored may be stopped, or its data damaged, so no source is relied on.
    async fn revision_reached(&self) -> Result<u64> {
        let mut current = None;
        if self.etcd_runs().await? {
            let etcd = Etcd::new(self.etcd()?);
            let status = tokio::time::timeout(REVISION_LIMIT, etcd.status()).await;
            current = status.ok().and_then(|status| Some(status.ok()?.revision));
        }
        let stored = || {
            let database = self.layout.etcd_data().join("member/snap/db");
            Some(database::revisions(&database).ok()?.current)
        };
        let noted = std::fs::read_to_string(self.layout.join(REVISION_FILE)).unwrap_or_default();
        let last_restore = noted.trim().parse().ok();
        Ok(current.or_else(stored).max(last_restore).unwrap_or(0))
    }

    /// Makes the data start past every revision so far, with all before it compacted. Then a client that holds a
    /// watch is told to list again, where it would wait in silence for revisions that it has seen already.
    ///
    /// Gives the file to unpack, which may be a copy in `scratch`, and the flags to unpack it with.
    async fn advance_revision(
        &self,
        snapshot: &Path,
        scratch: &Path,
    ) -> Result<(PathBuf, Vec<String>)> {
        let saved = database::revisions(snapshot).ok();
        let reached = self.revision_reached().await?;
        let revision =
            (reached.max(saved.map_or(0, |saved| saved.current))).saturating_add(REVISION_GAP);
        files::write_private(&self.layout.join(REVISION_FILE), format!("{revision}\n"))?;

        let can_bump = tools::can_bump_revision(self.etcd_version().as_ref());
        let mut file = snapshot.to_owned();
        // An engine in a virtual machine may see nothing but the cluster's directory.
        if !can_bump || self.etcd_volume().is_some() {
            file = scratch.join("snapshot.db");
            fs_err::copy(snapshot, &file)?;
            fs_err::set_permissions(&file, PermissionsExt::from_mode(0o600))?;
        }
        if can_bump {
            let bump = revision - saved.map_or(0, |saved| saved.written);
            let flags = [format!("--bump-revision={bump}"), "--mark-compacted".into()];
            return Ok((file, flags.into()));
        }
        match database::set_revision(&file, revision) {
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                self.reporter().warn(format_args!(
                    "the snapshot's revision cannot be moved ahead: {error}. Restart your clients of this cluster, or their watches will stay silent"
                ));
            }
            moved => moved?,
        }
        Ok((file, vec!["--skip-hash-check".to_owned()]))
    }

    async fn unpack(&self, snapshot: &Path) -> Result<Data> {
        // A tool that outlived a killed restore may still be writing to the last such directory.
        files::create_private_dir(&self.scratch())?;
        let scratch = tempfile::tempdir_in(self.scratch())?.keep();
        let (file, mut flags) = self.advance_revision(snapshot, &scratch).await?;
        for name in ["name", "initial-cluster", "initial-advertise-peer-urls"] {
            flags
                .extend(flag(self.component(ETCD)?, name).map(|value| format!("--{name}={value}")));
        }
        if let Some(volume) = self.etcd_volume() {
            return self.unpack_in_engine(file, flags, volume).await;
        }
        let data = scratch.join("etcd");
        let restorer = tools::restorer(self.etcd_version().as_ref());
        let mut tool = self.etcd_tool(restorer).await?;
        tool.args(["snapshot", "restore"]).arg(file).args(flags);
        tool.arg("--data-dir").arg(&data);
        tools::run(tool).await?;
        fs_err::set_permissions(&data, PermissionsExt::from_mode(0o700))?;
        let Some(node) = &self.backends.node else {
            return Ok(Data::Directory(data));
        };
        node.boot().await?;
        node.stage_etcd_data(&data).await.map(|()| Data::Staged)
    }

    /// Runs the tool in a container, since not every engine can copy files into a volume.
    async fn unpack_in_engine(
        &self,
        file: PathBuf,
        flags: Vec<String>,
        old: &Volume,
    ) -> Result<Data> {
        let (etcd, artifacts) = (self.component(ETCD)?, self.artifacts()?);
        let restorer = tools::restorer(self.etcd_version().as_ref());
        let mut need = Need::from(self.etcd_tool_request(restorer)?);
        // A published image has the tools on its PATH, as it has etcd. One that we built has etcd alone.
        if etcd.command == [ETCD] && need.request.explicit().is_none() {
            need.image.clone_from(&etcd.image);
        } else {
            let native = artifacts.get(&need.request).await?.path;
            need.request.location = Some(native.display().to_string());
        }
        let runtime = self.backends.of(etcd);
        let tool = runtime
            .provide(&[need], &artifacts)
            .await?
            .pop()
            .unwrap_or_default();
        let name = volumes::new_name(&self.layout, ETCD);
        let snapshot = Volume {
            host_path: file,
            mount_path: "/snapshot.db".to_owned(),
            read_only: true,
            ..Volume::default()
        };
        let mut args = vec![
            "snapshot".to_owned(),
            "restore".to_owned(),
            snapshot.mount_path.clone(),
        ];
        args.extend(flags);
        args.extend(flag(etcd, "data-dir").map(|directory| format!("--data-dir={directory}")));
        let unpacker = Component {
            name: UNPACKER.to_owned(),
            image: tool.image,
            command: tool.command,
            args,
            volumes: vec![
                snapshot,
                Volume {
                    name: name.clone(),
                    ..old.clone()
                },
            ],
            ..Component::default()
        };
        let output = runtime.run_once(&unpacker).await?;
        output.map_err(|output| tools::failure(&output))?;
        Ok(Data::Volume(name))
    }

    /// A container may go on seeing the directory that it was made with, so etcd's is made anew.
    async fn let_go_of_data(&self) -> Result<()> {
        if let Some(node) = &self.backends.node {
            // Its files are within reach only while it runs.
            node.boot().await?;
            let components = self.component_set();
            components
                .stop(components.by_role(|role| role != Role::Store))
                .await?;
            return components
                .stop(components.by_role(|role| role == Role::Store))
                .await;
        }
        self.stop_all().await?;
        let etcd = self.component(ETCD)?;
        self.backends.of(etcd).discard(ETCD).await
    }

    async fn swap_in(&mut self, data: Data, offset: Duration, wait: Duration) -> Result<()> {
        let reporter = self.reporter().clone();
        let reached = |step| checkpoint(step, &reporter);
        reached("unpacked").await;
        self.let_go_of_data().await?;
        reached("stopped").await;
        if let Some(clock) = self.clock_behind(offset)? {
            clock.raise_offset(offset)?;
        }
        match self.etcd_volume() {
            Some(volume) => files::write_private(&self.old_data(), &volume.name)?,
            None if self.backends.node.is_some() => files::write_private(&self.old_data(), "")?,
            None => {
                // A restore is also the way back for data that was removed.
                files::create_private_dir(&self.layout.etcd_data())?;
                fs_err::rename(self.layout.etcd_data(), self.old_data())?;
            }
        }
        reached("set-aside").await;
        match data {
            Data::Directory(data) => fs_err::rename(data, self.layout.etcd_data())?,
            Data::Volume(name) => self.use_volume(name)?,
            Data::Staged => {
                if let Some(node) = &self.backends.node {
                    node.swap_etcd_data().await?;
                }
            }
        }
        self.start_all(wait).await?;
        reached("serving").await;
        fs_err::rename(self.old_data(), self.scratch().join("discarded"))
            .context("cannot discard the old data")?;
        reached("committed").await;
        Ok(())
    }

    /// What cannot go now goes with the next restore, or with the cluster.
    async fn clear_scratch(&self) {
        if let (Some(_), Ok(etcd)) = (self.etcd_volume(), self.component(ETCD)) {
            let runtime = self.backends.of(etcd);
            let _ = runtime.discard(UNPACKER).await;
            let _ = runtime.prune_volumes(self.components()).await;
        }
        if let Some(node) = &self.backends.node {
            let _ = node.discard_spare_etcd_data().await;
        }
        let _ = files::remove(&self.scratch());
    }
}
