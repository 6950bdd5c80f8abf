//! What a simulator in a container must see in order to serve the log files that rules name.

use std::collections::BTreeSet;
use std::path::Path;

use kwok_api::kwokctl::Volume;
use kwok_api::{Document, pod_rules};
use serde_json::Value;

/// Mounting the host's directory over one of these would hide the image's own.
const IMAGE_DIRECTORIES: [&str; 6] = [
    "/bin",
    "/dev",
    "/etc/kubernetes",
    "/lib",
    "/proc",
    "/usr/local/bin",
];

/// Whole directories, so that a file may appear or be rotated later.
pub(super) fn log_mounts(documents: &[Value]) -> Vec<Volume> {
    let files = documents.iter().flat_map(|value| {
        pod_rules::resolve_log_files(&mut Document::from_value(value.clone(), ""))
    });
    let mut mounts = BTreeSet::new();
    for file in files {
        let hides_image = |directory: &Path| {
            IMAGE_DIRECTORIES
                .iter()
                .any(|own| Path::new(own).starts_with(directory))
        };
        mounts.insert(match file.parent() {
            Some(directory) if !hides_image(directory) => {
                (directory.to_owned(), "DirectoryOrCreate")
            }
            _ => (file, "File"),
        });
    }
    // An engine cannot make a mount point inside a read-only mount, and the outer one shows it all.
    let is_covered = |path: &Path| {
        mounts
            .iter()
            .any(|(outer, _)| outer != path && path.starts_with(outer))
    };
    let volumes = mounts
        .iter()
        .filter(|(path, _)| !is_covered(path))
        .map(|(path, kind)| Volume {
            host_path: path.clone(),
            mount_path: path.display().to_string(),
            read_only: true,
            path_type: Some((*kind).to_owned()),
            ..Volume::default()
        });
    volumes.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_directory_is_mounted_once_and_never_over_the_image() {
        let files = [
            "/srv/logs/a.log",
            "/srv/logs/b.log",
            "/srv/logs/old/a.log",
            "/top.log",
            "/etc/motd",
        ];
        let logs = json!({"kind": "ClusterLogs", "spec": {"logs": files.map(|file| json!({"logsFile": file}))}});
        let mounts: Vec<String> = log_mounts(&[logs])
            .into_iter()
            .map(|volume| volume.mount_path)
            .collect();
        assert_eq!(mounts, ["/etc/motd", "/srv/logs", "/top.log"]);
    }
}
