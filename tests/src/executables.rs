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

/// Cargo does not build other packages' executables for a test, so unless `KWOK_TEST_BIN_DIR` names them, we do.
static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(directory) = std::env::var_os("KWOK_TEST_BIN_DIR") {
        return directory.into();
    }
    let test = std::env::current_exe().expect("the test's own path");
    let directory = test
        .ancestors()
        .nth(2)
        .expect("target/<profile>/deps/<test>")
        .to_owned();
    let mut build = cargo();
    // Naming a test target selects the features that this test was built with, so dependencies are not built twice.
    build.args([
        "build",
        "--workspace",
        "--exclude",
        "xtask",
        "--bins",
        "--test",
        "e2e",
    ]);
    if directory.ends_with("release") {
        build.arg("--release");
    }
    let output = build.output().expect("cargo runs");
    assert!(
        output.status.success(),
        "the build failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    directory
});
