//! Finds or fetches the programs that a cluster runs.
//!
//! The order is: the location that the user gave, the cache, this machine, the official release, conda-forge.

mod archive;
mod cache;
mod conda;
mod download;
mod error;
mod manifests;
mod need;
mod program;
mod release_urls;
mod released;
#[cfg(test)]
mod tests;
mod version;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::try_join_all;
pub use kwok_api::kwokctl::DEFAULT_KUBE_VERSION;
use kwok_api::progress::Reporter;
use semver::Version;

use self::cache::Cache;
pub(crate) use self::cache::{fingerprint, lock, remember, short_hash};
use self::download::{Checksum, Download};
pub use self::error::Error;
pub use self::need::Need;
pub(crate) use self::program::go_arch;
pub use self::program::{Program, Request, default_etcd_version};
pub(crate) use self::released::reporter;
#[allow(deprecated)]
pub use self::released::{Progress, Silent, Transfer};
pub(crate) use self::version::reported as reported_version;

/// The variable that pins one [`Source`].
pub const SOURCE_VARIABLE: &str = "KWOK_ARTIFACT_SOURCE";

/// Where a program comes from when the user names no file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// `KUBEBUILDER_ASSETS`, then `PATH`.
    Local,
    /// The project's own release, checked against its published SHA-256.
    Release,
    /// conda-forge, through `micromamba`, `mamba` or `conda`.
    Conda,
}

impl std::str::FromStr for Source {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "local" => Ok(Self::Local),
            "release" => Ok(Self::Release),
            "conda" => Ok(Self::Conda),
            _ => Err(Error::UnknownSource(text.to_owned())),
        }
    }
}

/// An executable on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binary {
    /// Absolute.
    pub path: PathBuf,
    /// What it reports, without any suffix. `None` if it runs but prints no version, which counts as newest.
    pub version: Option<Version>,
}

/// What [`Artifacts::get`] would use, for a dry run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preview {
    pub binary: Binary,
    /// The fetch that has to happen first, in words: `Download <url> to <path>`.
    pub fetch: Option<String>,
}

/// The store of programs. Clones share nothing but the directory, which any number of processes may use at once.
#[derive(Clone)]
pub struct Artifacts {
    cache: Cache,
    pin: Option<Source>,
    assets: Option<PathBuf>,
    path: Vec<PathBuf>,
    /// The executable that has the simulator built in.
    launcher: Option<PathBuf>,
    reporter: Reporter,
    #[allow(deprecated)]
    released_progress: Arc<dyn Progress>,
}

