//! `kwokctl stage`: checking, playing and printing stages.

mod explain;
mod lint;
mod sets;
mod test;

use kwok::Result;
use kwok::internal::Named;

use crate::context::Context;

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

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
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

#[derive(clap::Args)]
struct BuiltIn {
    /// Built-in sets to add, as for `create cluster`
    #[arg(long, value_name = "SET", value_delimiter = ',')]
    stages: Vec<Named>,
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
