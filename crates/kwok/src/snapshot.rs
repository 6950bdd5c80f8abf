//! Saving a cluster to a file, and restoring it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kwok_api::config::expand_home;
use kwok_api::{Context as _, Error, ErrorKind, shell};
use kwok_client::Client;
use kwok_cluster::Watched;
use kwok_load::snapshot::{self, Archive, Purpose, RestoreSettings, SaveSettings, Secrets};

use crate::cluster::Cluster;
use crate::environment::Environment;
use crate::external::ExternalCluster;
use crate::{Result, simulation};

/// A snapshot file, and how to save and restore it. One value serves for both.
#[derive(Clone, Debug)]
#[must_use]
pub struct Snapshot {
    path: PathBuf,
    is_etcd: bool,
    filter: Vec<String>,
    direct: bool,
    replace: bool,
    as_saved: bool,
}

/// A YAML file of any cluster's objects, which [`Snapshot::yaml`] can restore. As `kwokctl snapshot export`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Export {
    pub(crate) path: PathBuf,
    pub(crate) settings: SaveSettings,
    /// A user and their groups.
    acting_as: Option<(String, Vec<String>)>,
}

/// What a new file holds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Saved {
    /// The objects in a YAML file. Those of an etcd snapshot are not counted.
    pub objects: Option<u64>,
    /// Each group, kind or object that was left out because it cannot be read, with the reason.
    pub unread: Vec<String>,
}

/// What became of a YAML snapshot's objects. Those of an etcd snapshot are not counted.
/// `Display` sums it up for people.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Restored {
    /// The objects that are now as the file has them.
    pub restored: u64,
    /// Those of them that already were, and so were not written.
    pub unchanged: u64,
    /// The objects that were left out on purpose.
    pub skipped: u64,
    summary: String,
}

impl fmt::Display for Restored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)
    }
}

impl Snapshot {
    /// An exact copy of the database. A restore replaces everything, and restarts the cluster.
    pub fn etcd(path: impl AsRef<Path>) -> Self {
        Self {
            is_etcd: true,
            ..Self::yaml(path)
        }
    }

    /// Objects as YAML, which move between clusters and Kubernetes versions. A restore adds to the
    /// cluster. A name that ends in `.gz` is compressed.
    pub fn yaml(path: impl AsRef<Path>) -> Self {
        Self {
            path: expand_home(path),
            is_etcd: false,
            filter: Vec::new(),
            direct: false,
            replace: false,
            as_saved: false,
        }
    }

    /// Only these resources of a YAML snapshot, such as `node` or `deployment.apps`.
    pub fn filter(mut self, resources: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.filter = names(resources);
        self
    }

    /// Restores a YAML snapshot straight to etcd, past admission, quota and the audit log.
    pub fn direct(mut self) -> Self {
        self.direct = true;
        self
    }

    /// In restoring a YAML snapshot, deletes and makes anew what cannot be changed back in place,
    /// such as a finished Job.
    pub fn replace(mut self) -> Self {
        self.replace = true;
        self
    }

