//! The Python wheel.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use kwok_tests::repository;

use super::executables::Executables;
use crate::{cargo, tools};

/// maturin would build the executables again, and takes those of only one crate.
pub(super) fn write(executables: &Executables, version: &str, output: &Path) -> Result<()> {
    let mut hatchling = Command::new(tools::python().join("hatchling"));
    hatchling
        .current_dir(repository("packaging/python"))
        .args(["build", "--target=wheel", "--directory"])
        .arg(output)
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("KWOK_WHEEL_VERSION", version)
        .env("KWOK_WHEEL_EXECUTABLES", &executables.directory)
        .env("KWOK_WHEEL_PLATFORM", &executables.wheel_tag);
    cargo::read(&mut hatchling).map(drop)
}
