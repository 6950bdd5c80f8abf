//! Snapshots as YAML files, which move between clusters and Kubernetes versions.

mod archive;
mod order;
mod prepare;
mod prerequisites;
mod read;
mod restore;
mod restore_direct;
mod save;
mod scope;
mod uids;
mod write;

pub use archive::Archive;
pub use restore::{RestoreOptions, RestoreReport, restore};
pub use save::{Purpose, SaveOptions, Secrets, save};

/// The version of the file format, written in its first line.
const FORMAT: u64 = 1;
/// Both marks are comments, so that kubectl reads the file too.
const HEADER: &str = "# kwok-rs snapshot, format ";
const TRAILER: &str = "# end of kwok-rs snapshot, objects: ";
/// On a Secret whose values were left out.
const REDACTED: &str = "kwok.sim/redacted";

/// The API group of an `apiVersion`.
fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// An object's API group and kind.
fn type_of(object: &serde_json::Value) -> (&str, &str) {
    (
        group_of(crate::text(&object["apiVersion"])),
        crate::text(&object["kind"]),
    )
}
