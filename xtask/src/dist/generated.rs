//! Manifests, schemas and completions, as the release's own kwokctl has them.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use kwok_tests::repository;
use serde_json::Value;

use crate::cargo;

/// Returns the objects of kwok.yaml.
pub(super) fn write(kwokctl: &Path, image: &str, output: &Path) -> Result<Vec<Value>> {
    // No configuration of the builder's may reach a release.
    let home = tempfile::tempdir()?;
    let printed = |args: &[&str]| {
        cargo::read(
            Command::new(kwokctl)
                .args(args)
                .env_clear()
                .env("HOME", home.path()),
        )
    };
    let save = |name: &str, text: String| fs_err::write(output.join(name), text);

    save(
        "kwok.yaml",
        printed(&["get", "manifests", "--image", image])?,
    )?;
    save("stage-fast.yaml", printed(&["stage", "show", "fast"])?)?;
    save(
        "metrics-usage.yaml",
        templates("metrics", &["resource", "usage"])?,
    )?;
    save("kwokctl.yaml", templates("resources", &["node", "pod"])?)?;
    for shell in ["bash", "zsh", "fish"] {
        save(
            &format!("kwokctl-completion.{shell}"),
            printed(&["completion", shell])?,
        )?;
    }
    for file in ["scenario", "stage", "config"] {
        save(
            &format!("{file}.schema.json"),
            printed(&["config", "schema", file])?,
        )?;
    }
    let mut list: Value = serde_json::from_str(&printed(&[
        "get",
        "manifests",
        "--image",
        image,
        "-o",
        "json",
    ])?)?;
    Ok(serde_json::from_value(list["items"].take())?)
}

fn templates(directory: &str, names: &[&str]) -> Result<String> {
    let read =
        |name| fs_err::read_to_string(repository(&format!("templates/{directory}/{name}.yaml")));
    Ok(names
        .iter()
        .map(read)
        .collect::<Result<Vec<_>, _>>()?
        .join("---\n"))
}
