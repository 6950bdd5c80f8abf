//! Engine volumes, for an engine in a virtual machine.
//!
//! Such an engine sees this machine's files through a shared folder, which may be read-only, and on which a
//! database is not safe. So what its containers write stays inside the engine. In a component, such a volume
//! has a name and no host path.

use kwok_api::kwokctl::{Component, Volume};

use crate::Layout;
use crate::artifacts::short_hash;

const AUDIT_FLAG: &str = "--audit-log-path=";
const AUDIT_ON_STDOUT: &str = "--audit-log-path=-";

/// How an engine sees this machine's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sharing {
    /// They are its own.
    #[default]
    Local,
    /// Through a shared folder.
    Shared,
    /// Through a shared folder that it cannot write to.
    ReadOnly,
}

pub(crate) fn is_in_engine(volume: &Volume) -> bool {
    volume.host_path.as_os_str().is_empty()
}

pub(crate) fn audit_is_on_stdout(apiserver: &Component) -> bool {
    apiserver.args.iter().any(|arg| arg == AUDIT_ON_STDOUT)
}

/// No earlier cluster of this name, and no earlier restore, has left data under it.
pub(crate) fn new_name(layout: &Layout, purpose: &str) -> String {
    let occasion = format!("{} {}", jiff::Timestamp::now(), std::process::id());
    let unique = short_hash(occasion.as_bytes());
    format!("{}-{}", layout.container(purpose), &unique[..8])
}

/// Takes what containers would write to the cluster's directory into the engine, as far as `sharing` calls for.
pub(crate) fn move_data(components: &mut [Component], layout: &Layout, sharing: Sharing) {
    if sharing == Sharing::Local {
        return;
    }
    let logs = layout.join("logs");
    for Component { volumes, args, .. } in components {
        // A log is safe on a shared folder, and scripts read it there. No command could read it from a volume.
        if sharing == Sharing::ReadOnly {
            volumes.retain(|volume| volume.host_path != logs);
            for arg in args.iter_mut().filter(|arg| arg.starts_with(AUDIT_FLAG)) {
                *arg = AUDIT_ON_STDOUT.to_owned();
            }
        }
        for volume in volumes {
            let is_data = !volume.read_only
                && volume.host_path != logs
                && volume.host_path.parent() == Some(&layout.dir());
            if !is_data {
                continue;
            }
            let path = std::mem::take(&mut volume.host_path);
            volume.name = new_name(
                layout,
                &path.file_name().unwrap_or_default().to_string_lossy(),
            );
            // etcd's tools restore only into a directory that they create, which a mount point is not.
            let data_dir = format!("--data-dir={}", volume.mount_path);
            for arg in args.iter_mut().filter(|arg| **arg == data_dir) {
                arg.push_str("/data");
            }
        }
    }
}
