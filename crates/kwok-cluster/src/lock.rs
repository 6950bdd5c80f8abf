//! Locks between kwokctl processes. The kernel releases them however their holder ends.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::Context;
use crate::{Result, files};

#[derive(Debug)]
pub(crate) struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    /// `None` while another holds it.
    pub(crate) fn try_acquire(path: &Path) -> Result<Option<Self>> {
        files::create_private_dir(path.parent().unwrap_or(Path::new(".")))?;
        let attempt = || loop {
            let file = File::options().create(true).append(true).open(path)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error),
            }
            // A holder removes the file as it lets go, so the one that we locked may be an orphan.
            match path.metadata() {
                Ok(current) if current.ino() == file.metadata()?.ino() => {
                    return Ok(Some(Self {
                        path: path.to_owned(),
                        _file: file,
                    }));
                }
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        };
        attempt().context(format_args!("cannot lock {}", path.display()))
    }

    /// Waits by polling, so that dropping the future ends the wait.
    pub(crate) async fn acquire(path: &Path) -> Result<Self> {
        loop {
            if let Some(lock) = Self::try_acquire(path)? {
                return Ok(lock);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A file that stays behind does no harm.
        let _ = std::fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_holder_at_a_time_and_no_file_afterwards() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("lock");
        let first = Lock::try_acquire(&path).unwrap().unwrap();
        assert!(Lock::try_acquire(&path).unwrap().is_none());
        drop(first);
        assert!(!path.exists());
        assert!(Lock::try_acquire(&path).unwrap().is_some());
    }
}
