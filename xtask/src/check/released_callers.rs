//! The release's programs, libraries and tests are Rust code written against the release. Compiling each
//! against today's crates checks the types in signatures, which cargo-semver-checks does not.

use std::process::Command;

use anyhow::{Context, Result};
use kwok_tests::{released, repository};

use crate::cargo;

pub(super) fn compile() -> Result<()> {
    // Sharing our target directory spares checking the dependencies again.
    let target = repository("target");
    let copy = target.join("released-callers");
    fs_err::create_dir_all(&target)?;
    if copy.exists() {
        fs_err::remove_dir_all(&copy)?;
    }
    cargo::run(
        Command::new("cp")
            .arg("-Rp")
            .arg(released::source())
            .arg(&copy),
    )?;
    fs_err::copy(repository("Cargo.lock"), copy.join("Cargo.lock"))?;

    let crates = serde_json::to_string(&repository("crates"))?;
    let workspace = fs_err::read_to_string(copy.join("Cargo.toml"))?.replace(
        "path = \"crates",
        &format!("path = {}", &crates[..crates.len() - 1]),
    );
    // Deprecation is allowed, and would bury the errors.
    let lints = "[workspace.lints.rust]\n";
    let workspace = workspace.replace(lints, &format!("{lints}deprecated = \"allow\"\n"));
    fs_err::write(copy.join("Cargo.toml"), workspace)?;

    for entry in fs_err::read_dir(copy.join("crates"))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let path = entry.path().join("Cargo.toml");
        let mut manifest =
            fs_err::read_to_string(&path)?.replacen("name = \"", "name = \"released-", 1);
        // Its own programs and tests now find today's library under the old name.
        if entry.path().join("src/lib.rs").exists() {
            let dependency = format!("\n[dependencies]\n{name}.workspace = true\n");
            manifest = manifest.replacen("\n[dependencies]\n", &dependency, 1);
        }
        fs_err::write(path, manifest)?;
    }
    let output = kwok_tests::cargo()
        .current_dir(&copy)
        .args([
            "check",
            "--quiet",
            "--workspace",
            "--all-targets",
            "--keep-going",
        ])
        .env("CARGO_TARGET_DIR", &target)
        .status();
    output?
        .success()
        .then_some(())
        .context("code written against the release no longer compiles")
}
