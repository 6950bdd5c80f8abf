//! One clock's directory: its time, its members, and holding it.

use std::ffi::OsStr;
use std::fs::TryLockError;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::page::Page;
use crate::registry::{Entry, Registry};
use crate::{Result, system};

/// Half the life of a cluster's certificates.
pub const LONGEST_OFFSET: Duration = Duration::from_hours(50 * 365 * 24);
pub(crate) const JOIN: &str = "join-clock";

#[derive(Clone, Debug)]
pub struct Clock {
    pub(crate) directory: PathBuf,
    pub(crate) page: Arc<Page>,
}

/// No skip happens until this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Hold {
    _lock: fs_err::File,
}

impl Clock {
    /// A new clock, which shows the real time.
    pub fn create(directory: &Path) -> Result<Self> {
        for registry in ["members", "holders"] {
            fs_err::create_dir_all(directory.join(registry))?;
        }
        kwok_api::atomic::write(&directory.join("time"), Page::new_file())?;
        Self::open(directory)
    }

    pub fn open(directory: &Path) -> Result<Self> {
        Ok(Self {
            page: Arc::new(Page::map(&directory.join("time"))?),
            directory: directory.to_owned(),
        })
    }

    pub fn offset(&self) -> Duration {
        self.page.offset()
    }

    /// Right also in a process that is itself a member of some clock.
    pub fn now(&self) -> SystemTime {
        system::real_now() + self.offset()
    }

    /// The processes that run on it now.
    pub fn members(&self) -> Result<Vec<Entry>> {
        let mut entries = self.member_registry().list()?;
        entries.retain(|entry| system::Process::prove(entry.pid, &self.page).is_some());
        Ok(entries)
    }

    /// A command that runs `program` as a member, with the command's own process id. `launcher` is
    /// an executable that hands its [`JOIN_COMMAND`](crate::JOIN_COMMAND) to [`join`](crate::join).
    pub fn command(&self, launcher: &Path, name: &str, program: &OsStr) -> Command {
        let mut command = Command::new(launcher);
        command.arg(JOIN).arg(&self.directory).arg(name);
        // Once to run, and once as its own name.
        command.args([program, program]);
        command
    }

    pub fn hold(&self) -> Result<Hold> {
        let file = self.lock_file("skip")?;
        // A driver keeps the lock for microseconds.
        file.file().lock_shared()?;
        Ok(Hold { _lock: file })
    }

    /// By a [`Hold`].
    pub fn is_held(&self) -> Result<bool> {
        Ok(!try_lock(&self.lock_file("skip")?)?)
    }

    /// Holds the clock for as long as this process lives, whatever program it becomes.
    pub fn hold_for_life(&self, name: &str) -> Result<()> {
        let _hold = self.hold()?;
        let pid = std::process::id().cast_signed();
        self.holder_registry().add(pid, name)?;
        self.page.count_arrival();
        Ok(())
    }

    /// Raises the offset at once. Only for a clock whose cluster is stopped.
    pub fn raise_offset(&self, offset: Duration) -> Result<()> {
        self.page
            .raise_offset(offset.min(LONGEST_OFFSET), system::real_now());
        self.sync()
    }

    /// Makes the offset survive a power cut too.
    pub(crate) fn sync(&self) -> Result<()> {
        Ok(fs_err::File::open(self.directory.join("time"))?.sync_data()?)
    }

    pub(crate) fn lock_file(&self, purpose: &str) -> Result<fs_err::File> {
        let path = self.directory.join(format!("{purpose}.lock"));
        let mut options = fs_err::File::options();
        Ok(options.create(true).append(true).open(path)?)
    }

    pub(crate) fn member_registry(&self) -> Registry {
        Registry(self.directory.join("members"))
    }

    pub(crate) fn holder_registry(&self) -> Registry {
        Registry(self.directory.join("holders"))
    }
}

pub(crate) fn try_lock(file: &fs_err::File) -> Result<bool> {
    match file.file().try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offset_is_shared_and_never_goes_down() {
        let directory = tempfile::tempdir().unwrap();
        let clock = Clock::create(directory.path()).unwrap();
        let other = Clock::open(directory.path()).unwrap();
        for hours in [2, 1] {
            clock.raise_offset(Duration::from_hours(hours)).unwrap();
            assert_eq!(other.offset(), Duration::from_hours(2));
        }
        assert!(other.now() > SystemTime::now() + Duration::from_hours(1));

        drop((clock, other));
        std::fs::write(directory.path().join("time"), "short").unwrap();
        let error = Clock::open(directory.path()).unwrap_err();
        assert!(error.to_string().contains("is not a clock"), "{error}");
    }
}
