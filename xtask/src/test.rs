//! `cargo xtask test`.

use std::process::Command;

use anyhow::Result;
use kwok_tests::Components;

use crate::cargo;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Passed to `cargo test`, such as part of a test's name
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    rest: Vec<String>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    // Tests fetch what they lack, but would each report a failure to do so.
    eprintln!(
        "Getting the components into {}",
        kwok_tests::cache_dir().display()
    );
    let components = Components::from_env()?;
    kwok_tests::prometheus()?;
    eprintln!("Building the release, {}", kwok_tests::released::COMMIT);
    kwok_tests::released::programs();
    eprintln!(
        "Testing on Kubernetes {} and etcd {}",
        components.kube_version, components.etcd_version
    );
    cargo::run(
        cargo_test(&["--tests"])?()
            .arg("--no-fail-fast")
            .args(args.rest),
    )
}

/// Builds the executables and `tests`, and returns a maker of `cargo test` commands that use that build.
pub(crate) fn cargo_test(tests: &[&str]) -> Result<impl Fn() -> Command + use<>> {
    let executables = cargo::build(&[&["--workspace", "--bins"], tests].concat())?;
    Ok(move || {
        let mut command = kwok_tests::cargo();
        command
            .args(["test", "--workspace"])
            .env("KWOK_TEST_BIN_DIR", &executables);
        command
    })
}
