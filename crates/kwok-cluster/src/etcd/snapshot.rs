//! Snapshots in etcd's own format.
//!
//! A restore keeps the old data in `etcd-old` until the new data serves. While that directory exists,
//! it is the cluster's real data.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use ring::digest;

use crate::artifacts::Program;
use crate::checkpoint::checkpoint;
use crate::cluster::flag;
use crate::error::Context;
use crate::health::Status;
use crate::names::ETCD;
use crate::record::Phase;
use crate::{Cluster, Error, Locked, Result, files};

/// Where a bbolt database, which a snapshot is, has its signature.
const MAGIC: (std::ops::Range<usize>, u32) = (16..20, 0xED0C_DAED);
/// More revisions than a cluster makes between a snapshot and its restore.
const REVISION_BUMP: u64 = 1_000_000_000;

impl Cluster {
    /// The file appears whole, checked and private, or not at all. An existing file is refused.
    pub async fn save_etcd_snapshot(&self, path: &Path) -> Result<()> {
        let path = files::absolute(path)?;
        let exists = || {
            Error::new(format!("{} already exists", path.display()))
                .hint("choose another --path, or remove it")
        };
        if path.symlink_metadata().is_ok() {
            return Err(exists());
        }
        if self.status().await.contains(&(ETCD, Status::Stopped)) {
            return Err(Error::new("etcd is stopped").hint(format!(
                "start it with: {}",
                self.layout.command("start cluster")
            )));
        }
        let _step = self.progress.begin("Saving the snapshot");
        let failed = format!("cannot write {}", path.display());
        let scratch = scratch_dir(path.parent().unwrap_or(&path)).context(&failed)?;
        let part = scratch.path().join("snapshot.db");
        let mut etcdctl = self.etcdctl().await?;
        etcdctl.args(["snapshot", "save"]).arg(&part);
        run(etcdctl).await.context(&failed)?;
        verify(&part, "").await?;
        fs_err::set_permissions(&part, std::fs::Permissions::from_mode(0o600))?;
        match tempfile::TempPath::try_from_path(part)?.persist_noclobber(&path) {
            Err(refused) if refused.error.kind() == std::io::ErrorKind::AlreadyExists => {
                Err(exists())
            }
            persisted => persisted.map_err(|refused| refused.error).context(failed),
        }
    }

    pub fn describe_etcd_save(&self, path: &Path) -> Result<String> {
        Ok(format!(
            "etcdctl \\\n  --endpoints={} \\\n  snapshot \\\n  save \\\n  {}\n",
            self.etcd()?.url,
            path.display()
        ))
    }

    pub fn describe_etcd_restore(&self, path: &Path) -> String {
        let [path, data, old] = [path, &self.layout.etcd_data(), &self.old_data()]
            .map(|path| path.display().to_string());
        let (stop, start) = (self.describe_stop(), self.describe_start());
        format!(
            "# Check and unpack {path} to {data}-new\n{stop}mv {data} {old}\nmv {data}-new {data}\n{start}rm -rf {old}\n"
        )
    }

    fn old_data(&self) -> PathBuf {
        self.layout.join("etcd-old")
    }

    /// Holds unpacked and discarded data, none of which is needed after its command.
    fn scratch(&self) -> PathBuf {
        self.layout.join("etcd-scratch")
    }

    async fn unpack(&self, snapshot: &Path) -> Result<PathBuf> {
        let version = self
            .etcd_version()
            .map_or((u64::MAX, 0), |version| (version.minor, version.patch));
        let mut tool = match version {
            (..6, _) => {
                self.etcd_tool(Program::ETCDCTL, &self.options().etcdctl_binary)
                    .await?
            }
            _ => {
                self.etcd_tool(Program::ETCDUTL, &self.options().etcdutl_binary)
                    .await?
            }
        };
        // A tool that outlived a killed restore may still be writing to the last such directory.
        files::create_private_dir(&self.scratch())?;
        let data = scratch_dir(&self.scratch())?.keep().join("etcd");
        tool.args(["snapshot", "restore"])
            .arg(snapshot)
            .arg("--data-dir")
            .arg(&data);
        for name in ["name", "initial-cluster", "initial-advertise-peer-urls"] {
            tool.args(flag(self.component(ETCD)?, name).map(|value| format!("--{name}={value}")));
        }
        // Then clients that watched the old data list again, where they would wait for revisions long past.
        if version >= (5, 10) {
            tool.args([
                &format!("--bump-revision={REVISION_BUMP}"),
                "--mark-compacted",
            ]);
        }
        run(tool)
            .await
            .context(format_args!("cannot unpack {}", snapshot.display()))?;
        fs_err::set_permissions(&data, std::fs::Permissions::from_mode(0o700))?;
        Ok(data)
    }

    async fn swap_in(&self, data: &Path, wait: Duration) -> Result<()> {
        let reached = |step| checkpoint(step, &self.progress);
        reached("unpacked").await;
        self.stop_all().await?;
        reached("stopped").await;
        fs_err::rename(self.layout.etcd_data(), self.old_data())?;
        reached("set-aside").await;
        fs_err::rename(data, self.layout.etcd_data())?;
        self.bring_up(wait).await?;
        reached("serving").await;
        fs_err::rename(self.old_data(), self.scratch().join("discarded"))?;
        reached("committed").await;
        Ok(())
    }

    /// Puts the old data back unless the new had come to serve, and starts the cluster.
    pub(crate) async fn recover_from_restore(&mut self) -> Result<()> {
        if self.old_data().exists() {
            self.stop_all().await?;
            files::remove(&self.layout.etcd_data())?;
            fs_err::rename(self.old_data(), self.layout.etcd_data())?;
        }
        self.clear_scratch();
        self.resume().await
    }

