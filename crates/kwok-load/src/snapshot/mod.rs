//! Snapshots as YAML files, which move between clusters and Kubernetes versions.

pub(crate) mod archive;
pub(crate) mod fetch;
pub(crate) mod format;
pub(crate) mod read;
mod released;
mod restore;
pub(crate) mod save;
pub(crate) mod scope;
mod uids;

pub use archive::Archive;
#[allow(deprecated)]
pub use released::{RestoreOptions, RestoreReport, SaveOptions, restore, save};
#[doc(hidden)]
pub use restore::{RestoreSettings, Restored, restore_objects, wait_for_deletions};
pub use save::{Purpose, Secrets};
#[doc(hidden)]
pub use save::{SaveSettings, Saved, save_objects};
