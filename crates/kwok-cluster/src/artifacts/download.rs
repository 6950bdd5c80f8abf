//! Downloads that are whole and verified, or absent.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kwok_api::progress::{Reporter, Task};
use kwok_client::Backoff;
use reqwest::{Client, Proxy, Response, StatusCode};
use url::Url;

use super::cache::{self, Cache};
use super::{Error, archive};

const ATTEMPTS: u32 = 4;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const STALL_DEADLINE: Duration = Duration::from_secs(30);
const MAX_CHECKSUM_FILE: usize = 1 << 20;

/// A file to download, or with a `file:` URL a local archive to unpack.
pub(super) struct Download {
    pub(super) url: Url,
    pub(super) checksum: Checksum,
    /// The program's name inside the archive, if it is one.
    pub(super) member: Option<String>,
    pub(super) companions: &'static [&'static str],
}

pub(super) enum Checksum {
    Required(Url),
    IfPublished(Url),
    None,
    /// It is no program, and its publisher is known to give none.
    NotExpected,
}

impl Checksum {
    /// `<url>.sha256`, unless the URL has a query, which may be a signature for that one file.
    pub(super) fn if_beside(url: &Url) -> Self {
        match Url::parse(&format!("{url}.sha256")) {
            Ok(sums) if url.query().is_none() => Self::IfPublished(sums),
            _ => Self::None,
        }
    }
}

pub(super) fn parse_url(text: &str) -> Result<Url, Error> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err(Error::location(
            text,
            "only http and https URLs can be downloaded",
        )),
        Err(error) => Err(Error::location(text, error)),
    }
}

enum Failure {
    /// Worth another attempt.
    Transient(String),
    Permanent(String),
    Disk(std::io::Error),
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let busy = |status: StatusCode| {
            status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
        };
        match error.status() {
            Some(status) if busy(status) => {
                Self::Transient(format!("the server answered {status}"))
            }
            Some(status) => Self::Permanent(format!("the server answered {status}")),
            // An unreachable site stays so, and the next source is waiting.
            None if error.is_connect() || error.is_builder() => {
                Self::Permanent(root_cause(&error.without_url()))
            }
            None => Self::Transient(root_cause(&error.without_url())),
        }
    }
}

pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

impl Download {
    /// Where the program is once it has been fetched.
    pub(super) fn destination(&self, cache: &Cache) -> PathBuf {
        let entry = self.entry(cache);
        match &self.member {
            Some(member) => entry.with_added_extension("d").join(member),
            None => entry,
        }
    }

    pub(super) fn describe(&self, destination: &Path) -> String {
        let (source, destination) = (self.shown(), destination.display());
        match &self.member {
            Some(member) if self.url.scheme() == "file" => {
                format!("Extract {member} from {source} to {destination}")
            }
            Some(member) => format!("Download {source} and extract {member} to {destination}"),
            None => format!("Download {source} to {destination}"),
        }
    }

