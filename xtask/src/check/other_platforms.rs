//! Type-checks the programs for the platforms that CI cannot run.

use std::process::Command;

use anyhow::Result;
use kwok_tests::repository;

use crate::{cargo, tools};

const TARGETS: [&str; 2] = ["aarch64-apple-darwin", "aarch64-unknown-linux-gnu"];
/// A standard library needs the compiler of its own version, and conda-forge has both of these only for some.
const RUST: &str = "1.94.0";

pub(super) fn compile() -> Result<()> {
    let host = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let libraries = TARGETS.into_iter().chain([&*host]);
    let mut packages = vec![format!("rust={RUST}")];
    packages.extend(libraries.map(|target| format!("rust-std-{target}={RUST}")));
    let toolchain = tools::conda(&packages)?;
    // Zig compiles the C of build scripts for either target.
    let mut check = Command::new(tools::python().join("cargo-zigbuild"));
    check
        .current_dir(repository(""))
        .env(
            "PATH",
            tools::path_with([toolchain.clone(), tools::python()])?,
        )
        .env("CARGO", toolchain.join("cargo"))
        .env("RUSTC", toolchain.join("rustc"))
        .env(
            "RUSTC_WRAPPER",
            repository("xtask/rustc-with-cfg-select.sh"),
        )
        .args("check --quiet --locked --ignore-rust-version --keep-going".split(' '))
        .args("--workspace --exclude=kwok-tests --exclude=xtask".split(' '))
        .args(TARGETS.map(|target| format!("--target={target}")))
        // mimalloc's C needs Apple's SDK, and nothing is linked.
        .args([
            "--config",
            "target.aarch64-apple-darwin.mimalloc.rustc-link-lib=[]",
        ])
        .arg("--target-dir")
        .arg(repository("target/other-platforms"));
    cargo::run(&mut check)
}
