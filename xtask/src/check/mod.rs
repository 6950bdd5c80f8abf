//! `cargo xtask check`.

mod other_platforms;
mod released_callers;
mod released_items;

use std::process::Command;

use anyhow::Result;

use crate::{cargo, tools};

pub(crate) fn run() -> Result<()> {
    eprintln!("Looking for unused dependencies");
    cargo::run(
        tool("cargo-machete", "0.9.1")?
            .arg("--skip-target-dir")
            .current_dir(kwok_tests::repository("")),
    )?;
    eprintln!("Comparing the public items with the release's");
    released_items::compare(|| tool("cargo-semver-checks", "0.51.0"))?;
    eprintln!("Compiling the release's own code against today's crates");
    released_callers::compile()?;
    eprintln!("Checking the workflows and the action");
    lint_workflows()?;
    eprintln!("Type-checking for macOS and for Linux on arm64");
    other_platforms::compile()
}

fn lint_workflows() -> Result<()> {
    let linters = tools::conda(&["actionlint=1.7.12", "shellcheck=0.11.0", "gmp"])?;
    let lint = |program: &str, files: &[&str]| {
        let mut command = Command::new(linters.join(program));
        command.env("PATH", tools::path_with([linters.clone()])?);
        cargo::run(command.current_dir(kwok_tests::repository("")).args(files))
    };
    lint(
        "actionlint",
        &[".github/workflows/ci.yml", ".github/workflows/release.yml"],
    )?;
    lint(
        "shellcheck",
        &[
            "packaging/action.sh",
            ".ci/run",
            "xtask/rustc-with-cfg-select.sh",
        ],
    )
}

/// A program from a crate, built into the test cache once. Optimising it would take longer than all its runs.
fn tool(name: &str, version: &str) -> Result<Command> {
    let root = kwok_tests::cache_dir().join(format!("{name}-{version}"));
    let program = root.join("bin").join(name);
    if !program.exists() {
        eprintln!("Building {name} {version}");
        cargo::run(
            kwok_tests::cargo()
                .args(["install", "--quiet", "--debug", "--locked", "--root"])
                .arg(&root)
                .arg(format!("{name}@{version}"))
                .args(["--config", "profile.dev.package.'*'.opt-level=0"])
                .env("CARGO_PROFILE_DEV_DEBUG", "false"),
        )?;
    }
    let mut command = Command::new(program);
    // With this set, cargo-machete would take itself for a subcommand of cargo.
    command.env_remove("CARGO");
    Ok(command)
}