    /// After a YAML snapshot's restore, its pods and unhealthy nodes keep their saved status until
    /// they are [healed](Cluster::heal).
    pub fn as_saved(mut self) -> Self {
        self.as_saved = true;
        self
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn warn_of_idle_filter(&self, environment: &Environment) {
        if self.is_etcd && !self.filter.is_empty() {
            let message = "--filter has no effect without --format k8s";
            environment.reporter.warn(message);
        }
    }

    fn check_save(&self, environment: &Environment) -> Result<()> {
        self.warn_of_idle_filter(environment);
        if self.path == Path::new("-") {
            let message = "a snapshot is saved to a file, so that it is whole or absent";
            return Err(Error::of(ErrorKind::Input, message).hint("name one with --path"));
        }
        Ok(())
    }

    fn check_restore(&self, environment: &Environment) -> Result<()> {
        self.warn_of_idle_filter(environment);
        let message = match (self.is_etcd, self.direct, self.replace) {
            (true, true, _) => "--direct needs --format k8s",
            (true, _, true) => "--replace needs --format k8s; an etcd snapshot replaces everything",
            (true, ..) if self.as_saved => "--as-saved needs --format k8s",
            _ => return Ok(()),
        };
        Err(Error::of(ErrorKind::Input, message))
    }

    async fn read(&self, environment: &Environment, ahead: Duration) -> Result<Archive> {
        let _task = environment.reporter.begin("Checking the snapshot");
        let path = self.path.clone();
        let read = tokio::task::spawn_blocking(move || Archive::open_ahead_by(&path, ahead));
        Ok(read.await.context("cannot read the snapshot")??)
    }
}

impl Export {
    /// A name that ends in `.gz` is compressed.
    pub fn yaml(path: impl AsRef<Path>) -> Self {
        let mut settings = SaveSettings::default();
        settings.purpose = Purpose::Export(Secrets::Redact);
        settings.pages_ahead = Self::PAGES_AHEAD.into();
        Self {
            path: expand_home(path),
            settings,
            acting_as: None,
        }
    }

    /// Only these resources, such as `node` or `deployment.apps`.
    pub fn filter(mut self, resources: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.filter = names(resources);
        self
    }

    /// Keeps the values of Secrets, which are otherwise left out.
    pub fn include_secrets(mut self) -> Self {
        self.settings.purpose = Purpose::Export(Secrets::Include);
        self
    }

    /// Reads the cluster as this user.
    pub fn impersonate(mut self, user: &str, groups: &[&str]) -> Self {
        self.acting_as = Some((user.to_owned(), names(groups.iter().copied())));
        self
    }

    pub(crate) fn acting(&self, client: Client) -> Client {
        match &self.acting_as {
            Some((user, groups)) => client.impersonating(user, groups),
            None => client,
        }
    }
}

/// For kwokctl.
#[doc(hidden)]
impl Export {
    pub const PAGES_AHEAD: u16 = 10;

    pub fn default_page_size() -> u32 {
        SaveSettings::default().page_size
    }

