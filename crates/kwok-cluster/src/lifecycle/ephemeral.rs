//! The reaper: a small process that deletes a cluster when the process that owns it ends.

use std::path::PathBuf;
use std::time::Duration;

use super::{Deletion, delete};
use crate::backends::Backends;
use crate::error::Context;
use crate::process::{self, Identity};
use crate::record::Record;
use crate::{Layout, Provider, Result, files};

/// The hidden subcommand under which a launcher must call [`reap`].
pub const REAPER_COMMAND: &str = "reap-cluster";

fn stamp(layout: &Layout) -> PathBuf {
    layout.join("reaper.started")
}

pub(super) fn start_reaper(provider: &Provider, layout: &Layout, record: &Record) -> Result<()> {
    if record.owner.is_none() {
        return Ok(());
    }
    let mut command = std::process::Command::new(provider.launcher()?);
    command.args([REAPER_COMMAND, "--name", layout.name().as_str()]);
    command
        .env("KWOK_WORKDIR", layout.work_dir().path())
        .current_dir("/");
    files::create_private_dir(&layout.join("logs"))?;
    let (log, stamp) = (
        fs_err::File::create(layout.join("logs/reaper.txt"))?,
        fs_err::File::create(stamp(layout))?,
    );
    process::spawn_detached(command, log.into(), stamp.into())
        .map(drop)
        .context("cannot start the reaper")
}

pub(super) async fn stop_reaper(layout: &Layout) -> Result<()> {
    match Identity::read(&stamp(layout)) {
        Some(reaper) if reaper.pid().cast_unsigned() != std::process::id() => {
            reaper.end(Duration::ZERO).await
        }
        _ => Ok(()),
    }
}

/// Waits for the end of the cluster's owner, and deletes the cluster.
pub async fn reap(layout: &Layout) -> Result<()> {
    let Some(record) = Record::read(layout)? else {
        return Ok(());
    };
    let backends = Backends::open(&record.runtime, layout)?;
    let current = || {
        Record::read(layout)
            .ok()
            .flatten()
            .filter(|current| current.id == record.id)
    };
    // A test's temporary directory may go before the test does, and take the pid files with it.
    let mut processes: Vec<Identity> = Vec::new();
    while record.owner.as_ref().is_some_and(Identity::is_running) && current().is_some() {
        processes.retain(Identity::is_running);
        let new: Vec<_> = backends
            .host
            .processes()
            .into_iter()
            .filter(|found| !processes.contains(found))
            .collect();
        processes.extend(new);
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    if current().is_some() {
        let provider = Provider::default();
        let _lock = provider.acquire(layout).await?;
        if let Some(record) = current() {
            return delete::remove(layout, record, &Deletion::default(), &provider.reporter).await;
        }
    }
    for process in processes {
        process.end(Duration::ZERO).await?;
    }
    // Containers go by name, and the name may belong to a newer cluster by now.
    if layout.record_file().exists() {
        Ok(())
    } else {
        backends.chosen.destroy().await
    }
}
