//! Progress as it was released, adapted to [`Reporter`].
#![allow(deprecated)]

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use kwok_api::progress::{Event, Reporter, Task, Unit};

use super::{Artifacts, Error};

/// Receives word of slow work. The command line draws it; this crate never prints.
#[deprecated = "use `kwok::progress::Reporter`"]
pub trait Progress: Send + Sync {
    /// Something slow begins, such as `Downloading kube-apiserver`. It is over when the result is dropped.
    fn begin(&self, label: &str) -> Box<dyn Transfer>;

    /// Something that the user should know, though the work goes on.
    fn notice(&self, message: &str);
}

/// One download, installation or image pull.
#[deprecated = "use `kwok::progress::Reporter`"]
pub trait Transfer: Send + Sync {
    /// Bytes so far, and in all if that is known. Never called for work that has no measure.
    fn update(&self, done: u64, total: Option<u64>);
}

/// Shows nothing.
#[deprecated = "use `kwok::progress::Reporter`"]
pub struct Silent;

impl Progress for Silent {
    fn begin(&self, _label: &str) -> Box<dyn Transfer> {
        Box::new(Silent)
    }

    fn notice(&self, _message: &str) {}
}

impl Transfer for Silent {
    fn update(&self, _done: u64, _total: Option<u64>) {}
}

impl Progress for Reporter {
    fn begin(&self, label: &str) -> Box<dyn Transfer> {
        Box::new(Reporter::begin(self, label))
    }

    fn notice(&self, message: &str) {
        self.warn(message);
    }
}

impl Transfer for Task {
    fn update(&self, done: u64, total: Option<u64>) {
        self.transferred(done, total);
    }
}

/// Hands each event to `progress`.
pub(crate) fn reporter(progress: Arc<dyn Progress>) -> Reporter {
    let transfers = Mutex::new(HashMap::new());
    Reporter::new(move |event| {
        let mut transfers = transfers.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::Started { task, label, .. } => {
                transfers.insert(task, progress.begin(&label));
            }
            Event::Advanced {
                task,
                done,
                total,
                unit: Unit::Bytes,
                ..
            } => {
                if let Some(transfer) = transfers.get(&task) {
                    transfer.update(done, total);
                }
            }
            Event::Finished { task, .. } => drop(transfers.remove(&task)),
            Event::Warning(message) | Event::Note(message) => progress.notice(&message),
            _ => {}
        }
    })
}

impl Artifacts {
    /// As [`Self::new`], with the running executable as the launcher.
    #[deprecated = "use the crate `kwok`"]
    pub fn from_env(cache_dir: &Path, progress: Arc<dyn Progress>) -> Result<Self, Error> {
        Ok(Self {
            launcher: std::env::current_exe().ok(),
            released_progress: Arc::clone(&progress),
            ..Self::new(cache_dir, reporter(progress))?
        })
    }

    pub fn progress(&self) -> &Arc<dyn Progress> {
        &self.released_progress
    }
}
