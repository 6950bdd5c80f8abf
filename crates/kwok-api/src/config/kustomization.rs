//! Builds a kustomization directory. One that only lists local resources is read here, which keeps
//! line numbers; any other is handed to `kubectl kustomize`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Diagnostic, Document, yaml};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const INERT: [&str; 3] = ["apiVersion", "kind", "metadata"];

#[derive(Deserialize)]
#[serde(expecting = "a mapping")]
struct Kustomization {
    bases: Option<Vec<String>>,
    resources: Option<Vec<String>>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

pub(super) fn build(directory: &Path) -> Result<Vec<Document>, Diagnostic> {
    build_within(directory, &[])
}

fn build_within(directory: &Path, parents: &[PathBuf]) -> Result<Vec<Document>, Diagnostic> {
    let label = directory.display().to_string();
    let real = (directory.canonicalize()).map_err(|error| super::unreadable(&label, &error))?;
    if parents.contains(&real) {
        return Err(Diagnostic::error(
            label,
            "the kustomization includes itself",
        ));
    }
    let parents = [parents, &[real]].concat();
    let mut files = FILE_NAMES.iter().map(|name| directory.join(name));
    let file = files.find(|file| file.exists()).ok_or_else(|| {
        Diagnostic::error(label, "the directory has no kustomization.yaml")
            .hint("name the files themselves, or list them under `resources` in such a file")
    })?;
    let label = file.display().to_string();
    let opened = std::fs::File::open(&file).map_err(|error| super::unreadable(&label, &error))?;
    let mut documents = Vec::new();
    for found in yaml::read_typed::<Kustomization>(&super::read_bytes(opened, &label)?, &label)? {
        if let Some(field) = found.others.keys().find(|key| !INERT.contains(&&***key)) {
            return build_with_kubectl(directory, &file, field);
        }
        for (list, entries) in [("bases", found.bases), ("resources", found.resources)] {
            for (index, entry) in entries.into_iter().flatten().enumerate() {
                match directory.join(&entry) {
                    path if path.is_dir() => documents.extend(build_within(&path, &parents)?),
                    path if path.exists() => documents.extend(super::read_file(&path)?),
                    _ => {
                        let message = format!("{entry:?} is not a local file or directory");
                        let way_out =
                            "for remote resources, pipe `kubectl kustomize` to `--config -`";
                        return Err(
                            error_at(&file, &format!("{list}[{index}]"), message).hint(way_out)
                        );
                    }
                }
            }
        }
    }
    Ok(documents)
}

/// Finds a field's line, which only a message needs.
fn error_at(file: &Path, field: &str, message: String) -> Diagnostic {
    match super::read_file(file).unwrap_or_default().first() {
        Some(document) => document.error(field, message),
        None => Diagnostic::error(file.display().to_string(), message),
    }
}

fn build_with_kubectl(
    directory: &Path,
    file: &Path,
    field: &str,
) -> Result<Vec<Document>, Diagnostic> {
    let output = Command::new("kubectl")
        .args(["kustomize", "--"])
        .arg(directory)
        .stdin(Stdio::null())
        .output()
        .map_err(|error| {
            let message = format!("`{field}` needs `kubectl kustomize`, which cannot run: {error}");
            error_at(file, field, message)
                .hint("put kubectl on PATH, or pipe the built kustomization to `--config -`")
        })?;
    let label = format!("kubectl kustomize {}", directory.display());
    if !output.status.success() {
        let reason = String::from_utf8_lossy(&output.stderr);
        return Err(Diagnostic::error(label, reason.trim()));
    }
    super::read_stream(&output.stdout[..], &label)
}