    pub fn pages(mut self, size: u32, ahead: u16) -> Self {
        (self.settings.page_size, self.settings.pages_ahead) = (size, ahead.into());
        self
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Cluster {
    /// Saves the cluster to a new file, which appears whole or not at all. One that exists is refused.
    pub async fn save(&self, snapshot: &Snapshot) -> Result<Saved> {
        snapshot.check_save(&self.environment)?;
        if snapshot.is_etcd {
            let cluster = self.open().await?;
            let save = cluster.save_etcd_snapshot(&snapshot.path);
            cluster.watching(Watched::Store, save).await?;
            return Ok(Saved::default());
        }
        let mut settings = SaveSettings::default();
        settings.filter.clone_from(&snapshot.filter);
        let (cluster, client) = self.connect().await?;
        let (_hold, offset) = self.hold_clock()?;
        settings.clock_offset = offset;
        let save = save_objects(&self.environment, &client, &snapshot.path, &settings);
        cluster.watching(Watched::Api, save).await
    }

    /// Restores the cluster, and returns once it is ready again. It is safe to repeat.
    ///
    /// If an etcd snapshot fails, the old data is put back. If some objects of a YAML snapshot do,
    /// the error is [`ErrorKind::Incomplete`].
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<Restored> {
        snapshot.check_restore(&self.environment)?;
        self.refuse_foreign_restore()?;
        if !snapshot.is_etcd {
            return Box::pin(self.restore_objects(snapshot)).await;
        }
        let mut cluster = self.lock().await?;
        cluster
            .restore_etcd_snapshot(&snapshot.path, self.wait)
            .await?;
        Ok(Restored {
            summary: "everything restored".to_owned(),
            ..Restored::default()
        })
    }

    /// A cluster that cannot be read is left for the restore itself to report.
    fn refuse_foreign_restore(&self) -> Result<()> {
        let what = "a restore stops controllers and overwrites objects, so it";
        self.inspect()
            .map_or(Ok(()), |cluster| cluster.require_own(what))
    }

    /// The controllers are paused meanwhile, so that they act on no half of the objects.
    async fn restore_objects(&self, snapshot: &Snapshot) -> Result<Restored> {
        let reporter = &self.environment.reporter;
        let (cluster, client) = self.connect().await?;
        let mut settings = RestoreSettings::default();
        settings.filter.clone_from(&snapshot.filter);
        settings.replace = snapshot.replace;
        settings.as_saved = snapshot.as_saved;
        let (_hold, offset) = self.hold_clock()?;
        let archive = snapshot.read(&self.environment, offset).await?;
        if snapshot.direct {
            let offset = cluster.clock()?.map(|_| offset.max(archive.clock_offset()));
            let direct = simulation::direct(&cluster, reporter)?;
            settings.direct = Some(direct.ahead_by(offset.unwrap_or_default()));
        }

        let mut cluster = self.lock().await?;
        let deletions =
            snapshot::wait_for_deletions(&client, &archive, &settings, self.wait, reporter);
        cluster.watching(Watched::Api, deletions).await?;
        let paused = async {
            cluster.pause().await?;
            if cluster.has_operators() && !Box::pin(archive.needs_webhooks(&client)).await? {
                Box::pin(cluster.pause_operators()).await?;
            }
            self.catch_up(&cluster, archive.clock_offset()).await
        };
        let restored = match paused.await {
            Ok(()) => {
                let restore = snapshot::restore_objects(&client, &archive, &settings, reporter);
                cluster.watching(Watched::Api, restore).await
            }
            Err(error) => Err(error),
        };
        let resumed = cluster.resume().await;
        let counts = restored?.complete()?;
        resumed?;
        Ok(Restored {
            restored: counts.restored,
            unchanged: counts.unchanged,
            skipped: counts.skipped,
            summary: counts.to_string(),
        })
    }

    #[doc(hidden)]
    pub fn describe_save(&self, snapshot: &Snapshot) -> Result<String> {
        snapshot.check_save(&self.environment)?;
        let (cluster, path) = (self.inspect()?, &snapshot.path);
        match snapshot.is_etcd {
            true => cluster.describe_etcd_save(path),
            false => Ok(shell::comment(format_args!(
                "Save objects to {}",
                path.display()
            ))),
        }
    }

    #[doc(hidden)]
    pub async fn describe_restore(&self, snapshot: &Snapshot) -> Result<String> {
        snapshot.check_restore(&self.environment)?;
        self.refuse_foreign_restore()?;
        if snapshot.is_etcd {
            return Ok(self.inspect()?.describe_etcd_restore(&snapshot.path));
        }
        let count = snapshot
            .read(&self.environment, Duration::ZERO)
            .await?
            .objects();
        Ok(shell::comment(format_args!(
            "Pause the controllers\nRestore {count} objects from {}\nResume the controllers",
            snapshot.path.display()
        )))
    }
}

impl ExternalCluster {
    /// Saves the cluster's objects to a new file. It only reads the cluster.
    pub async fn export(&self, export: &Export) -> Result<Saved> {
        let client = export.acting(self.client().await?);
        save_objects(&self.environment, &client, &export.path, &export.settings).await
    }
}

async fn save_objects(
    environment: &Environment,
    client: &Client,
    path: &Path,
    settings: &SaveSettings,
) -> Result<Saved> {
    let saved = snapshot::save_objects(client, path, settings, &environment.reporter).await?;
    Ok(Saved {
        objects: Some(saved.objects),
        unread: saved.unread,
    })
}

fn names(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    let names = names.into_iter().map(Into::into);
    names.filter(|name: &String| !name.is_empty()).collect()
}
