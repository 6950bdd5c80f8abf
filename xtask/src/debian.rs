//! etcd from Debian, which has a newer one than conda-forge. Nothing is installed, and apt's own state is not touched.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::{read, run};

const SUITE: &str = "trixie";

fn directory(version: &str) -> PathBuf {
    kwok_tests::cache_dir().join(format!("debian-etcd-{version}"))
}

pub(crate) fn cached_etcd(version: &str) -> Option<PathBuf> {
    Some(directory(version).join("usr/bin/etcd")).filter(|path| path.exists())
}

pub(crate) fn etcd(version: &str) -> Result<PathBuf> {
    let mirrors = read(Command::new("apt-get").args([
        "indextargets",
        "--format",
        "$(REPO_URI)",
        "Label: Debian",
    ]))?;
    let mirror = mirrors
        .lines()
        .next()
        .context("apt knows no Debian mirror; run `apt-get update`")?;
    let work = tempfile::tempdir_in(kwok_tests::cache_dir())?;
    let path = |name: &str| work.path().join(name);
    fs_err::create_dir_all(path("lists/partial"))?;
    fs_err::write(
        path("sources.list"),
        format!("deb [target=Packages] {mirror} {SUITE} main\n"),
    )?;
    let apt = |args: &[&str]| {
        let mut apt = Command::new("apt-get");
        for (option, name) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "lists/partial"),
            ("Dir::State::Lists", "lists"),
            ("Dir::Cache", ""),
        ] {
            apt.arg(format!("-o{option}={}", path(name).display()));
        }
        run(apt
            .args(["-qq", "-oAcquire::Retries=3"])
            .args(args)
            .current_dir(work.path()))
    };
    apt(&["update"])?;
    apt(&[
        "download",
        &format!("etcd-server/{SUITE}"),
        &format!("etcd-client/{SUITE}"),
    ])?;
    for entry in fs_err::read_dir(work.path())? {
        let package = entry?.path();
        if package
            .extension()
            .is_some_and(|extension| extension == "deb")
        {
            run(Command::new("dpkg")
                .arg("-x")
                .arg(package)
                .arg(path("root")))?;
        }
    }
    let reported = read(Command::new(path("root/usr/bin/etcd")).arg("--version"))?;
    ensure!(
        reported.contains(&format!("Version: {version}")),
        "Debian {SUITE} has another etcd: {reported}"
    );
    fs_err::rename(path("root"), directory(version))?;
    cached_etcd(version).context("the package holds no etcd")
}
