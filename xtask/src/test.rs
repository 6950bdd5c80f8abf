//! `cargo xtask test`.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use kwok_tests::Components;

use crate::cargo;

const BIN_DIR: &str = "KWOK_TEST_BIN_DIR";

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
    kwok_tests::helm()?;
    eprintln!("Building the release, {}", kwok_tests::released::COMMIT);
    kwok_tests::released::programs();
    eprintln!(
        "Testing on Kubernetes {} and etcd {}",
        components.kube_version, components.etcd_version
    );
    let cargo_test = cargo_test(&["--tests"])?;
    let run = |mut command: Command, targets| {
        cargo::run(command.args([targets, "--no-fail-fast"]).args(&args.rest))
    };
    // Flags may choose targets of their own, which cargo will not mix with doctests.
    if args
        .rest
        .first()
        .is_some_and(|first| first.starts_with('-') && first != "--")
    {
        return cargo::run(cargo_test().arg("--no-fail-fast").args(&args.rest));
    }
    let tests = run(cargo_test(), "--tests");

    // The library's doctests make real clusters, and take their settings from variables.
    let (mut doctests, work_dir) = (cargo_test(), tempfile::tempdir()?);
    let launcher = doctests.get_envs().find(|(name, _)| *name == BIN_DIR);
    let launcher =
        Path::new(launcher.and_then(|(_, value)| value).unwrap_or_default()).join("kwokctl");
    doctests
        .env("KWOK_LAUNCHER", launcher)
        .env("KWOK_WORKDIR", work_dir.path())
        .env("KWOK_RUNTIME", "binary")
        .env("KWOK_KUBE_VERSION", &components.kube_version)
        .env("KWOK_ARTIFACT_SOURCE", "local")
        .env("KUBEBUILDER_ASSETS", components.directory());
    tests.and(run(doctests, "--doc"))
}

/// Builds the executables and `tests`, and returns a maker of `cargo test` commands that use that build.
pub(crate) fn cargo_test(tests: &[&str]) -> Result<impl Fn() -> Command + use<>> {
    let executables = cargo::build(&[&["--workspace", "--bins"], tests].concat())?;
    Ok(move || {
        let mut command = kwok_tests::cargo();
        command
            .args(["test", "--workspace"])
            .env(BIN_DIR, &executables);
        command
    })
}
