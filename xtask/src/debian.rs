//! etcd from Debian, which has a newer one than conda-forge.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::read;

fn directory(version: &str) -> PathBuf {
    kwok_tests::cache_dir().join(format!("debian-etcd-{version}"))
}

pub(crate) fn cached_etcd(version: &str) -> Option<PathBuf> {
    Some(directory(version).join("usr/bin/etcd")).filter(|path| path.exists())
}

pub(crate) fn etcd(version: &str) -> Result<PathBuf> {
    let work = tempfile::tempdir_in(kwok_tests::cache_dir())?;
    let root = work.path().join("root");
    kwok_tests::debian::unpack(&["etcd-server", "etcd-client"], &root)?;
    let reported = read(Command::new(root.join("usr/bin/etcd")).arg("--version"))?;
    ensure!(
        reported.contains(&format!("Version: {version}")),
        "Debian has another etcd: {reported}"
    );
    fs_err::rename(root, directory(version))?;
    cached_etcd(version).context("the package holds no etcd")
}
