//! kubectl's lock: a file `<kubeconfig>.lock` that exists while someone is editing.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use kwok_api::atomic::AtomicFile;

use super::{Error, directory_of, io_error};

/// kubectl's lock files are empty. Ours say so and are also held with `flock`, so one left by `kill -9` can be told.
pub(super) const MARK: &str = "kwokctl\n";
const FOREIGN_LIMIT: Duration = Duration::from_secs(10);
/// Another kwokctl that is alive will finish, however busy the disk is.
const OWN_LIMIT: Duration = Duration::from_secs(120);

pub(super) struct Lock {
    path: PathBuf,
    _held: File,
}

enum Holder {
    Gone,
    Kwokctl,
    Foreign,
}

impl Lock {
    pub(super) fn acquire(kubeconfig: &Path) -> Result<Self, Error> {
        let path = kubeconfig.with_added_extension("lock");
        let started = Instant::now();
        let mut foreign_since = None;
        loop {
            if let Some(held) = create(&path).map_err(io_error(kubeconfig))? {
                return Ok(Self { path, _held: held });
            }
            match inspect(&path) {
                Holder::Gone | Holder::Kwokctl => foreign_since = None,
                Holder::Foreign => foreign_since = foreign_since.or(Some(Instant::now())),
            }
            if foreign_since.is_some_and(|since| since.elapsed() > FOREIGN_LIMIT)
                || started.elapsed() > OWN_LIMIT
            {
                return Err(Error::Locked(path));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// The lock appears already marked and held, so there is no moment at which it looks like another's.
fn create(path: &Path) -> io::Result<Option<File>> {
    if path.symlink_metadata().is_ok() {
        return Ok(None);
    }
    let directory = directory_of(path);
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)?;
    let new = AtomicFile::new(path)?;
    new.file().write_all(MARK.as_bytes())?;
    new.file().lock()?;
    match new.create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
        created => created.map(Some),
    }
}

/// Removes the lock if a dead kwokctl left it.
fn inspect(path: &Path) -> Holder {
    let mut content = String::new();
    let mut file = match File::open(path) {
        Ok(file) => file,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Holder::Gone,
        Err(_) => return Holder::Foreign,
    };
    if file.read_to_string(&mut content).is_err() || content != MARK {
        return Holder::Foreign;
    }
    if file.try_lock().is_err() {
        return Holder::Kwokctl;
    }
    // Its owner may just have finished, and the name may belong to a new lock by now.
    if let (Ok(opened), Ok(named)) = (file.metadata(), path.metadata())
        && opened.ino() == named.ino()
    {
        let _ = std::fs::remove_file(path);
    }
    Holder::Gone
}
