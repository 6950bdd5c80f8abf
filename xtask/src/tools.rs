//! Programs that chores need, fetched once into the test cache.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo;

/// The directory of cargo-zigbuild, its Python with Zig, and hatchling.
pub(crate) fn python() -> PathBuf {
    kwok_tests::python_with(&[
        "cargo-zigbuild==0.24.1",
        "ziglang==0.15.2",
        "hatchling==1.33.0",
    ])
}

/// The `bin` directory of these packages from conda-forge, without their dependencies.
pub(crate) fn conda(packages: &[impl AsRef<str>]) -> Result<PathBuf> {
    let packages: Vec<&str> = packages.iter().map(AsRef::as_ref).collect();
    let prefix = kwok_tests::cache_dir()
        .join("tools")
        .join(packages[0].replace('=', "-"));
    let whole = prefix.join("whole");
    if !fs_err::read_to_string(&whole).is_ok_and(|listed| listed == packages.join("\n")) {
        let mut create = Command::new("micromamba");
        create.args(
            "create --yes --quiet --no-deps --override-channels --channel conda-forge --prefix"
                .split(' '),
        );
        cargo::run(create.arg(&prefix).args(&packages))
            .with_context(|| format!("micromamba must install {}", packages.join(", ")))?;
        fs_err::write(whole, packages.join("\n"))?;
    }
    Ok(prefix.join("bin"))
}

/// `PATH`, with these directories first.
pub(crate) fn path_with(directories: impl IntoIterator<Item = PathBuf>) -> Result<OsString> {
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    Ok(std::env::join_paths(
        directories
            .into_iter()
            .chain(std::env::split_paths(&inherited)),
    )?)
}
