//! The programs under test, freshly built.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

pub fn kwokctl_path() -> PathBuf {
    DIRECTORY.join("kwokctl")
}

pub fn kwok_path() -> PathBuf {
    DIRECTORY.join("kwok")
}

/// Cargo, at the root of the workspace.
pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(crate::repository(""));
    // Cargo sets these for whatever it runs. Build scripts watch them, so passing them on would rebuild dependencies.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_")
            || text.starts_with("CARGO_MANIFEST_")
            || text == "OUT_DIR"
        {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Only the tests of its images need it, so only they wait for it.
pub fn xtask_path() -> PathBuf {
    build(&[]).join("xtask")
}

static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| build(&["--exclude", "xtask"]));

/// Cargo does not build other packages' executables for a test, so unless `KWOK_TEST_BIN_DIR` names them, we do.
fn build(selection: &[&str]) -> PathBuf {
    if let Some(directory) = std::env::var_os("KWOK_TEST_BIN_DIR") {
        return directory.into();
    }
    let executable = std::env::current_exe().expect("this program's own path");
    let mut directories = executable.ancestors().skip(1);
    let directory = directories
        .find(|path| !path.ends_with("deps"))
        .expect("target/<profile>");
    let mut build = cargo();
    // Naming a test target selects the features that the tests were built with, so dependencies are not built twice.
    build
        .args(["build", "--workspace", "--bins", "--test", "e2e"])
        .args(selection);
    if directory.ends_with("release") {
        build.arg("--release");
    }
    let output = build.output().expect("cargo runs");
    assert!(
        output.status.success(),
        "the build failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    directory.to_owned()
}
