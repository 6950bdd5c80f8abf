//! Deleting a cluster.

use std::path::PathBuf;

use kwok_api::progress::Reporter;

use super::reaper;
use crate::backends::Backends;
use crate::checkpoint::checkpoint;
use crate::kubeconfig::UserKubeconfig;
use crate::names::{ADDED_BY, EXISTING};
use crate::record::{Phase, Record};
use crate::runtime::Runtime;
use crate::runtime::binary::Binary;
use crate::{Error, Layout, Provider, Result, control_plane, files};

#[derive(Clone, Debug, Default)]
pub struct Deletion {
    /// A kubeconfig to remove the context from, besides those that creation put it in.
    pub kubeconfig: Option<UserKubeconfig>,
    /// Edit no kubeconfig at all.
    pub keep_contexts: bool,
    /// Go on when the runtime is unavailable or the record is damaged.
    pub force: bool,
}

impl Deletion {
    /// The kubeconfigs that lose the cluster's context.
    pub(super) fn files(&self, record: &Record) -> Vec<PathBuf> {
        // A foreign cluster's own context may have the same name.
        let named = self
            .kubeconfig
            .iter()
            .filter(|_| record.runtime != EXISTING);
        let named = named.flat_map(UserKubeconfig::files);
        record.kubeconfigs.iter().chain(named).cloned().collect()
    }
}

impl Provider {
    /// Whether there was such a cluster.
    pub async fn delete(&self, layout: &Layout, deletion: &Deletion) -> Result<bool> {
        if !layout.dir().exists() && !layout.has_leftovers() {
            return Ok(false);
        }
        let _lock = self.acquire(layout).await?;
        for leftover in layout.leftovers() {
            files::remove(&leftover)?;
        }
        let record = match deletion.force && Record::is_damaged(layout) {
            true => Some(Record::salvage(layout)),
            false => Record::read(layout)?,
        };
        let Some(record) = record else {
            return Ok(false);
        };
        let _task = self
            .reporter
            .begin(format!("Deleting the cluster \"{}\"", layout.name()));
        remove(layout, record, deletion, &self.reporter).await?;
        files::remove(&layout.failure_logs())?;
        Ok(true)
    }
}

/// The caller holds the lock.
pub(super) async fn remove(
    layout: &Layout,
    mut record: Record,
    deletion: &Deletion,
    reporter: &Reporter,
) -> Result<()> {
    let control_plane = control_plane::of_runtime(&record.runtime, layout);
    // The control plane beside an ephemeral cluster often ends with the same process.
    let may_leave_objects = deletion.force || record.owner.is_some();
    let with_way_out = |error: Error| {
        let advice = error
            .way_out()
            .map(|hint| format!("{hint}; or "))
            .unwrap_or_default();
        let force = layout.command("delete cluster --force");
        error.hint(format!("{advice}remove only its files with: {force}"))
    };
    if !may_leave_objects {
        control_plane
            .check_withdrawal(layout)
            .await
            .map_err(with_way_out)?;
    }
    let destroy = async {
        let backends = Backends::open(&record.runtime, layout)?;
        backends.chosen.probe().await?;
        // A full disk must not stand in the way of what frees it.
        let _ = record.enter(Phase::Deleting, layout);
        checkpoint("marked", reporter).await;
        backends.destroy().await
    };
    match destroy.await {
        Ok(()) => {}
        Err(error) if deletion.force => {
            reporter.warn(format_args!(
                "containers of the cluster may remain: {error}"
            ));
            Binary::new(layout).destroy().await?;
        }
        Err(error) => return Err(with_way_out(error)),
    }
    match control_plane.withdraw(layout, reporter).await {
        Err(error) if may_leave_objects => reporter.warn(format_args!(
            "objects with the label {ADDED_BY}={} may remain: {error}",
            record.id
        )),
        withdrawn => withdrawn.map_err(with_way_out)?,
    }
    checkpoint("destroyed", reporter).await;
    reaper::stop(layout).await?;
    // First, since editing a kubeconfig needs room.
    control_plane.destroy(layout).await?;
    let second = control_plane.second_context_name(layout);
    let second = second.map(|name| (name, record.kubeconfigs.clone()));
    let first = (layout.project(), deletion.files(&record));
    for (name, files) in second
        .into_iter()
        .chain([first])
        .filter(|_| !deletion.keep_contexts)
    {
        if let Some(Err(error)) = UserKubeconfig::from_files(files).map(|it| it.remove(&name)) {
            reporter.warn(error);
        }
    }
    checkpoint("context-removed", reporter).await;
    // The cluster goes in one step, so that no half of a directory is ever taken for one.
    let [_, deleted] = layout.leftovers();
    fs_err::rename(layout.dir(), &deleted)?;
    checkpoint("renamed", reporter).await;
    files::remove(&deleted)
}
