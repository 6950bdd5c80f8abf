//! What every command is given: the global flags, the configuration and the way to its cluster.

use std::path::PathBuf;
use std::sync::OnceLock;

use kwok_api::config::{self, Config};
use kwok_api::kwokctl::policy::Policies;
use kwok_api::kwokctl::{self, KwokctlConfiguration};
use kwok_cluster::{Cluster, ClusterName, Layout, Locked, Provider, WorkDir};

use crate::cli::Global;
use crate::printer::Printer;

pub(crate) struct Context {
    pub(crate) work_dir: WorkDir,
    pub(crate) name: ClusterName,
    pub(crate) dry_run: bool,
    pub(crate) verbosity: i32,
    pub(crate) printer: Printer,
    pub(crate) provider: Provider,
    sources: Vec<PathBuf>,
    /// Loaded once, since a source may be a pipe.
    config: OnceLock<Config>,
    warned: OnceLock<()>,
}

impl Context {
    pub(crate) fn new(global: Global, printer: Printer) -> anyhow::Result<Self> {
        let context = Self {
            work_dir: WorkDir::from_env()?,
            name: global.name.parse()?,
            dry_run: global.dry_run,
            verbosity: global.verbosity,
            provider: Provider::new(std::env::current_exe()?, printer.reporter()),
            printer,
            sources: config::split_sources(&global.config),
            config: OnceLock::new(),
            warned: OnceLock::new(),
        };
        // A file that the user named must be readable even if this command has no use for it.
        if !context.sources.is_empty() {
            context.load()?;
        }
        Ok(context)
    }

    fn load(&self) -> anyhow::Result<&Config> {
        if let Some(config) = self.config.get() {
            return Ok(config);
        }
        let config = config::load(self.work_dir.path(), &self.sources)?;
        Ok(self.config.get_or_init(|| config))
    }

    /// The work directory's kwok.yaml and the `--config` files. The first call prints their warnings.
    pub(crate) fn config(&self) -> anyhow::Result<&Config> {
        let config = self.load()?;
        self.warned.get_or_init(|| {
            config
                .warnings
                .iter()
                .for_each(|warning| self.printer.warn(warning))
        });
        Ok(config)
    }

    /// The files' KwokctlConfiguration with the `KWOK_*` variables on top, and no defaults.
    pub(crate) fn kwokctl_config(&self) -> anyhow::Result<(KwokctlConfiguration, Policies)> {
        let (mut config, policies, warnings) = kwokctl::read(self.config()?)?;
        warnings
            .iter()
            .for_each(|warning| self.printer.warn(warning));
        config.options = config
            .options
            .with_variables(|name| std::env::var(name).ok());
        Ok((config, policies))
    }

    pub(crate) fn layout(&self) -> Layout {
        self.work_dir.cluster(&self.name)
    }

    /// The cluster that `--name` names. Outside a dry run, it first recovers from an interrupted command.
    pub(crate) async fn cluster(&self) -> anyhow::Result<Cluster> {
        Ok(match self.dry_run {
            true => self.provider.inspect(&self.layout())?,
            false => self.provider.open(&self.layout()).await?,
        })
    }

    /// The same, for a command that starts or stops components. Not for dry runs.
    pub(crate) async fn locked_cluster(&self) -> anyhow::Result<Locked> {
        Ok(self.provider.lock(&self.layout()).await?)
    }
}
