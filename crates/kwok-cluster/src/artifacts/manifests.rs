//! The manifests that an add-on's project publishes: files, URLs and kustomizations.

use std::path::PathBuf;
use std::process::Stdio;

use kwok_api::{Document, config, yaml};

use super::download::{Checksum, Download, parse_url};
use super::{Artifacts, Request, remember, short_hash};
use crate::error::{Context, bad_input};
use crate::{Result, files};

enum Source<'a> {
    Local(&'a str),
    Url(Box<Download>),
    /// In a Git repository.
    Kustomization(&'a str),
}

impl<'a> Source<'a> {
    fn of(source: &'a str) -> Result<Self> {
        let is_in_repository = source.contains("?ref=") || source.starts_with("github.com/");
        Ok(if config::expand_home(source).exists() {
            Self::Local(source)
        } else if is_in_repository {
            Self::Kustomization(source)
        } else if source.contains("://") {
            Self::Url(Box::new(Download {
                url: parse_url(source)?,
                checksum: Checksum::NotExpected,
                member: None,
                companions: &[],
            }))
        } else {
            Self::Local(source)
        })
    }
}

impl Artifacts {
    /// `kubectl` builds a kustomization that is not on this machine.
    pub(crate) async fn manifests(&self, source: &str, kubectl: &Request) -> Result<Vec<Document>> {
        let path = match Source::of(source)? {
            Source::Local(path) => return read_local(path),
            Source::Url(download) => download.fetch(&self.cache, &self.reporter).await?,
            Source::Kustomization(source) => self.kustomize(source, kubectl).await?,
        };
        let documents = read_local(&path.to_string_lossy());
        let reason = match documents {
            Ok(all) if all.iter().all(|it| !it.kind().is_empty()) => return Ok(all),
            Ok(_) => "something in it has no kind".to_owned(),
            Err(error) => error.to_string(),
        };
        // Such as a proxy's page, which must not stand for the manifests from now on.
        files::remove(&path)?;
        let shown = source.split('?').next().unwrap_or_default();
        Err(bad_input(format!("{shown} holds no manifests: {reason}")))
    }

    /// The manifests if they are at hand, and otherwise the fetch in words.
    pub(crate) fn preview_manifests(&self, source: &str) -> Result<Result<Vec<Document>, String>> {
        let (path, fetch) = match Source::of(source)? {
            Source::Local(path) => return read_local(path).map(Ok),
            Source::Url(download) => {
                let path = download.destination(&self.cache);
                let fetch = download.describe(&path);
                (path, fetch)
            }
            Source::Kustomization(source) => {
                let path = self.built(source);
                let fetch = format!("Build the kustomization {source} to {}", path.display());
                (path, fetch)
            }
        };
        match path.is_file() {
            true => read_local(&path.to_string_lossy()).map(Ok),
            false => Ok(Err(fetch)),
        }
    }

    fn built(&self, source: &str) -> PathBuf {
        let name = format!("manifest/{}.yaml", short_hash(source.as_bytes()));
        self.cache_dir().join(name)
    }

    async fn kustomize(&self, source: &str, kubectl: &Request) -> Result<PathBuf> {
        let path = self.built(source);
        if path.is_file() {
            return Ok(path);
        }
        let mut command = tokio::process::Command::new(self.get(kubectl).await?.path);
        let _task = self.reporter.begin(format!("Building {source}"));
        command.args(["kustomize", "--", source]);
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let output = output.await.context("cannot run kubectl")?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            return Err(bad_input(format!(
                "cannot build {source}: {}",
                complaint.trim()
            )));
        }
        remember(&path, &String::from_utf8_lossy(&output.stdout))?;
        Ok(path)
    }
}

fn read_local(path: &str) -> Result<Vec<Document>> {
    let documents = match path.ends_with(".gz") {
        true => {
            let file = fs_err::File::open(config::expand_home(path))?;
            let mut bytes = Vec::new();
            let unpacked = flate2::read::MultiGzDecoder::new(file);
            let mut limited = std::io::Read::take(unpacked, yaml::MAX_BYTES as u64 + 1);
            std::io::copy(&mut limited, &mut bytes)
                .context(format_args!("cannot unpack {path}"))?;
            let documents = yaml::read_documents(&bytes, path)?.into_iter();
            documents.flat_map(Document::into_items).collect()
        }
        false => config::read(path)?,
    };
    match documents.is_empty() {
        true => Err(bad_input(format!("{path} holds no object"))),
        false => Ok(documents),
    }
}
