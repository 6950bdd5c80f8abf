//! `cluster.json`: the directory's format version, and enough to undo whatever was interrupted.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::process::Identity;
use crate::{Error, Layout, Result, files};

pub(crate) const FORMAT: u64 = 1;
/// That of a cluster on a virtual clock, which an older kwokctl would start in the past.
pub(crate) const FORMAT_WITH_CLOCK: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Phase {
    /// Becomes `Created`. If its command ends first, everything is removed.
    Creating,
    Created,
    /// Becomes `Created`. If its command ends first, the old data is put back.
    Restoring,
    /// The controllers are stopped for a command's sake. If it ends first, they are started again.
    Paused,
    /// If its command ends first, the next one finishes the removal.
    Deleting,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    pub(crate) format: u64,
    /// Tells this cluster from an earlier or later one of the same name.
    pub(crate) id: String,
    pub(crate) phase: Phase,
    pub(crate) runtime: String,
    /// Host ports that other clusters leave alone, also while this one is stopped.
    pub(crate) ports: Vec<u16>,
    /// The user's kubeconfig files at creation, among which is the one that got our context.
    pub(crate) kubeconfigs: Vec<PathBuf>,
    /// The process whose end is the end of an ephemeral cluster.
    pub(crate) owner: Option<Identity>,
    /// The nodes that `create cluster` was asked for.
    pub(crate) nodes: Option<u64>,
}

impl Record {
    /// `None` if there is no such cluster. A directory that is not ours to touch is an error.
    pub(crate) fn read(layout: &Layout) -> Result<Option<Self>> {
        let path = layout.record_file();
        let bytes = match fs_err::read(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            // The second look tells upstream's directory from ours appearing in between.
            Err(_) if layout.config_file().exists() && !path.exists() => {
                return Err(Error::of(
                    kwok_api::ErrorKind::Unsupported,
                    format!(
                        "the cluster \"{}\" was made by upstream kwokctl, so it is left alone",
                        layout.name()
                    ),
                )
                .hint("manage it with upstream kwokctl, or use another --name or KWOK_WORKDIR"));
            }
            Err(_) => return Ok(None),
        };
        let damaged = |error: serde_json::Error| {
            Error::of(
                kwok_api::ErrorKind::Io,
                format!("{} is damaged: {error}", path.display()),
            )
            .hint(format!(
                "remove the cluster with: kwokctl delete cluster --name {} --force",
                layout.name()
            ))
        };
        let value: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if let Some(format) = value["format"]
            .as_u64()
            .filter(|&format| format > FORMAT_WITH_CLOCK)
        {
            return Err(Error::of(kwok_api::ErrorKind::Unsupported, format!(
                "the cluster \"{}\" is in format {format}, and this kwokctl knows formats up to {FORMAT_WITH_CLOCK}",
                layout.name()
            ))
            .hint("use the newer kwokctl that created it"));
        }
        serde_json::from_value(value).map(Some).map_err(damaged)
    }

    /// Whether the file is ours but unreadable, as opposed to absent or newer.
    pub(crate) fn is_damaged(layout: &Layout) -> bool {
        let Ok(bytes) = std::fs::read(layout.record_file()) else {
            return false;
        };
        let value: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        value["format"]
            .as_u64()
            .is_none_or(|format| format <= FORMAT_WITH_CLOCK)
            && serde_json::from_value::<Self>(value).is_err()
    }

    /// The best guess at a damaged record, good only for deleting.
    pub(crate) fn salvage(layout: &Layout) -> Self {
        let documents = kwok_api::config::read(layout.config_file()).unwrap_or_default();
        let runtime = documents
            .iter()
            .find_map(|document| document.value["options"]["runtime"].as_str());
        Self {
            format: FORMAT,
            id: String::new(),
            phase: Phase::Deleting,
            runtime: runtime.unwrap_or("binary").to_owned(),
            ports: Vec::new(),
            kubeconfigs: Vec::new(),
            owner: None,
            nodes: None,
        }
    }

    /// The cluster is ephemeral, and its owner has ended.
    pub(crate) fn is_orphaned(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| !owner.is_running())
    }

    pub(crate) fn write(&self, path: &Path) -> Result<()> {
        let text =
            serde_json::to_string_pretty(self).context("cannot encode the cluster's record")?;
        files::write_private(path, text + "\n")?;
        // Of all the files, this one must be right after a power cut.
        Ok(fs_err::File::open(path)?.sync_all()?)
    }

    pub(crate) fn enter(&mut self, phase: Phase, layout: &Layout) -> Result<()> {
        self.phase = phase;
        self.write(&layout.record_file())
    }
}