impl Artifacts {
    /// Reads `KWOK_ARTIFACT_SOURCE`, `KUBEBUILDER_ASSETS` and `PATH`. Touches no file.
    #[doc(hidden)]
    pub fn new(cache_dir: &Path, reporter: Reporter) -> Result<Self, Error> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let pin = variable(SOURCE_VARIABLE).map(|text| text.to_string_lossy().trim().parse());
        Ok(Self {
            cache: Cache::new(std::path::absolute(cache_dir)?),
            pin: pin.transpose()?,
            assets: variable("KUBEBUILDER_ASSETS").map(PathBuf::from),
            path: search_path(),
            launcher: None,
            released_progress: Arc::new(reporter.clone()),
            reporter,
        })
    }

    /// The same store, in which [`Program::SIMULATOR`] is this executable unless the user names another.
    #[doc(hidden)]
    pub fn with_launcher(self, launcher: impl Into<PathBuf>) -> Self {
        Self {
            launcher: Some(launcher.into()),
            ..self
        }
    }

    /// The same store, held to one source whatever the environment says.
    pub fn pinned(self, source: Source) -> Self {
        Self {
            pin: Some(source),
            ..self
        }
    }

    pub fn pin(&self) -> Option<Source> {
        self.pin
    }

    pub fn has_conda_client(&self) -> bool {
        conda::client(self).is_some()
    }

    pub(crate) fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    pub fn cache_dir(&self) -> &Path {
        self.cache.root()
    }

    /// Gets several programs at once. The result is in the order of `requests`.
    pub async fn get_all(&self, requests: &[Request]) -> Result<Vec<Binary>, Error> {
        try_join_all(requests.iter().map(|request| self.get(request))).await
    }

    /// Gets one program. For one that was used before, this reads two small files and starts no process.
    pub async fn get(&self, request: &Request) -> Result<Binary, Error> {
        if let Some(own) = self.launcher_for(request)? {
            return Ok(own.binary);
        }
        if let Some(location) = request.explicit() {
            return self.get_explicit(request.program, location).await;
        }
        let mut tried = Vec::new();
        if let Some(binary) = self.find(request, &mut tried, &self.cache).await? {
            return Ok(binary);
        }
        if self.allows(Source::Release) {
            let download = request.release()?;
            match download.fetch(&self.cache, &self.reporter).await {
                Ok(path) => return self.cache.identify(request.program, path).await,
                Err(error @ Error::Download { .. }) => tried.push(format!("release: {error}")),
                Err(error) => return Err(error),
            }
        }
        if self.allows(Source::Conda) && !request.program.conda_package.is_empty() {
            match conda::install(self, request).await {
                Ok(path) => return self.cache.identify(request.program, path).await,
                Err(error @ Error::Conda(_)) => tried.push(format!("conda-forge: {error}")),
                Err(error) => return Err(error),
            }
        }
        if request.program.any_version_as_last_resort()
            && let Some(path) = self.local_candidates(request).into_iter().next()
        {
            return self.cache.identify(request.program, path).await;
        }
        Err(unavailable(request, tried, self.pin))
    }

    /// Says what [`Self::get`] would do, and changes nothing.
    pub async fn preview(&self, request: &Request) -> Result<Preview, Error> {
        if let Some(own) = self.launcher_for(request)? {
            return Ok(own);
        }
        let cache = self.cache.read_only();
        let present = |binary| {
            Ok(Preview {
                binary,
                fetch: None,
            })
        };
        let download = match request.explicit() {
            Some(location) => match Download::named(location, request.program)? {
                Some(download) => download,
                None => {
                    return present(
                        cache
                            .identify(request.program, local_file(location)?)
                            .await?,
                    );
                }
            },
            None => {
                let mut tried = Vec::new();
                if let Some(binary) = self.find(request, &mut tried, &cache).await? {
                    return present(binary);
                }
                match self.pin {
                    Some(Source::Local) => {
                        return Err(unavailable(request, tried, self.pin));
                    }
                    Some(Source::Conda) => return conda::preview(&cache, request),
                    Some(Source::Release) | None => request.release()?,
                }
            }
        };
        let path = download.destination(&cache);
        if path.is_file() {
            return present(cache.identify(request.program, path).await?);
        }
        Ok(Preview {
            fetch: Some(download.describe(&path)),
            binary: Binary {
                path,
                version: Some(request.wanted()?.release()),
            },
        })
    }

    fn allows(&self, source: Source) -> bool {
        self.pin.is_none_or(|pin| pin == source)
    }

    async fn get_explicit(&self, program: Program, location: &str) -> Result<Binary, Error> {
        let path = match Download::named(location, program)? {
            Some(download) => download.fetch(&self.cache, &self.reporter).await?,
            None => local_file(location)?,
        };
        self.cache.identify(program, path).await
    }

    /// Looks everywhere that needs no network.
    async fn find(
        &self,
        request: &Request,
        tried: &mut Vec<String>,
        cache: &Cache,
    ) -> Result<Option<Binary>, Error> {
        let program = request.program;
        let wanted = request.wanted()?;
        let mut trusted = Vec::new();
        if let Some(sibling) = &request.beside {
            let real = sibling.canonicalize().unwrap_or_else(|_| sibling.clone());
            trusted.push(real.with_file_name(program.name));
        }
        if self.allows(Source::Release) {
            trusted.push(request.release()?.destination(cache));
        }
        if self.allows(Source::Conda) {
            trusted.push(conda::destination(cache, request)?);
        }
        if let Some(path) = trusted.into_iter().find(|path| is_executable(path)) {
            return cache.identify(program, path).await.map(Some);
        }
        if self.pin != Some(Source::Local) {
            tried.push(format!("cache: not in {}", cache.root().display()));
        }
        if !self.allows(Source::Local) {
            return Ok(None);
        }
        let candidates = self.local_candidates(request);
        if candidates.is_empty() {
            tried.push(format!(
                "local: no {} in KUBEBUILDER_ASSETS or on PATH",
                program.name
            ));
        }
        for path in candidates {
            let shown = path.display().to_string();
            match cache.identify(program, path).await {
                Ok(binary) => match &binary.version {
                    Some(version) if request.fits(&wanted, version) => return Ok(Some(binary)),
                    Some(version) => tried.push(format!("local: {shown} is version {version}")),
                    None => tried.push(format!("local: {shown} reports no version")),
                },
                Err(error) => tried.push(format!("local: {error}")),
            }
        }
        Ok(None)
    }

    fn local_candidates(&self, request: &Request) -> Vec<PathBuf> {
        let mut found: Vec<PathBuf> = Vec::new();
        for directory in self.assets.iter().chain(&self.path) {
            if let Ok(path) = std::path::absolute(directory.join(request.program.name))
                && is_executable(&path)
                && !found.contains(&path)
            {
                found.push(path);
            }
        }
        found
    }
}

