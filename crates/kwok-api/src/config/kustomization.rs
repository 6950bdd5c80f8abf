//! Builds a kustomization directory. One that only lists local resources is read here, which keeps
//! line numbers; any other is handed to `kubectl kustomize`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::{Diagnostic, Document};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const LISTS: [&str; 2] = ["bases", "resources"];
const INERT: [&str; 3] = ["apiVersion", "kind", "metadata"];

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
    let mut documents = Vec::new();
    for kustomization in super::read_file(&file)? {
        let Some(fields) = kustomization.value.as_object() else {
            return Err(kustomization.error("", "a kustomization must be a mapping"));
        };
        let is_plain = |key: &&String| LISTS.contains(&&***key) || INERT.contains(&&***key);
        if let Some(field) = fields.keys().find(|key| !is_plain(key)) {
            return build_with_kubectl(directory, &kustomization, field);
        }
        for list in LISTS {
            let entries = match &kustomization.value[list] {
                Value::Array(entries) => entries,
                Value::Null => continue,
                _ => return Err(kustomization.error(list, "expected a list of paths")),
            };
            for (index, entry) in entries.iter().enumerate() {
                match entry.as_str().map(|entry| directory.join(entry)) {
                    Some(path) if path.is_dir() => documents.extend(build_within(&path, &parents)?),
                    Some(path) if path.exists() => documents.extend(super::read_file(&path)?),
                    _ => {
                        let message = format!("{entry} is not a local file or directory");
                        return Err(kustomization
                            .error(format!("{list}[{index}]"), message)
                            .hint(
                                "for remote resources, pipe `kubectl kustomize` to `--config -`",
                            ));
                    }
                }
            }
        }
    }
    Ok(documents)
}

fn build_with_kubectl(
    directory: &Path,
    kustomization: &Document,
    field: &str,
) -> Result<Vec<Document>, Diagnostic> {
    let output = Command::new("kubectl")
        .args(["kustomize", "--"])
        .arg(directory)
        .stdin(Stdio::null())
        .output()
        .map_err(|error| {
            let message = format!("`{field}` needs `kubectl kustomize`, which cannot run: {error}");
            (kustomization.error(field, message))
                .hint("put kubectl on PATH, or pipe the built kustomization to `--config -`")
        })?;
    let label = format!("kubectl kustomize {}", directory.display());
    if !output.status.success() {
        let reason = String::from_utf8_lossy(&output.stderr);
        return Err(Diagnostic::error(label, reason.trim()));
    }
    super::read_stream(&output.stdout[..], &label)
}
