//! Everything that changes a cluster. Each change holds the cluster's lock and first notes its phase in
//! the record, so that the next command can finish or undo it.

mod create;
mod credentials;
mod delete;
mod describe;
mod differences;
mod ephemeral;
mod etcd;
mod inputs;
mod paused;
mod planner;
mod published;
mod reaper;
mod restore;
mod spec;
mod steps;
#[cfg(test)]
mod tests;
mod untaint;

use std::ops::Deref;
use std::time::Duration;

use kwok_api::kwokctl::policy::Role;

pub use self::create::Created;
pub use self::delete::Deletion;
pub use self::describe::{Artifact, list_artifacts, list_artifacts_with};
pub use self::ephemeral::reap;
pub use self::reaper::REAPER_COMMAND;
pub use self::spec::ClusterSpec;
use crate::components::startup::Startup;
use crate::lock::Lock;
use crate::record::{Phase, Record};
use crate::{Cluster, Layout, Provider, Result, files};

/// How long a cluster may take to become ready, unless the user says.
pub const DEFAULT_WAIT: Duration = Duration::from_secs(120);

/// A cluster that no other command is changing.
pub struct Locked {
    pub(crate) cluster: Cluster,
    _lock: Lock,
    _hold: Option<kwok_clock::Hold>,
}

impl Deref for Locked {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Locked {
    /// Starts whatever is stopped, and returns once everything is ready.
    pub async fn start(&self, wait: Duration) -> Result<()> {
        self.start_all(wait).await
    }

    /// Stops everything, and keeps the data.
    pub async fn stop(&self) -> Result<()> {
        let _step = self.reporter().begin("Stopping the cluster");
        self.stop_all().await
    }

    /// Stops everything that acts on objects, and leaves the API up. If [`Self::resume`] is never
    /// reached, the next command starts them again.
    pub async fn pause(&mut self) -> Result<()> {
        self.cluster.enter(Phase::Paused)?;
        let components = self.component_set();
        let mut controllers = components.by_role(Role::acts_on_objects);
        controllers.retain(|it| !components.is_operator(it));
        components.stop(controllers).await
    }

    pub async fn resume(&mut self) -> Result<()> {
        self.cluster.end_pause().await
    }
}

impl Cluster {
    pub(crate) fn enter(&mut self, phase: Phase) -> Result<()> {
        self.record.enter(phase, &self.layout)
    }

    /// The phase ends even if the start fails, or every later command would fail the same way.
    pub(crate) async fn resume(&mut self) -> Result<()> {
        let started = self.start_all(DEFAULT_WAIT).await;
        self.enter(Phase::Created).and(started)
    }

    /// Starts whatever is stopped, and returns once everything is ready.
    pub(crate) async fn start_all(&self, wait: Duration) -> Result<()> {
        let _task = self.reporter().begin("Starting the control plane");
        let _hold = self.hold_clock()?;
        let (components, control_plane) = (self.component_set(), &self.control_plane);
        // A foreign cluster has got its objects in its own, more careful way.
        let phase = match self.is_foreign() {
            true => Phase::Created,
            false => self.record.phase,
        };
        let startup = Startup::new(components, phase, wait);
        let others = components.by_role(|role| !control_plane.includes(role));
        Box::pin(startup.run(control_plane.start(&startup), others)).await?;
        match phase {
            Phase::Creating | Phase::Restoring => control_plane.adopt_data(components).await,
            _ => Ok(()),
        }
    }

    pub(crate) async fn stop_all(&self) -> Result<()> {
        let (components, control_plane) = (self.component_set(), &self.control_plane);
        components
            .stop(components.by_role(|role| !control_plane.includes(role)))
            .await?;
        control_plane.stop(components).await
    }
}

impl Provider {
    /// Opens a cluster, after finishing or undoing whatever an interrupted command left half done.
    pub async fn open(&self, layout: &Layout) -> Result<Cluster> {
        self.settle(layout).await?;
        self.inspect(layout)
    }

    /// Opens a cluster as it is, for a dry run: an interrupted command is not recovered from.
    pub fn inspect(&self, layout: &Layout) -> Result<Cluster> {
        Cluster::read(layout, self)
    }

    /// Opens a cluster in order to change it. Waits for any other command that is changing it.
    pub async fn lock(&self, layout: &Layout) -> Result<Locked> {
        // Checked first, so that a mistyped name leaves no trace.
        Record::read(layout)?.ok_or_else(|| crate::cluster::no_such_cluster(layout))?;
        let lock = self.acquire(layout).await?;
        self.recover(layout).await?;
        let cluster = self.inspect(layout)?;
        Ok(Locked {
            // A cluster whose clock is damaged can still be stopped.
            _hold: cluster.hold_clock().unwrap_or_default(),
            cluster,
            _lock: lock,
        })
    }

    /// Finishes or undoes whatever an interrupted command left, unless that command is still at work.
    pub async fn settle(&self, layout: &Layout) -> Result<()> {
        let is_unfinished = match Record::read(layout)? {
            Some(record) => record.phase != Phase::Created || record.is_orphaned(),
            None => layout.has_leftovers(),
        };
        if is_unfinished && let Some(_lock) = Lock::try_acquire(&layout.sibling("lock"))? {
            self.recover(layout).await?;
        }
        Ok(())
    }

    async fn acquire(&self, layout: &Layout) -> Result<Lock> {
        let path = layout.sibling("lock");
        if let Some(lock) = Lock::try_acquire(&path)? {
            return Ok(lock);
        }
        let _task = self.reporter.begin(format!(
            "Waiting for another command on the cluster \"{}\"",
            layout.name()
        ));
        Lock::acquire(&path).await
    }

    /// The caller holds the lock, so any phase but `Created` belongs to a command that has ended.
    async fn recover(&self, layout: &Layout) -> Result<()> {
        for leftover in layout.leftovers() {
            files::remove(&leftover)?;
        }
        let Some(record) = Record::read(layout)? else {
            return Ok(());
        };
        let (name, reporter) = (layout.name(), &self.reporter);
        let removal = match record.phase {
            Phase::Creating => "its creation was interrupted",
            Phase::Deleting => "its deletion was interrupted",
            _ if record.is_orphaned() => "the process that it was tied to has ended",
            Phase::Created => return Ok(()),
            Phase::Restoring => {
                reporter.warn(format_args!(
                    "a restore of the cluster \"{name}\" was interrupted; recovering"
                ));
                return Box::pin(self.inspect(layout)?.recover_from_restore()).await;
            }
            Phase::Paused => {
                reporter.warn(format_args!(
                    "an interrupted command left the controllers of \"{name}\" stopped; starting them"
                ));
                return Box::pin(self.inspect(layout)?.end_pause()).await;
            }
        };
        reporter.warn(format_args!("removing the cluster \"{name}\": {removal}"));
        delete::remove(layout, record, &Deletion::default(), reporter).await
    }
}
