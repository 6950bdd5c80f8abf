//! Files that appear whole or not at all.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A file that only the user can read, and that has a hidden name until it is finished. Dropped, it is removed.
#[derive(Debug)]
pub struct AtomicFile {
    partial: NamedTempFile,
    path: PathBuf,
}

impl AtomicFile {
    /// The directory must exist.
    pub fn new(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let partial = NamedTempFile::with_prefix_in(".kwok-", path.parent().unwrap_or(&path))?;
        Ok(Self { partial, path })
    }

    /// Sync it before it gets its name, if it must survive a power cut.
    pub fn file(&self) -> &File {
        self.partial.as_file()
    }

    /// Where it can be read until it is finished.
    pub fn partial_path(&self) -> &Path {
        self.partial.path()
    }

    /// Gives it its name, in place of any file that has it.
    pub fn replace(self) -> io::Result<File> {
        Ok(self.partial.persist(self.path)?)
    }

    /// Gives it its name, or fails with `AlreadyExists`.
    pub fn create(self) -> io::Result<File> {
        Ok(self.partial.persist_noclobber(self.path)?)
    }
}

/// Writes a file of our own.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let new = AtomicFile::new(path)?;
    new.file().write_all(content.as_ref())?;
    new.replace().map(drop)
}

/// Writes a file of the user's, durably. Links to it stay, and so do its mode and owner.
pub fn rewrite(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let path = follow_links(path)?;
    let new = AtomicFile::new(&path)?;
    if let Ok(old) = path.metadata() {
        // Only root can give a file away, and only under sudo is there a need to.
        let _ = std::os::unix::fs::fchown(new.file(), Some(old.uid()), Some(old.gid()));
        new.file().set_permissions(old.permissions())?;
    }
    new.file().write_all(content.as_ref())?;
    new.file().sync_all()?;
    new.replace().map(drop)
}

/// Unlike `canonicalize`, also follows a link whose target is yet to be made.
pub fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        let target = path.read_link()?;
        path.pop();
        path.push(target);
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_file_appears_whole_and_keeps_what_the_user_set() {
        let directory = tempfile::tempdir().unwrap();
        let (file, link) = (directory.path().join("file"), directory.path().join("link"));
        let state = || {
            let mode = file.metadata().unwrap().mode() & 0o777;
            (std::fs::read_to_string(&file).unwrap(), mode)
        };
        write(&file, "ours").unwrap();
        assert_eq!(state(), ("ours".to_owned(), 0o600));

        std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
        symlink("file", &link).unwrap();
        rewrite(&link, "theirs").unwrap();
        let refusal = AtomicFile::new(&file).unwrap().create().unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::AlreadyExists);
        drop(AtomicFile::new(&file).unwrap());
        assert_eq!(state(), ("theirs".to_owned(), 0o640));
        assert!(link.is_symlink());
        assert_eq!(directory.path().read_dir().unwrap().count(), 2);
    }
}
