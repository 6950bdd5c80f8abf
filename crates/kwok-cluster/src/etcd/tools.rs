//! etcdctl and etcdutl, which differ from one etcd release to the next. An unknown release counts as the newest.

use std::path::Path;
use std::process::{Command, Stdio};

use kwok_api::Error;
use semver::Version;

use crate::artifacts::Program;

/// The first release whose tools take `--bump-revision`.
const BUMPS_REVISIONS: Version = Version::new(3, 5, 10);
/// The first release in which only etcdutl restores, and which has no older API to choose.
const SPLITS_TOOLS: Version = Version::new(3, 6, 0);

pub(crate) fn can_bump_revision(version: Option<&Version>) -> bool {
    version.is_none_or(|version| *version >= BUMPS_REVISIONS)
}

pub(crate) fn restorer(version: Option<&Version>) -> Program {
    match version.is_none_or(|version| *version >= SPLITS_TOOLS) {
        true => Program::ETCDUTL,
        false => Program::ETCDCTL,
    }
}

pub(crate) fn command(path: &Path, version: Option<&Version>) -> Command {
    let mut command = Command::new(path);
    // Variables meant for another etcd would conflict with our flags.
    for name in ["ENDPOINTS", "CACERT", "CERT", "KEY"] {
        command.env_remove(format!("ETCDCTL_{name}"));
    }
    if version.is_some_and(|version| *version < SPLITS_TOOLS) {
        command.env("ETCDCTL_API", "3");
    }
    command
}

pub(crate) async fn run(command: Command) -> Result<(), Error> {
    let mut command = tokio::process::Command::from(command);
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = output.await?;
    match output.status.success() {
        true => Ok(()),
        false => Err(failure(&output.stderr)),
    }
}

/// The reason in the output of a tool that failed.
pub(crate) fn failure(output: &[u8]) -> Error {
    let said = String::from_utf8_lossy(output);
    let reason = said
        .lines()
        .rfind(|line| line.starts_with("Error") || line.starts_with("panic"));
    Error::new(reason.unwrap_or(said.trim()).trim_start_matches("Error: "))
}