    fn clear_scratch(&self) {
        // What cannot go now goes with the next restore, or with the cluster.
        let _ = files::remove(&self.scratch());
    }
}

impl Locked {
    /// Replaces the cluster's data and restarts it. On any failure the old data is back in place.
    pub async fn restore_etcd_snapshot(&mut self, path: &Path, wait: Duration) -> Result<()> {
        let path = files::absolute(path)?;
        let cluster = &mut self.cluster;
        let step = cluster
            .progress
            .begin("Checking and unpacking the snapshot");
        verify(&path, &cluster.etcd()?.prefix).await?;
        cluster.clear_scratch();
        let data = cluster
            .unpack(&path)
            .await
            .inspect_err(|_| cluster.clear_scratch())?;
        drop(step);
        cluster
            .enter(Phase::Restoring)
            .inspect_err(|_| cluster.clear_scratch())?;
        if let Err(error) = cluster.swap_in(&data, wait).await {
            let error = error.during("the snapshot was not restored");
            return Err(match cluster.recover_from_restore().await {
                Ok(()) => error.hint("the cluster runs on the data that it had before"),
                Err(stuck) => error.hint(format!(
                    "the old data is kept, but the cluster did not start on it either: {stuck}"
                )),
            });
        }
        cluster.clear_scratch();
        cluster.enter(Phase::Created)
    }
}

fn scratch_dir(parent: &Path) -> std::io::Result<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix(".kwok-")
        .permissions(std::fs::Permissions::from_mode(0o700))
        .tempdir_in(parent)
}

async fn run(command: Command) -> Result<()> {
    let mut command = tokio::process::Command::from(command);
    let output = command
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let reason = said
        .lines()
        .rfind(|line| line.starts_with("Error") || line.starts_with("panic"));
    Err(Error::new(
        reason.unwrap_or(said.trim()).trim_start_matches("Error: "),
    ))
}

/// Checks a whole snapshot: its signature, its checksum, and that it holds a cluster under `prefix`.
async fn verify(path: &Path, prefix: &str) -> Result<()> {
    let (path, prefix) = (path.to_owned(), prefix.to_owned());
    tokio::task::spawn_blocking(move || verify_file(&path, &prefix))
        .await
        .context("cannot check the snapshot")?
}

fn verify_file(path: &Path, prefix: &str) -> Result<()> {
    const CHUNK: u64 = 1 << 20;
    let mut file = fs_err::File::open(path)?;
    let mut left = file
        .metadata()?
        .len()
        .saturating_sub(digest::SHA256_OUTPUT_LEN as u64);
    let landmark = format!("{}/namespaces/kube-system", prefix.trim_end_matches('/'));
    let (mut hash, mut window, mut has_landmark) =
        (digest::Context::new(&digest::SHA256), Vec::new(), false);
    let mut is_database = false;
    loop {
        let carried = window.len();
        let read = (&mut file).take(left.min(CHUNK)).read_to_end(&mut window)?;
        is_database |= carried == 0 && window.get(MAGIC.0) == Some(&MAGIC.1.to_ne_bytes());
        if read == 0 || !is_database {
            break;
        }
        left -= read as u64;
        hash.update(&window[carried..]);
        has_landmark = has_landmark || memchr::memmem::find(&window, landmark.as_bytes()).is_some();
        window.drain(..window.len().saturating_sub(landmark.len()));
    }
    let shown = path.display();
    if !is_database {
        return Err(Error::new(format!("{shown} is not an etcd snapshot"))
            .hint("for a YAML snapshot, pass --format k8s"));
    }
    let mut checksum = Vec::new();
    file.read_to_end(&mut checksum)?;
    if checksum != hash.finish().as_ref() {
        return Err(Error::new(format!(
            "{shown} is cut off or damaged: its checksum does not match"
        ))
        .hint("copy it again from where it was saved"));
    }
    if !has_landmark {
        return Err(Error::new(format!(
            "{shown} holds no Kubernetes cluster under the etcd prefix {prefix}"
        ))
        .hint("create the cluster with the --etcd-prefix that the snapshot was saved under"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_snapshot_of_a_cluster_passes() {
        let mut whole = vec![0; 2 << 20];
        whole[MAGIC.0].copy_from_slice(&MAGIC.1.to_ne_bytes());
        // Across the border of two reads.
        let key = b"/registry/namespaces/kube-system";
        whole[(1 << 20) - 9..][..key.len()].copy_from_slice(key);
        whole.extend(digest::digest(&digest::SHA256, &whole).as_ref().to_vec());
        let mut flipped = whole.clone();
        flipped[5000] = 1;

        let file = tempfile::NamedTempFile::new().unwrap();
        let verdict = |bytes: &[u8], prefix| {
            std::fs::write(&file, bytes).unwrap();
            verify_file(file.path(), prefix)
                .map_or_else(|error| error.to_string(), |()| "passes".to_owned())
        };
        assert_eq!(verdict(&whole, "/registry"), "passes");
        assert!(verdict(&whole, "/other").contains("no Kubernetes cluster"));
        assert!(verdict(&flipped, "/registry").contains("cut off or damaged"));
        assert!(verdict(&whole[..1 << 20], "/registry").contains("cut off or damaged"));
        assert!(verdict(b"", "/registry").contains("not an etcd snapshot"));
        assert!(verdict(&b"kind: Pod\n".repeat(50), "/registry").contains("not an etcd snapshot"));
    }
}
