//! What `cargo xtask dist` writes, used as its users use it.

mod action;
mod charts;
mod schemas;
mod wheel;

use std::path::PathBuf;
use std::sync::LazyLock;

use kwok_tests::{Cmd, Sandbox, kwokctl_path, xtask_path};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A file of the release in `KWOK_TEST_DIST`, or else of one made around the executables under test.
fn asset(name: &str) -> PathBuf {
    static MADE: LazyLock<(PathBuf, Option<Sandbox>)> = LazyLock::new(|| {
        if let Some(given) = std::env::var_os("KWOK_TEST_DIST") {
            return (given.into(), None);
        }
        let sandbox = Sandbox::new();
        let dist = Cmd::new(xtask_path())
            .words("dist --bin-dir")
            .arg(kwokctl_path().with_file_name(""));
        dist.arg("--output").arg(sandbox.path("dist")).ok();
        (sandbox.path("dist"), Some(sandbox))
    });
    MADE.0.join(name)
}

fn executable(program: &str) -> String {
    let processor = std::env::consts::ARCH
        .replace("x86_64", "amd64")
        .replace("aarch64", "arm64");
    format!(
        "{program}-{}-{processor}",
        std::env::consts::OS.replace("macos", "darwin")
    )
}

#[test]
fn every_asset_has_upstreams_name_and_a_checksum() {
    let checked = Cmd::new("shasum")
        .words("--algorithm 256 --check SHA256SUMS")
        .current_dir(asset(""))
        .ok();
    let programs = ["kwokctl", "kwok"].map(executable);
    let charts =
        ["kwok", "stage-fast", "metrics-usage"].map(|chart| format!("{chart}-{VERSION}.tgz"));
    let others = "kwok.yaml stage-fast.yaml metrics-usage.yaml kwokctl.yaml index.yaml kwokctl-completion.bash \
                  kwokctl-completion.zsh kwokctl-completion.fish";
    for name in programs
        .iter()
        .chain(&charts)
        .map(String::as_str)
        .chain(others.split(' '))
    {
        assert!(
            checked.lines().any(|line| line == format!("{name}: OK")),
            "{name}: {checked}"
        );
    }
    let sandbox = Sandbox::new();
    for (program, name) in programs.iter().zip(["kwokctl", "kwok"]) {
        let version = sandbox.command(asset(program)).arg("--version").ok();
        assert!(
            version.starts_with(&format!("{name} version v")),
            "{version}"
        );
    }
    let complete = r#"source "$0"; COMP_WORDS=(kwokctl snap); COMP_CWORD=1; _kwokctl kwokctl snap kwokctl; echo "${COMPREPLY[@]}""#;
    let bash = sandbox.command("bash").args(["-c", complete]);
    assert_eq!(
        bash.arg(asset("kwokctl-completion.bash")).ok(),
        "snapshot\n"
    );
}
