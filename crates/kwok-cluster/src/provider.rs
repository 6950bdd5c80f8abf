//! What a caller gives to every operation on a cluster.

use std::path::{Path, PathBuf};

use kwok_api::kwokctl::Options;
use kwok_api::progress::Reporter;

use crate::artifacts::Artifacts;
use crate::error::{Context, ErrorKind};
use crate::{Error, Layout, Result, files};

/// Creates, opens and deletes clusters.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Provider {
    pub(crate) launcher: Option<PathBuf>,
    pub(crate) reporter: Reporter,
}

impl Provider {
    /// `launcher` is an executable with kwokctl's `kwok-controller`, `reap-cluster` and `join-clock` commands.
    pub fn new(launcher: impl Into<PathBuf>, reporter: Reporter) -> Self {
        Self {
            launcher: Some(launcher.into()),
            reporter,
        }
    }

    /// Enough for everything but a new cluster that is ephemeral or has the built-in simulator.
    pub fn without_launcher(reporter: Reporter) -> Self {
        Self {
            launcher: None,
            reporter,
        }
    }

    /// Absolute, since components and the reaper run in other directories.
    pub(crate) fn launcher(&self) -> Result<PathBuf> {
        let launcher = self.launcher.as_deref().ok_or_else(|| {
            Error::of(
                ErrorKind::NotFound,
                "this needs a launcher, and none was given",
            )
            .hint("give the path of kwokctl")
        })?;
        files::absolute(launcher)
    }

    /// Refuses, with the reason, if this machine cannot have a virtual clock.
    pub async fn check_clock(&self) -> Result<()> {
        let launcher = self.launcher()?;
        let checked = tokio::task::spawn_blocking(move || kwok_clock::check(&launcher));
        checked.await.context("cannot try a virtual clock")?
    }

    pub(crate) fn artifacts(&self, layout: &Layout, options: &Options) -> Result<Artifacts> {
        let cache = match &options.cache_dir {
            Some(directory) => files::absolute(Path::new(directory))?,
            None => layout.work_dir().cache(),
        };
        let reporter = match options.quiet_pull {
            Some(true) => Reporter::silent(),
            _ => self.reporter.clone(),
        };
        let artifacts = Artifacts::new(&cache, reporter)?;
        Ok(match self.launcher() {
            Ok(launcher) => artifacts.with_launcher(launcher),
            Err(_) => artifacts,
        })
    }
}
