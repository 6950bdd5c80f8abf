//! Programs from Debian, unpacked into the cache. Nothing is installed, and apt's own state is not touched.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cache_dir;

const SUITE: &str = "trixie";

fn output(command: &mut Command) -> io::Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("{command:?} failed: {complaint}")));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Unpacks the packages into the directory `root`, which appears whole or not at all.
pub fn unpack(packages: &[&str], root: &Path) -> io::Result<()> {
    let targets = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"];
    let mirrors = output(Command::new("apt-get").args(targets))?;
    let unknown = || io::Error::other("apt knows no Debian mirror; run `apt-get update`");
    let mirror = mirrors.lines().next().ok_or_else(unknown)?;
    let work = tempfile::tempdir_in(cache_dir())?;
    let path = |name: &str| work.path().join(name);
    std::fs::create_dir_all(path("lists/partial"))?;
    std::fs::write(
        path("sources.list"),
        format!("deb [target=Packages] {mirror} {SUITE} main\n"),
    )?;
    let apt = |action: &str| {
        let mut apt = Command::new("apt-get");
        for (option, name) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "lists/partial"),
            ("Dir::State::Lists", "lists"),
            ("Dir::Cache", ""),
        ] {
            apt.arg(format!("-o{option}={}", path(name).display()));
        }
        apt.args(["-qq", "-oAcquire::Retries=3", action])
            .current_dir(work.path());
        apt
    };
    output(&mut apt("update"))?;
    output(apt("download").args(packages.iter().map(|name| format!("{name}/{SUITE}"))))?;
    for entry in std::fs::read_dir(work.path())? {
        let package = entry?.path();
        if package
            .extension()
            .is_some_and(|extension| extension == "deb")
        {
            output(
                Command::new("dpkg")
                    .arg("-x")
                    .arg(package)
                    .arg(path("root")),
            )?;
        }
    }
    match std::fs::rename(path("root"), root) {
        // Another run was faster.
        Err(_) if root.exists() => Ok(()),
        renamed => renamed,
    }
}

/// The `kind` on `PATH`, or else Debian's.
pub fn kind() -> &'static Path {
    static KIND: std::sync::LazyLock<PathBuf> = std::sync::LazyLock::new(|| {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut installed = std::env::split_paths(&path).map(|directory| directory.join("kind"));
        installed.find(|kind| kind.is_file()).unwrap_or_else(|| {
            let root = cache_dir().join("debian-kind");
            if !root.exists() {
                unpack(&["kind"], &root).expect("kind is on PATH, or Debian has it");
            }
            root.join("usr/bin/kind")
        })
    });
    &KIND
}
