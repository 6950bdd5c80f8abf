//! `kwokctl stage`: checking, playing and printing stages.

mod explain;
mod lint;
mod sets;
mod test;

use std::path::PathBuf;

use kwok_api::Document;
use kwok_api::config::{self, Config};
use kwok_api::kubelet_step::Wait;
use kwok_engine::Selection;
use kwok_engine::builtin::Set;

use crate::context::Context;
use crate::simulation;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Compile Stage files and warn of likely mistakes, without a cluster
    Lint(lint::Args),
    /// Play an object through the stages in virtual time, without a cluster
    Test(test::Args),
    /// Say why an object of a live cluster is, or is not, moving
    Explain(explain::Args),
    /// List the built-in sets, and the stages in force in the cluster
    List(sets::ListArgs),
    /// Print a built-in set or a stage as YAML, or with no name the stages in force
    Show(sets::ShowArgs),
}

pub(crate) async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    match args {
        Args::Lint(args) => lint::run(&args, context),
        Args::Test(args) => test::run(&args, context),
        Args::Explain(args) => explain::run(args, context).await,
        Args::List(args) => sets::list(&args, context).await,
        Args::Show(args) => sets::show(&args, context).await,
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Default, clap::Args)]
struct BuiltIn {
    /// Built-in sets to add, as for `create cluster`
    #[arg(long, value_name = "SET", value_delimiter = ',')]
    stages: Vec<Set>,
}

/// What `create cluster` would be given by `--config`, these files and `--stages`.
struct Planned {
    documents: Vec<Document>,
    job_run_for: Wait,
    selection: Selection,
}

impl Planned {
    fn new(files: &[PathBuf], built_in: &BuiltIn, context: &Context) -> anyhow::Result<Self> {
        let mut documents: Vec<Document> = context.config()?.of_kind("Stage").cloned().collect();
        for file in files {
            let config = Config::from_documents(config::read(file)?)?;
            config
                .warnings
                .iter()
                .for_each(|warning| context.printer.warn(warning));
            documents.extend(config.of_kind("Stage").cloned());
        }
        let planned = simulation::planned(&context.kwokctl_config()?.0, context.config()?)?;
        let (job_run_for, mut selection) = (planned.job_run_for(), planned.selection);
        if !built_in.stages.is_empty() {
            selection.sets.clone_from(&built_in.stages);
        }
        Ok(Self {
            documents,
            job_run_for,
            selection,
        })
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
