//! What every command is given: the global flags, as the library takes them, and the printer.

use std::ffi::OsString;
use std::sync::Arc;

use kwok::{Cluster, Environment, Result};

use crate::interruption::Interruption;
use crate::printer::Printer;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// The cluster's name
    #[arg(long = "name", global = true, id = "cluster_name", value_name = "NAME", default_value = kwok::internal::DEFAULT_NAME)]
    #[arg(env = kwok::internal::CLUSTER_VARIABLE, hide_env_values = true)]
    pub(crate) name: String,
    /// Print what would be done, and change nothing
    #[arg(long, global = true)]
    pub(crate) dry_run: bool,
    /// Configuration files or kustomization directories, loaded after the work directory's kwok.yaml; `-` is stdin
    #[arg(short, long, global = true, value_name = "FILE")]
    pub(crate) config: Vec<OsString>,
    /// DEBUG, INFO, WARN, ERROR, or a number; lower says more
    #[arg(
        short = 'v',
        long = "v",
        global = true,
        value_name = "LEVEL",
        default_value = "INFO"
    )]
    #[arg(value_parser = parse_level, allow_negative_numbers = true)]
    pub(crate) verbosity: i32,
}

fn parse_level(text: &str) -> Result<i32, &'static str> {
    text.parse().map(|kwok_sim::Verbosity(level)| level)
}

pub(crate) struct Context {
    pub(crate) environment: Environment,
    /// The one that `--name` names, which need not exist.
    pub(crate) cluster: Cluster,
    pub(crate) dry_run: bool,
    pub(crate) verbosity: i32,
    pub(crate) printer: Printer,
    pub(crate) interruption: Arc<Interruption>,
}

impl Context {
    pub(crate) fn new(
        global: Global,
        printer: Printer,
        interruption: Arc<Interruption>,
    ) -> Result<Self> {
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
            interruption,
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

    /// The name for a cluster that the command makes for itself. The default one is likely that of the
    /// user's own cluster, and so is the variable's.
    pub(crate) fn chosen_name(&self) -> Option<&str> {
        let (name, outer) = (
            self.cluster.name(),
            std::env::var_os(kwok::internal::CLUSTER_VARIABLE),
        );
        (name != kwok::internal::DEFAULT_NAME && outer.is_none_or(|it| it != name)).then_some(name)
    }

    /// The cluster, with this long to become ready.
    pub(crate) fn waiting(&self, limit: std::time::Duration) -> Result<Cluster> {
        let mut cluster = self.environment.handle(self.cluster.name())?;
        cluster.set_wait(limit);
        Ok(cluster)
    }
}
