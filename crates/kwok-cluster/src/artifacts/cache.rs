//! The cache directory: locks on its entries, and the memory of which file is which version.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use super::{Binary, Error, Program, version};

const VERSION_DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct Cache {
    root: PathBuf,
    writable: bool,
}

impl Cache {
    pub(super) fn new(root: PathBuf) -> Self {
        Self {
            root,
            writable: true,
        }
    }

    pub(super) fn read_only(&self) -> Self {
        Self {
            root: self.root.clone(),
            writable: false,
        }
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// Learns a file's version by running it, once: a server takes a tenth of a second just to print it.
    pub(super) async fn identify(&self, program: Program, path: PathBuf) -> Result<Binary, Error> {
        let memory = self.root.join("versions-v1").join(fingerprint(&path)?);
        if let Some(version) = std::fs::read_to_string(&memory)
            .ok()
            .and_then(|text| text.parse().ok())
        {
            return Ok(Binary {
                path,
                version: Some(version),
            });
        }
        let output = match run(&path, program.version_args).await {
            Ok(output) => output,
            Err(error) => {
                return Err(Error::NotRunnable {
                    path,
                    reason: error.to_string(),
                });
            }
        };
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let version = version::reported(&text).filter(|_| output.status.success());
        // A script or a version manager's shim can run something else tomorrow without changing itself.
        if let Some(version) = &version
            && self.writable
            && !is_script(&path)
        {
            // A cache that cannot be written only costs time.
            let _ = remember(&memory, &version.to_string());
        }
        Ok(Binary { path, version })
    }
}

/// Changes whenever the file is replaced or edited.
pub(crate) fn fingerprint(path: &Path) -> io::Result<String> {
    let file = fs_err::metadata(path)?;
    let identity = format!(
        "{path:?} {} {} {}.{}",
        file.ino(),
        file.len(),
        file.mtime(),
        file.mtime_nsec()
    );
    Ok(short_hash(identity.as_bytes()))
}

pub(crate) fn short_hash(bytes: &[u8]) -> String {
    hex::encode(&ring::digest::digest(&ring::digest::SHA256, bytes).as_ref()[..12])
}

/// Writes a small file whole or not at all.
pub(crate) fn remember(path: &Path, text: &str) -> io::Result<()> {
    fs_err::create_dir_all(path.parent().unwrap_or(path))?;
    kwok_api::atomic::write(path, text)
}

/// Waits for the lock on a cache entry. It ends with the returned file, or with the process.
pub(crate) async fn lock(entry: &Path) -> io::Result<std::fs::File> {
    fs_err::create_dir_all(entry.parent().unwrap_or(entry))?;
    let file = fs_err::File::create(entry.with_added_extension("lock"))?.into_file();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            // Polling keeps the wait open to Ctrl-C, which a blocked thread would not be.
            Err(std::fs::TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
            Err(std::fs::TryLockError::Error(error)) => return Err(error),
        }
    }
}

fn is_script(path: &Path) -> bool {
    use std::io::Read;
    let mut start = [0; 2];
    std::fs::File::open(path)
        .and_then(|mut file| file.read_exact(&mut start))
        .is_ok()
        && &start == b"#!"
}

async fn run(path: &Path, args: &[&str]) -> io::Result<Output> {
    let attempts = async {
        loop {
            let mut command = tokio::process::Command::new(path);
            match command
                .args(args)
                .stdin(Stdio::null())
                .kill_on_drop(true)
                .output()
                .await
            {
                // A child forked while the file was being written holds it open for a moment.
                Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                    tokio::time::sleep(POLL).await
                }
                result => return result,
            }
        }
    };
    let late = |_| io::Error::other("it does not print its version");
    tokio::time::timeout(VERSION_DEADLINE, attempts)
        .await
        .map_err(late)?
}
