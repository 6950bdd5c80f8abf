//! The configuration as text: what is in force, and files rewritten.

use std::path::{Path, PathBuf};

use kwok_api::config::{self, api_version_of};
use kwok_api::{Context as _, Document, Error, ErrorKind, KwokConfiguration, kwokctl, yaml};
use serde_json::Value;

use crate::Result;
use crate::environment::Environment;

const SIMULATOR_KIND: &str = "KwokConfiguration";
const MERGED_KINDS: [&str; 2] = [SIMULATOR_KIND, kwokctl::KIND];

/// The work directory's kwok.yaml.
pub fn default_file(environment: &Environment) -> Result<PathBuf> {
    Ok(environment.directory()?.config_file())
}

/// Files merged, then variables and defaults.
pub fn in_force(environment: &Environment) -> Result<String> {
    const FAILED: &str = "cannot write the configuration";
    let config = environment.config()?;
    let (mut own, additions) = environment.cluster_config()?;
    own.options = own.options.with_defaults();
    let mut values = vec![kwokctl::to_value(&own, &additions).context(FAILED)?];
    if let Some(merged) = config.merged(SIMULATOR_KIND) {
        let (simulator, warnings) = merged.decode_warning::<KwokConfiguration>()?;
        environment.warn_all(&warnings);
        let mut value = serde_json::to_value(simulator).context(FAILED)?;
        value["kind"] = SIMULATOR_KIND.into();
        values.push(value);
    }
    values.extend(unmerged(&config.documents));
    Ok(text_by_kind(values))
}

/// All files as one, to replace the [`default_file`]. Neither defaults nor variables are written, so
/// that the file does not pin today's versions.
pub fn tidied(environment: &Environment) -> Result<String> {
    let (config, path) = (environment.config()?, default_file(environment)?);
    environment.cluster_config()?;
    let mut values: Vec<Value> = MERGED_KINDS
        .iter()
        .filter_map(|kind| Some(config.merged(kind)?.value))
        .collect();
    for value in unmerged(&config.documents) {
        if !values.contains(&value) {
            values.push(value);
        }
    }
    if path.exists() {
        let foreign = config::read(&path)?
            .into_iter()
            .filter(|document| api_version_of(document.kind()).is_none());
        values.extend(foreign.map(|document| document.value));
    }
    Ok(text_by_kind(values))
}

/// Each file in the current schema. One that cannot be read is left out, with a warning.
pub fn converted<'a>(environment: &Environment, files: &'a [PathBuf]) -> Vec<(&'a Path, String)> {
    let convert_one = |path: &'a PathBuf| match config::read(path) {
        Ok(documents) => {
            let values: Vec<Value> = documents
                .into_iter()
                .map(|document| current(document.value))
                .collect();
            (!values.is_empty()).then(|| (path.as_path(), yaml::to_stream(&values)))
        }
        Err(error) => {
            environment.reporter.warn(error);
            None
        }
    };
    files.iter().filter_map(convert_one).collect()
}

fn unmerged(documents: &[Document]) -> impl Iterator<Item = Value> {
    let documents = documents
        .iter()
        .filter(|document| !MERGED_KINDS.contains(&document.kind()));
    documents.map(|document| current(document.value.clone()))
}

/// Each kind has had one schema, so only a missing or wrong `apiVersion` is out of date.
fn current(mut value: Value) -> Value {
    if let Some(version) = value["kind"].as_str().and_then(api_version_of) {
        value["apiVersion"] = version.into();
    }
    value
}

fn text_by_kind(values: Vec<Value>) -> String {
    let mut values: Vec<Value> = values.into_iter().map(current).collect();
    values.sort_by_cached_key(|value| value["kind"].to_string());
    yaml::to_stream(&values)
}

/// Replaces a file in one step, through any symbolic link, and keeps its mode.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    if path == Path::new("-") || path.metadata().is_ok_and(|old| !old.is_file()) {
        let message = format!("{} is not a file, so it cannot be replaced", path.display());
        return Err(Error::of(ErrorKind::Input, message));
    }
    let write = || -> std::io::Result<()> {
        let target = std::path::absolute(path)?;
        std::fs::create_dir_all(target.parent().unwrap_or(&target))?;
        kwok_api::atomic::rewrite(&target, text)
    };
    write().context(format_args!("cannot write {}", path.display()))
}

/// Whether there was such a file.
pub fn remove(path: &Path) -> Result<bool> {
    let exists = path.symlink_metadata().is_ok();
    if exists {
        fs_err::remove_file(path)?;
    }
    Ok(exists)
}
