//! Python packages for tests and chores, each set in a virtual environment of its own in the cache.

use std::fs::File;
use std::path::PathBuf;

use crate::{Cmd, cache_dir};

/// The `bin` directory of an environment that has `requirements`, such as `pytest==8.4.2`.
pub fn python_with(requirements: &[&str]) -> PathBuf {
    let digest = ring::digest::digest(&ring::digest::SHA256, requirements.join(" ").as_bytes());
    let root = cache_dir().join(format!("python-{}", hex::encode(&digest.as_ref()[..6])));
    std::fs::create_dir_all(cache_dir()).expect("the cache");
    let lock = File::create(root.with_extension("lock")).expect("a lock file");
    lock.lock().expect("the lock");
    // An environment cannot be moved into place, so a file says that it is whole.
    let (bin, whole) = (root.join("bin"), root.join("whole"));
    if !whole.exists() {
        Cmd::new("python3").words("-m venv --clear").arg(&root).ok();
        let pip = Cmd::new(bin.join("python")).words("-m pip install --quiet --no-compile");
        pip.args(requirements).ok();
        File::create(whole).expect("the mark is written");
    }
    bin
}
