//! What every command is given: the global flags, as the library takes them, and the printer.

use kwok::{Cluster, Environment, Result};

use crate::cli::Global;
use crate::printer::Printer;

pub(crate) struct Context {
    pub(crate) environment: Environment,
    /// The one that `--name` names, which need not exist.
    pub(crate) cluster: Cluster,
    pub(crate) dry_run: bool,
    pub(crate) verbosity: i32,
    pub(crate) printer: Printer,
}

impl Context {
    pub(crate) fn new(global: Global, printer: Printer) -> Result<Self> {
        let environment = Environment::new()
            .trusted_launcher(std::env::current_exe()?)
            .reporter(printer.reporter());
        let files = kwok_api::config::split_sources(&global.config).into_iter();
        let environment = files.fold(environment, Environment::config_file);
        let cluster = environment.handle(&global.name)?;
        environment.check_files()?;
        Ok(Self {
            environment,
            cluster,
            dry_run: global.dry_run,
            verbosity: global.verbosity,
            printer,
        })
    }

    /// Outside a dry run, recovers the cluster from an interrupted command.
    pub(crate) async fn settle(&self) -> Result<()> {
        match self.dry_run {
            true => Ok(()),
            false => self.cluster.settle().await,
        }
    }

    /// The cluster, settled, if it exists.
    pub(crate) async fn existing(&self) -> Result<&Cluster> {
        self.settle().await?;
        self.cluster.check()?;
        Ok(&self.cluster)
    }

    /// The cluster, with this long to become ready.
    pub(crate) fn waiting(&self, limit: std::time::Duration) -> Result<Cluster> {
        let mut cluster = self.environment.handle(self.cluster.name())?;
        cluster.set_wait(limit);
        Ok(cluster)
    }
}