    pub(super) async fn fetch(&self, cache: &Cache, reporter: &Reporter) -> Result<PathBuf, Error> {
        let destination = self.destination(cache);
        if destination.is_file() {
            return Ok(destination);
        }
        let entry = self.entry(cache);
        let _lock = cache::lock(&entry).await?;
        if destination.is_file() {
            return Ok(destination);
        }
        // The name is fixed, so that what a killed process left is overwritten.
        let partial = RemoveOnDrop(entry.with_added_extension("partial"));
        let file = match self.local_archive() {
            Some(path) => path,
            None => {
                self.download_verified(&partial.0, reporter).await?;
                partial.0.clone()
            }
        };
        let Some(member) = &self.member else {
            archive::publish(&file, &destination)?;
            return Ok(destination);
        };
        let names: Vec<String> = self
            .companions
            .iter()
            .map(|&name| name.to_owned())
            .chain([member.clone()])
            .collect();
        let directory = entry.with_added_extension("d");
        let extraction =
            tokio::task::spawn_blocking(move || archive::extract(&file, &names, &directory));
        let reason = match extraction.await.map_err(std::io::Error::other)? {
            Ok(()) if destination.is_file() => return Ok(destination),
            Ok(()) => "it holds no file of that name".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(Error::Archive {
            archive: self.shown(),
            member: member.clone(),
            reason,
        })
    }

    fn local_archive(&self) -> Option<PathBuf> {
        (self.url.scheme() == "file")
            .then(|| self.url.to_file_path().ok())
            .flatten()
    }

    fn entry(&self, cache: &Cache) -> PathBuf {
        let mut entry = cache.root().join(self.url.scheme());
        if let Some(path) = self.local_archive() {
            return entry.join(cache::fingerprint(&path).unwrap_or_else(|_| "missing".to_owned()));
        }
        let host = self.url.host_str().unwrap_or_default();
        entry.push(
            self.url
                .port()
                .map_or_else(|| host.to_owned(), |port| format!("{host}_{port}")),
        );
        // The parser has resolved `..`, so the path stays inside the cache.
        entry.extend(
            self.url
                .path()
                .split('/')
                .filter(|segment| !segment.is_empty()),
        );
        match self.url.query() {
            Some(query) => entry.with_added_extension(cache::short_hash(query.as_bytes())),
            None => entry,
        }
    }

    /// The URL without anything that may be a secret.
    fn shown(&self) -> String {
        match self.local_archive() {
            Some(path) => path.display().to_string(),
            None => format!(
                "{}{}",
                self.url.origin().ascii_serialization(),
                self.url.path()
            ),
        }
    }

    fn file_name(&self) -> &str {
        self.url.path().rsplit('/').next().unwrap_or_default()
    }

    fn failed(&self, reason: String) -> Error {
        Error::Download {
            url: self.shown(),
            reason,
        }
    }

    async fn download_verified(&self, partial: &Path, reporter: &Reporter) -> Result<(), Error> {
        kwok_client::install_crypto();
        let client = Client::builder()
            .proxy(Proxy::custom(proxy_for))
            .user_agent(concat!("kwokctl/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_DEADLINE)
            .read_timeout(STALL_DEADLINE)
            .build()
            .map_err(|error| self.failed(root_cause(&error)))?;
        let expected = match &self.checksum {
            Checksum::Required(sums) => {
                Some(self.retry(|| self.published_sum(&client, sums)).await?)
            }
            Checksum::IfPublished(sums) => self.published_sum(&client, sums).await.ok(),
            Checksum::None | Checksum::NotExpected => None,
        };
        let task = reporter.begin(format!("Downloading {}", self.file_name()));
        let actual = self.retry(|| self.save(&client, partial, &task)).await?;
        match expected {
            Some(expected) if expected != actual => {
                return Err(Error::Checksum {
                    url: self.shown(),
                    expected,
                    actual,
                });
            }
            Some(_) => {}
            None if matches!(self.checksum, Checksum::NotExpected) => {}
            None => reporter.warn(format!(
                "no checksum is published for {}; its SHA-256 is {actual}",
                self.shown()
            )),
        }
        Ok(())
    }

    async fn retry<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        let mut made = 0;
        loop {
            made += 1;
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(Failure::Transient(_)) if made < ATTEMPTS => {
                    tokio::time::sleep(BACKOFF.pause(made)).await
                }
                Err(Failure::Transient(reason) | Failure::Permanent(reason)) => {
                    return Err(self.failed(reason));
                }
                Err(Failure::Disk(error)) => return Err(error.into()),
            }
        }
    }

    async fn published_sum(&self, client: &Client, sums: &Url) -> Result<String, Failure> {
        let name = sums.path().rsplit('/').next().unwrap_or_default();
        let mut response = match get(client, sums).await {
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => {
                return Err(Failure::Permanent(format!(
                    "its checksum file {name} is not there (404): no such release?"
                )));
            }
            response => response?,
        };
        let mut body = Vec::new();
        while body.len() < MAX_CHECKSUM_FILE
            && let Some(chunk) = response.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        find_sum(&String::from_utf8_lossy(&body), self.file_name())
            .ok_or_else(|| Failure::Permanent(format!("{name} holds no SHA-256 for it")))
    }

    /// Returns the SHA-256 of what was written.
    async fn save(&self, client: &Client, partial: &Path, task: &Task) -> Result<String, Failure> {
        let mut response = get(client, &self.url).await?;
        let total = response.content_length();
        let mut file = fs_err::File::create(partial).map_err(Failure::Disk)?;
        let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
        let mut done = 0;
        while let Some(chunk) = response.chunk().await? {
            file.write_all(&chunk).map_err(Failure::Disk)?;
            hash.update(&chunk);
            done += chunk.len() as u64;
            task.transferred(done, total);
        }
        Ok(hex::encode(hash.finish()))
    }
}

/// Asked again for each redirect. As with Go, a SOCKS proxy resolves names itself.
fn proxy_for(url: &Url) -> Option<String> {
    let proxy = kwok_client::proxy_for(url.as_str())?;
    Some(match proxy.strip_prefix("socks5://") {
        Some(address) => format!("socks5h://{address}"),
        None => proxy,
    })
}

async fn get(client: &Client, url: &Url) -> reqwest::Result<Response> {
    client.get(url.clone()).send().await?.error_for_status()
}

/// Reads a bare hash, or `sha256sum` output.
fn find_sum(sums: &str, file: &str) -> Option<String> {
    sums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let hash = words
            .next()
            .filter(|hash| hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        let is_ours = words
            .next()
            .is_none_or(|name| name.rsplit(['/', '*']).next() == Some(file));
        is_ours.then(|| hash.to_ascii_lowercase())
    })
}

struct RemoveOnDrop(PathBuf);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
