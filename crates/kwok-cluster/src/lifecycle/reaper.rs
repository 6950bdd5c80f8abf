//! Starting and stopping the reaper: a small process that deletes a cluster when its owner ends.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::Context;
use crate::process::{self, Identity};
use crate::{Layout, Result, files};

/// The hidden subcommand under which a launcher must call [`reap`](crate::reap).
pub const REAPER_COMMAND: &str = "reap-cluster";

fn stamp(layout: &Layout) -> PathBuf {
    layout.join("reaper.started")
}

pub(super) fn start(launcher: &Path, layout: &Layout) -> Result<()> {
    let mut command = std::process::Command::new(launcher);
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

pub(super) async fn stop(layout: &Layout) -> Result<()> {
    match Identity::read(&stamp(layout)) {
        Some(reaper) if reaper.pid().cast_unsigned() != std::process::id() => {
            reaper.end(Duration::ZERO).await
        }
        _ => Ok(()),
    }
}
