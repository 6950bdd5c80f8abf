//! The entry points of the first release.
#![allow(deprecated)]

use std::path::Path;

use kwok_client::Client;

use super::archive::Archive;
use super::restore::{self, Choices};
use super::save::{self, Purpose, SaveSettings};
use crate::released::{Progress, with_progress};
use crate::{Direct, Error, Tally};

#[deprecated(note = "use the snapshot methods of the `kwok` crate")]
#[derive(Clone, Debug)]
pub struct SaveOptions {
    pub purpose: Purpose,
    /// Resource names as kubectl takes them; none means the default kinds.
    pub filter: Vec<String>,
    pub page_size: u32,
    /// Pages fetched ahead of the one being written.
    pub pages_ahead: usize,
}

/// Writes a new file that only the user can read, and returns how many objects it holds.
#[deprecated(note = "use the snapshot methods of the `kwok` crate")]
pub async fn save(
    client: &Client,
    path: &Path,
    options: &SaveOptions,
    progress: &dyn Progress,
) -> Result<u64, Error> {
    let settings = SaveSettings {
        clock_offset: std::time::Duration::ZERO,
        purpose: options.purpose,
        filter: options.filter.clone(),
        page_size: options.page_size,
        pages_ahead: options.pages_ahead,
    };
    with_progress(progress, |reporter| async move {
        Ok(save::run(client, path, &settings, &reporter).await?.objects)
    })
    .await
}

#[deprecated(note = "use the snapshot methods of the `kwok` crate")]
#[derive(Default)]
pub struct RestoreOptions {
    /// Resource names as kubectl takes them; none means every kind.
    pub filter: Vec<String>,
    pub direct: Option<Direct>,
}

#[deprecated(note = "use the snapshot methods of the `kwok` crate")]
#[derive(Debug, Default)]
pub struct RestoreReport {
    pub restored: u64,
    pub skipped: u64,
    pub failed: Tally,
    /// Restored, but not quite as they were.
    pub changed: Tally,
}

/// Creates the snapshot's objects and updates those that exist. Deletes nothing of the cluster's.
#[deprecated(note = "use the snapshot methods of the `kwok` crate")]
pub async fn restore(
    client: &Client,
    archive: &Archive,
    options: &RestoreOptions,
    progress: &dyn Progress,
) -> Result<RestoreReport, Error> {
    let choices = Choices {
        filter: &options.filter,
        direct: options.direct.as_ref(),
        replace: false,
        as_saved: false,
    };
    let report = with_progress(progress, |reporter| async move {
        restore::run(client, archive, choices, &reporter).await
    })
    .await?;
    Ok(RestoreReport {
        restored: report.restored,
        skipped: report.skipped,
        failed: report.failed,
        changed: report.changed,
    })
}
