//! What all operations share: the work directory, the launcher, configuration files and the reporter.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use kwok_api::config::{self, Config};
use kwok_api::kwokctl::{self, Additions, KwokctlConfiguration};
use kwok_api::progress::Reporter;
use kwok_api::{Diagnostic, Error, yaml};
use kwok_cluster::{Layout, Provider, WorkDir};

use crate::Result;
use crate::launcher::Launcher;

/// Where clusters are kept, and what they are made with. It stands for kwokctl's global flags.
///
/// By default it is kwokctl's own: clusters made by either are seen by both, and the work
/// directory's `kwok.yaml` and the `KWOK_*` variables apply.
///
/// ```
/// use kwok::progress::{Event, Reporter};
/// use kwok::{Environment, ErrorKind};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let directory = tempfile::tempdir()?;
/// let environment = Environment::new()
///     .work_dir(directory.path())
///     .reporter(Reporter::new(|event| {
///         if let Event::Warning(text) = event {
///             eprintln!("warning: {text}");
///         }
///     }));
/// assert!(environment.cluster_names().await?.is_empty());
/// let error = environment.open("demo").await.unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::NotFound);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Environment {
    work_dir: Option<PathBuf>,
    pub(crate) launcher: Launcher,
    pub(crate) reporter: Reporter,
    files: Vec<PathBuf>,
    texts: Vec<String>,
    loaded: Arc<Loaded>,
}

/// Files are read once, since one may be a pipe.
#[derive(Debug, Default)]
struct Loaded {
    config: OnceLock<Config>,
    warned: OnceLock<()>,
}

impl Environment {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The directory of clusters and downloads. By default `$KWOK_WORKDIR`, else `~/.kwok`.
    #[must_use]
    pub fn work_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.work_dir = Some(path.into());
        self.unloaded()
    }

    /// The path of kwok-rs's `kwokctl`, which runs each cluster's simulator, and deletes a temporary
    /// cluster if this process is killed. By default `$KWOK_LAUNCHER`, else the one on `PATH`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let environment = kwok::Environment::new().launcher("/no/such/kwokctl");
    /// let error = environment.builder().create().await.unwrap_err();
    /// assert_eq!(error.kind(), kwok::ErrorKind::NotFound);
    /// assert!(error.way_out().is_some());
    /// # }
    /// ```
    #[must_use]
    pub fn launcher(mut self, path: impl Into<PathBuf>) -> Self {
        self.launcher = Launcher::Given(path.into());
        self
    }

    /// Receives warnings and progress. By default they are dropped.
    #[must_use]
    pub fn reporter(mut self, reporter: Reporter) -> Self {
        self.reporter = reporter;
        self
    }

    /// Adds a file or kustomization directory of Stages and other configuration, as `--config` does.
    /// It is read when first needed.
    #[must_use]
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push(path.into());
        self.unloaded()
    }

    /// Adds such documents as YAML text. They load after the files.
    #[must_use]
    pub fn config_text(mut self, yaml: impl Into<String>) -> Self {
        self.texts.push(yaml.into());
        self.unloaded()
    }

    /// The names of the clusters in the work directory, sorted.
    pub async fn cluster_names(&self) -> Result<Vec<String>> {
        let provider = self.provider();
        for layout in self.directory()?.list()? {
            // What cannot be settled shows in the cluster's status, and must not hide the others.
            let _ = provider.settle(&layout).await;
        }
        self.directory_names()
    }

    fn unloaded(mut self) -> Self {
        self.loaded = Arc::default();
        self
    }

    pub(crate) fn directory(&self) -> Result<WorkDir> {
        match &self.work_dir {
            Some(path) => WorkDir::at(std::path::absolute(path)?),
            None => WorkDir::from_env(),
        }
    }

    pub(crate) fn layout(&self, name: &str) -> Result<Layout> {
        Ok(self.directory()?.cluster(&name.parse()?))
    }

    pub(crate) fn provider(&self) -> Provider {
        match self.launcher.path() {
            Some(path) => Provider::new(path, self.reporter.clone()),
            None => Provider::without_launcher(self.reporter.clone()),
        }
    }

    fn load(&self) -> Result<&Config> {
        if let Some(config) = self.loaded.config.get() {
            return Ok(config);
        }
        let mut config = config::load(self.directory()?.path(), &self.files)?;
        for text in &self.texts {
            let documents = yaml::read_documents(text.as_bytes(), "<text>")?;
            let items = documents.into_iter().flat_map(|it| it.into_items());
            let more = Config::from_documents(items.collect())?;
            config.documents.extend(more.documents);
            config.warnings.extend(more.warnings);
        }
        Ok(self.loaded.config.get_or_init(|| config))
    }

    /// The work directory's kwok.yaml, the files and the texts. The first call reports their warnings.
    pub(crate) fn config(&self) -> Result<&Config> {
        let config = self.load()?;
        let warn = || self.warn_all(&config.warnings);
        self.loaded.warned.get_or_init(warn);
        Ok(config)
    }

    /// The files' KwokctlConfiguration with the `KWOK_*` variables on top, and no defaults.
    pub(crate) fn cluster_config(&self) -> Result<(KwokctlConfiguration, Additions)> {
        let (mut config, mut additions, warnings) = kwokctl::read(self.config()?)?;
        self.warn_all(&warnings);
        let variable = |name: &str| std::env::var(name).ok();
        config.options = config.options.with_variables(variable);
        additions.options = additions.options.with_variables(variable);
        Ok((config, additions))
    }

    pub(crate) fn warn_all(&self, warnings: &[Diagnostic]) {
        for warning in warnings {
            self.reporter.warn(warning);
        }
    }

    /// Reports a trouble that does not end the work, in the form of a diagnostic.
    pub(crate) fn warn_of(&self, trouble: &Error) {
        match trouble.way_out() {
            Some(hint) => self.reporter.warn(format_args!("{trouble}\nhint: {hint}")),
            None => self.reporter.warn(trouble),
        }
    }
}

/// For kwokctl.
#[doc(hidden)]
impl Environment {
    #[must_use]
    pub fn trusted_launcher(mut self, path: PathBuf) -> Self {
        self.launcher = Launcher::Trusted(path);
        self
    }

    /// A file that the user named must be readable even if the command has no use for it.
    pub fn check_files(&self) -> Result<()> {
        match self.files.is_empty() {
            true => Ok(()),
            false => self.load().map(drop),
        }
    }

    /// The clusters as they lie, with nothing recovered.
    pub fn directory_names(&self) -> Result<Vec<String>> {
        let layouts = self.directory()?.list()?;
        Ok(layouts.iter().map(|it| it.name().to_string()).collect())
    }
}
