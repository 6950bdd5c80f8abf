//! Loads the files given to `--config`.

mod kustomization;
mod merge;
mod sources;

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

#[doc(hidden)]
pub use self::sources::split_sources;
use crate::{Diagnostic, Document, nearest, yaml};

/// The `apiVersion` of KwokConfiguration, KwokctlConfiguration and KwokctlResource.
pub const CONFIG_API_VERSION: &str = "config.kwok.x-k8s.io/v1alpha1";
/// The `apiVersion` of Stage and of the other kinds that can also live in a cluster.
pub const RESOURCE_API_VERSION: &str = "kwok.x-k8s.io/v1alpha1";

const CONFIG_KINDS: [&str; 3] = [
    "KwokConfiguration",
    "KwokctlConfiguration",
    "KwokctlResource",
];

/// The kinds that can also live in a cluster.
pub const RESOURCE_KINDS: [&str; 12] = [
    "Attach",
    "ClusterAttach",
    "ClusterExec",
    "ClusterLogs",
    "ClusterPortForward",
    "ClusterResourceUsage",
    "Exec",
    "Logs",
    "Metric",
    "PortForward",
    "ResourceUsage",
    "Stage",
];

/// The documents of known kinds, in the order in which they were loaded.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub documents: Vec<Document>,
    pub warnings: Vec<Diagnostic>,
}

/// The user's home directory, if there is one.
#[doc(hidden)]
pub fn home_dir() -> Option<PathBuf> {
    directories::BaseDirs::new().map(|directories| directories.home_dir().to_owned())
}

/// `$KWOK_WORKDIR`, else `~/.kwok`, else `kwok` in the temporary directory.
pub fn workdir() -> PathBuf {
    let named = std::env::var_os("KWOK_WORKDIR").filter(|path| !path.is_empty());
    let path = match (named, home_dir()) {
        (Some(path), _) => expand_home(path),
        (None, Some(home)) => home.join(".kwok"),
        (None, None) => std::env::temp_dir().join("kwok"),
    };
    std::path::absolute(&path).unwrap_or(path)
}

/// Replaces a leading `~`, which shells leave alone in `--flag=~/file`.
pub fn expand_home(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    match (path.strip_prefix("~"), home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// Loads `workdir/kwok.yaml` if it exists, then each of `sources`.
pub fn load(workdir: &Path, sources: &[impl AsRef<Path>]) -> Result<Config, Diagnostic> {
    let default = workdir.join("kwok.yaml");
    let default_file = default.canonicalize().ok();
    let mut documents = match default_file {
        Some(_) => read(&default)?,
        None => Vec::new(),
    };
    for source in sources {
        let path = expand_home(source);
        // Loading it twice would double its stages.
        if default_file.is_none() || path.canonicalize().ok() != default_file {
            documents.extend(read(&path)?);
        }
    }
    Config::from_documents(documents)
}

/// Loads `sources` alone.
#[doc(hidden)]
pub fn load_only(sources: &[PathBuf]) -> Result<Config, Diagnostic> {
    let documents = sources.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    Config::from_documents(documents.concat())
}

/// Every document, of any kind, in a file, a pipe, `-` (standard input) or a kustomization
/// directory. Lists are replaced by their items.
pub fn read(source: impl AsRef<Path>) -> Result<Vec<Document>, Diagnostic> {
    let path = expand_home(source);
    let label = path.display().to_string();
    if label == "-" {
        read_stream(std::io::stdin().lock(), "<stdin>")
    } else if label.starts_with("http://") || label.starts_with("https://") {
        Err(
            Diagnostic::error(label, "configuration is not read from a URL")
                .hint("download the file, or pipe it to `--config -`"),
        )
    } else if path.is_dir() {
        kustomization::build(&path)
    } else {
        read_file(&path)
    }
}

fn read_file(path: &Path) -> Result<Vec<Document>, Diagnostic> {
    let label = path.display().to_string();
    let file = std::fs::File::open(path).map_err(|error| unreadable(&label, &error))?;
    read_stream(file, &label)
}

/// One byte more than a file may have, so that a reader can refuse it.
fn read_bytes(stream: impl Read, label: &str) -> Result<Vec<u8>, Diagnostic> {
    let mut bytes = Vec::new();
    (stream.take(yaml::MAX_BYTES as u64 + 1))
        .read_to_end(&mut bytes)
        .map_err(|error| unreadable(label, &error))?;
    Ok(bytes)
}

fn read_stream(stream: impl Read, label: &str) -> Result<Vec<Document>, Diagnostic> {
    let documents = yaml::read_documents(&read_bytes(stream, label)?, label)?;
    Ok(documents
        .into_iter()
        .flat_map(Document::into_items)
        .collect())
}

fn unreadable(label: &str, error: &std::io::Error) -> Diagnostic {
    Diagnostic::error(label, format!("cannot be read: {error}"))
}

/// The `apiVersion` that goes with `kind`, if the kind is known.
pub fn api_version_of(kind: &str) -> Option<&'static str> {
    if CONFIG_KINDS.contains(&kind) {
        Some(CONFIG_API_VERSION)
    } else {
        RESOURCE_KINDS
            .contains(&kind)
            .then_some(RESOURCE_API_VERSION)
    }
}

impl Config {
    /// Keeps the documents of known kinds, and warns about the others.
    pub fn from_documents(documents: Vec<Document>) -> Result<Self, Diagnostic> {
        let mut config = Self::default();
        for document in documents {
            if !document.value.is_object() {
                let message = "a document must be a mapping with `apiVersion` and `kind`";
                return Err(document.error("", message));
            }
            let (kind, version) = (document.kind(), document.api_version());
            let Some(expected) = api_version_of(kind) else {
                config.warnings.push(unknown_kind(&document));
                continue;
            };
            if version != expected {
                let message = format!("the apiVersion of {kind} is `{expected}`, not `{version}`");
                config
                    .warnings
                    .push(document.warning("apiVersion", message));
            }
            config.documents.push(document);
        }
        Ok(config)
    }

    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Document> {
        (self.documents.iter()).filter(move |document| document.kind() == kind)
    }

    /// The documents of `kind` as one. Later values win and lists are replaced, except that
    /// `components` and `componentsPatches` merge by name. Messages still find their file and line.
    pub fn merged(&self, kind: &str) -> Option<Document> {
        let parts: Vec<Document> = self.of_kind(kind).cloned().collect();
        let mut value = parts.first()?.value.clone();
        for part in &parts[1..] {
            merge::configuration(&mut value, &part.value);
        }
        Some(Document::merged(value, parts))
    }

    /// Decodes the [merged](Self::merged) documents of `kind`, with a warning for each unknown
    /// field. With no such document the result is the default.
    pub fn decode_merged<T: DeserializeOwned + Default>(
        &self,
        kind: &str,
    ) -> Result<(T, Vec<Diagnostic>), Diagnostic> {
        let merged = self.merged(kind);
        merged.map_or_else(|| Ok(Default::default()), |merged| merged.decode_warning())
    }
}

fn unknown_kind(document: &Document) -> Diagnostic {
    let kind = document.kind();
    if kind.is_empty() {
        return document.warning("", "a document with no `kind` is skipped");
    }
    let warning = document.warning("kind", format!("the unknown kind `{kind}` is skipped"));
    match nearest(kind, CONFIG_KINDS.into_iter().chain(RESOURCE_KINDS)) {
        Some(known) => warning.hint(format!("did you mean `{known}`?")),
        None => warning,
    }
}
