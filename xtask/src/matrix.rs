//! `cargo xtask matrix`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kwok_cluster::artifacts::{Program, Request};
use kwok_tests::Components;

use crate::{cargo, debian, test};

const KUBERNETES: [&str; 6] = ["1.29", "1.30", "1.31", "1.32", "1.33", "1.34"];
const ETCD: [&str; 2] = ["3.4", "3.5"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only the oldest pair and the newest
    #[arg(long, conflicts_with_all = ["kubernetes", "etcd"])]
    ends: bool,
    #[arg(long, value_delimiter = ',', default_values = KUBERNETES)]
    kubernetes: Vec<String>,
    #[arg(long, value_delimiter = ',', default_values = ETCD)]
    etcd: Vec<String>,
    /// The end-to-end tests to run, by part of their name
    #[arg(default_value = "main_job")]
    filter: String,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let mut pairs: Vec<_> = args
        .kubernetes
        .iter()
        .flat_map(|kube| args.etcd.iter().map(move |etcd| (kube, etcd)))
        .collect();
    if args.ends {
        pairs.drain(1..pairs.len() - 1);
    }
    let cargo_test = test::cargo_test(&["--test", "e2e"])?;
    let tests = || {
        let mut command = cargo_test();
        command.args(["--quiet", "--test", "e2e", &args.filter]);
        command
    };
    let listing = cargo::read(tests().args(["--", "--list"]))?;
    ensure!(
        listing.contains(": test"),
        "no test has {:?} in its name",
        args.filter
    );

    let mut table = String::from("| Kubernetes | etcd | Result | Time |\n|---|---|---|---|\n");
    let mut failures = 0;
    for (kube, etcd) in pairs {
        let etcd = get_etcd(etcd)?;
        let Components {
            kube_version,
            etcd_version,
            ..
        } = Components::gather(kube, Some(etcd.display().to_string()))?;
        eprintln!("Kubernetes {kube_version}, etcd {etcd_version}");
        let started = Instant::now();
        let passed = tests()
            .env("KWOK_TEST_KUBE_VERSION", kube)
            .env("KWOK_TEST_ETCD", etcd)
            .status()?
            .success();
        failures += usize::from(!passed);
        let result = if passed { "passed" } else { "FAILED" };
        table += &format!(
            "| {kube_version} | {etcd_version} | {result} | {} s |\n",
            started.elapsed().as_secs()
        );
    }
    print!("{table}");
    ensure!(failures == 0, "{failures} combinations failed");
    Ok(())
}

fn get_etcd(version: &str) -> Result<PathBuf> {
    if let Some(path) = debian::cached_etcd(version) {
        return Ok(path);
    }
    match kwok_tests::fetch(&Request {
        version_chosen: true,
        ..Request::new(Program::ETCD, version)
    }) {
        Ok(binary) => Ok(binary.path),
        Err(error) => debian::etcd(version)
            .with_context(|| format!("{error}\nDebian's package did not serve either")),
    }
}