impl Download {
    /// The download or extraction that a `--*-binary` value asks for; `None` for a plain file.
    fn named(location: &str, program: Program) -> Result<Option<Self>, Error> {
        let (source, member) = match location.rsplit_once('#') {
            Some((source, member)) if !Path::new(location).exists() => (source, Some(member)),
            _ => (location, None),
        };
        if member.is_some_and(|name| Path::new(name).file_name() != Some(name.as_ref())) {
            return Err(Error::location(
                location,
                "what follows `#` must be the base name of a file in the archive",
            ));
        }
        let member = member.or(archive::has_archive_name(source).then_some(program.name));
        let url = if source.contains("://") {
            download::parse_url(source)?
        } else if member.is_some() {
            url::Url::from_file_path(local_file(source)?)
                .map_err(|()| Error::location(location, "not a usable path"))?
        } else {
            return Ok(None);
        };
        Ok(Some(Self {
            checksum: Checksum::if_beside(&url),
            url,
            member: member.map(str::to_owned),
            companions: program.companions,
        }))
    }
}

/// Says what was tried, and what else could be.
fn unavailable(request: &Request, tried: Vec<String>, pin: Option<Source>) -> Error {
    let name = request.program.name;
    let wanted = match request.floor() {
        Some((0, 0)) => name.to_string(),
        Some((major, minor)) => format!("{name} {major}.{minor} or later"),
        None => format!("{name} {}", request.version),
    };
    let variable = request.program.variable;
    let hint = match pin {
        Some(_) => format!(
            "unset {SOURCE_VARIABLE} to allow the other sources, or set {variable} to a path or URL"
        ),
        None => format!(
            "put {name} on PATH, set {variable} to a path or URL, set HTTPS_PROXY if this network needs a proxy, \
                 or install micromamba"
        ),
    };
    Error::Unavailable {
        wanted,
        tried,
        hint,
    }
}

fn local_file(location: &str) -> Result<PathBuf, Error> {
    let path = std::path::absolute(kwok_api::config::expand_home(location))?;
    if path.is_file() {
        Ok(path)
    } else if path.is_dir() {
        Err(Error::location(location, "it is a directory"))
    } else {
        Err(Error::location(location, "no such file"))
    }
}

/// The directories of `PATH`. An empty entry is not taken to mean the current directory.
pub(crate) fn search_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .filter(|directory| !directory.as_os_str().is_empty())
        .collect()
}

/// The first executable called `name` in `directories`.
pub(crate) fn find_executable(directories: &[PathBuf], name: &str) -> Option<PathBuf> {
    directories
        .iter()
        .map(|directory| directory.join(name))
        .find(|path| is_executable(path))
}

fn is_executable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
