//! Building, and running other programs.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(
        status.success(),
        "{:?} failed: {status}",
        command.get_program()
    );
    Ok(())
}

/// Its stdout.
pub(crate) fn read(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {program:?}"))?;
    ensure!(
        output.status.success(),
        "{program:?} failed: {}",
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs `cargo build` with `args`, and returns the directory that kwokctl is in.
pub(crate) fn build(args: &[&str]) -> Result<PathBuf> {
    let messages = read(
        kwok_tests::cargo()
            .args(["build", "--message-format=json-render-diagnostics"])
            .args(args),
    )?;
    let kwokctl = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .find(|path| path.ends_with("kwokctl"));
    Ok(kwokctl
        .context("cargo built no kwokctl")?
        .with_file_name(""))
}
