//! Every public item of the release against today's, with cargo-semver-checks.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use kwok_tests::{released, repository};
use serde_json::Value;

use crate::cargo;

pub(super) fn compare(semver_checks: impl Fn() -> Result<Command>) -> Result<()> {
    let before = released::directory().join("rustdoc");
    if !before.exists() {
        fs_err::rename(document(&released::source())?, &before)?;
    }
    let today = document(&repository(""))?;
    let mut broken = Vec::new();
    for entry in fs_err::read_dir(&before)? {
        let name = entry?.file_name();
        if !name.to_string_lossy().starts_with("kwok_") {
            continue;
        }
        let current = today.join(&name);
        let baseline = tempfile::NamedTempFile::new()?;
        let kept = without_moved_items(read(&before.join(&name))?, &read(&current)?);
        fs_err::write(&baseline, kept.to_string())?;
        let passed = semver_checks()?
            .args([
                "semver-checks",
                "--release-type=minor",
                "--baseline-rustdoc",
            ])
            .arg(baseline.path())
            .arg("--current-rustdoc")
            .arg(current)
            .status()?
            .success();
        broken.extend((!passed).then_some(name));
    }
    ensure!(
        broken.is_empty(),
        "released items have changed in {broken:?}"
    );
    Ok(())
}

/// Writes rustdoc's JSON for each library of a workspace, and returns its directory.
fn document(workspace: &Path) -> Result<PathBuf> {
    let target = kwok_tests::cache_dir().join("rustdoc-target");
    let output = target.join("doc");
    if output.exists() {
        fs_err::remove_dir_all(&output)?;
    }
    let documenting = || {
        let mut command = kwok_tests::cargo();
        // The JSON format is unstable. cargo-semver-checks gets it in the same way.
        command
            .current_dir(workspace)
            .env("CARGO_TARGET_DIR", &target)
            .env("RUSTC_BOOTSTRAP", "1")
            .env(
                "RUSTDOCFLAGS",
                "-Zunstable-options --output-format=json --document-private-items --document-hidden-items --cap-lints=allow",
            );
        command
    };
    // Both workspaces share the dependencies' builds, but cargo cannot tell their own crates apart.
    cargo::run(documenting().args(["clean", "--quiet", "--workspace"]))?;
    cargo::run(
        documenting().args(
            "doc --quiet --locked --no-deps --lib --workspace --exclude=kwok-tests --exclude=xtask"
                .split(' '),
        ),
    )?;
    Ok(output)
}

fn read(file: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&fs_err::read(file)?)?)
}

/// cargo-semver-checks sees one crate at a time, and takes an item that is now re-exported from another
/// for a missing one. Such items are left to the compiler, in `released_callers`.
fn without_moved_items(mut released: Value, today: &Value) -> Value {
    let is_foreign = |export: &&Export| today["index"][export.target.to_string()].is_null();
    let moved: Vec<String> = exports(today, &today["root"], "")
        .iter()
        .filter(is_foreign)
        .map(|export| export.path.clone())
        .collect();
    for export in exports(&released, &released["root"], "") {
        let module = &mut released["index"][export.module.to_string()]["inner"]["module"];
        if let Some(items) = module["items"].as_array_mut()
            && moved.contains(&export.path)
        {
            eprintln!("  {} has moved to another crate", &export.path[2..]);
            items.retain(|id| *id != export.id);
        }
    }
    released
}

/// A public name, with rustdoc's ids.
struct Export {
    path: String,
    module: Value,
    id: Value,
    /// The item itself, or what a `pub use` names.
    target: Value,
}

fn exports(rustdoc: &Value, module: &Value, prefix: &str) -> Vec<Export> {
    let item = |id: &Value| &rustdoc["index"][id.to_string()];
    let ids = item(module)["inner"]["module"]["items"].as_array();
    let mut found = Vec::new();
    for id in ids
        .into_iter()
        .flatten()
        .filter(|id| item(id)["visibility"] == "public")
    {
        let (name, target) = match item(id)["inner"].get("use") {
            Some(import) => (&import["name"], &import["id"]),
            None => (&item(id)["name"], id),
        };
        let path = format!("{prefix}::{}", name.as_str().unwrap_or_default());
        found.extend(exports(rustdoc, target, &path));
        found.push(Export {
            path,
            module: module.clone(),
            id: id.clone(),
            target: target.clone(),
        });
    }
    found
}
