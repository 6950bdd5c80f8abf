//! `kwokctl config view`, `tidy`, `reset` and `convert`

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use kwok_api::config::{self, api_version_of};
use kwok_api::{Document, KwokConfiguration, kwokctl, shell, yaml};
use serde_json::Value;

use crate::context::Context;

const SIMULATOR_KIND: &str = "KwokConfiguration";
const MERGED_KINDS: [&str; 2] = [SIMULATOR_KIND, kwokctl::KIND];

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Print the configuration in force: files merged, then variables and defaults
    View,
    /// Merge the work directory's kwok.yaml and the --config files into that kwok.yaml
    Tidy,
    /// Delete the work directory's kwok.yaml
    Reset,
    /// Rewrite files as UTF-8 YAML in the current schema
    Convert {
        /// The files to convert
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Replace each file instead of printing it
        #[arg(short, long)]
        write: bool,
    },
}

pub(crate) fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    match args {
        Args::View => view(context),
        Args::Tidy => tidy(context),
        Args::Reset => reset(context),
        Args::Convert { files, write } => {
            let converted = convert(&files, context);
            if write {
                return converted
                    .iter()
                    .try_for_each(|(path, text)| replace(path, text, context));
            }
            let texts: Vec<&str> = converted.iter().map(|(_, text)| text.as_str()).collect();
            context.printer.data(texts.join("---\n"));
            Ok(())
        }
    }
}

fn view(context: &Context) -> anyhow::Result<()> {
    let config = context.config()?;
    let (mut own, policies) = context.kwokctl_config()?;
    own.options = own.options.with_defaults();
    let mut values = vec![kwokctl::to_value(&own, &policies)?];
    if let Some(merged) = config.merged(SIMULATOR_KIND) {
        let (simulator, warnings) = merged.decode_warning::<KwokConfiguration>()?;
        warnings
            .iter()
            .for_each(|warning| context.printer.warn(warning));
        let mut value = serde_json::to_value(simulator)?;
        value["kind"] = SIMULATOR_KIND.into();
        values.push(value);
    }
    values.extend(unmerged(&config.documents));
    context.printer.data(text_by_kind(values));
    Ok(())
}

/// Neither defaults nor variables are written, so that the file does not pin today's versions.
fn tidy(context: &Context) -> anyhow::Result<()> {
    let (config, path) = (context.config()?, context.work_dir.config_file());
    context.kwokctl_config()?;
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
    replace(&path, &text_by_kind(values), context)
}

fn reset(context: &Context) -> anyhow::Result<()> {
    let path = context.work_dir.config_file();
    if context.dry_run {
        context.printer.data(format!("rm {}\n", shell::path(&path)));
    } else if path.symlink_metadata().is_ok() {
        fs_err::remove_file(&path)?;
        context
            .printer
            .info(format_args!("Deleted {}", path.display()));
    }
    Ok(())
}

/// A file that cannot be read is left out, with a warning.
fn convert<'a>(files: &'a [PathBuf], context: &Context) -> Vec<(&'a Path, String)> {
    let convert_one = |path: &'a PathBuf| match config::read(path) {
        Ok(documents) => {
            let values: Vec<Value> = documents
                .into_iter()
                .map(|document| current(document.value))
                .collect();
            (!values.is_empty()).then(|| (path.as_path(), yaml::to_stream(&values)))
        }
        Err(error) => {
            context.printer.warn(error);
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
fn replace(path: &Path, text: &str, context: &Context) -> anyhow::Result<()> {
    if context.dry_run {
        context
            .printer
            .data(shell::here_document(config::expand_home(path), text));
        return Ok(());
    }
    let path = config::expand_home(path);
    let old = path.metadata().ok();
    anyhow::ensure!(
        path != Path::new("-") && old.as_ref().is_none_or(std::fs::Metadata::is_file),
        "{} is not a file, so it cannot be replaced",
        path.display()
    );
    let write = || -> std::io::Result<()> {
        let target = std::path::absolute(&path)?;
        std::fs::create_dir_all(target.parent().unwrap_or(&target))?;
        kwok_api::atomic::rewrite(&target, text)
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    context
        .printer
        .info(format_args!("Wrote {}", path.display()));
    Ok(())
}
