//! The Helm charts, which wrap the release's manifests.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use kwok_tests::repository;
use serde_json::Value;

use crate::cargo;

pub(super) fn write(install: Vec<Value>, version: &str, output: &Path) -> Result<()> {
    let staging = tempfile::tempdir()?;
    let charts = staging.path().join("charts");
    cargo::run(
        Command::new("cp")
            .arg("-R")
            .arg(repository("packaging/charts"))
            .arg(&charts),
    )?;

    let (crds, others): (Vec<_>, Vec<_>) = install
        .into_iter()
        .partition(|object| object["kind"] == "CustomResourceDefinition");
    fs_err::create_dir(charts.join("kwok/crds"))?;
    for crd in crds {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default();
        fs_err::write(
            charts.join(format!("kwok/crds/{name}.json")),
            format!("{crd:#}"),
        )?;
    }
    fs_err::write(
        charts.join("kwok/install.json"),
        Value::from(others).to_string(),
    )?;
    for chart in ["stage-fast", "metrics-usage"] {
        let file = format!("{chart}.yaml");
        fs_err::copy(output.join(&file), charts.join(chart).join(&file))?;
    }

    let helm = kwok_tests::helm()?;
    cargo::read(
        Command::new(&helm)
            .current_dir(&charts)
            .args(["package", "kwok", "stage-fast", "metrics-usage"])
            .args([
                format!("--version={version}"),
                format!("--app-version=v{version}"),
            ])
            .arg("--destination")
            .arg(output),
    )?;
    // With an index, wherever the release is published is a Helm repository.
    cargo::run(Command::new(&helm).args(["repo", "index"]).arg(output))
}
