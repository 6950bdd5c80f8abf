//! File operations that leave something whole or nothing.

use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use kwok_api::{atomic, shell};

use crate::Result;
use crate::error::Context;

/// Expands a leading `~` and anchors a relative path at the current directory.
pub(crate) fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(kwok_api::config::expand_home(path))
        .context(format_args!("cannot use the path {path:?}"))
}

/// Creates a directory, and its parents, that only the user can enter.
pub(crate) fn create_private_dir(path: &Path) -> Result<()> {
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .context(format_args!("cannot create {}", path.display()))
}

/// Replaces a file in one step. Only the user can read it.
pub(crate) fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let parent = path.parent().unwrap_or(Path::new("."));
    create_private_dir(parent)?;
    atomic::write(path, content).context(format_args!("cannot write {}", path.display()))
}

/// Removes a file or a whole directory, if it is there. A symbolic link is removed, not followed.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let removed = match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs_err::remove_dir_all(path),
        _ => fs_err::remove_file(path),
    };
    match removed {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let remove = format!("sudo rm -rf {}", shell::path(path));
            Err(crate::Error::from(error)
                .hint(format!("if a container wrote it as root, run: {remove}")))
        }
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
