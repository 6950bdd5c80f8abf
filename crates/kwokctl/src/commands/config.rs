//! `kwokctl config view`, `tidy`, `reset`, `convert` and `schema`

use std::path::{Path, PathBuf};

use kwok::Result;
use kwok::internal::config;
use kwok_api::{schema, shell};

use crate::context::Context;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Print the configuration in force: files merged, then variables and defaults
    View,
    /// Merge the work directory's kwok.yaml and the --config files into that kwok.yaml
    Tidy,
    /// Delete the work directory's kwok.yaml
    Reset,
    /// Rewrite files as UTF-8 YAML in the current schema
    Convert {
        /// The files to convert
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Replace each file instead of printing it
        #[arg(short, long)]
        write: bool,
    },
    /// Print the JSON Schema of a kind of file, for editors
    Schema {
        /// The kind of file
        #[arg(value_name = "KIND")]
        file: FileKind,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum FileKind {
    Scenario,
    Stage,
    Config,
}

pub(crate) fn run(args: Args, context: &Context) -> Result<()> {
    let (environment, printer) = (&context.environment, &context.printer);
    let default = config::default_file(environment)?;
    match args {
        Args::View => printer.data(config::in_force(environment)?),
        Args::Tidy => replace(&default, &config::tidied(environment)?, context)?,
        Args::Reset if context.dry_run => printer.data(format!("rm {}\n", shell::path(default))),
        Args::Reset => {
            if config::remove(&default)? {
                printer.info(format_args!("Deleted {}", default.display()));
            }
        }
        Args::Convert { files, write: true } => {
            for (path, text) in config::converted(environment, &files) {
                replace(path, &text, context)?;
            }
        }
        Args::Convert { files, .. } => {
            let converted = config::converted(environment, &files);
            let texts: Vec<&str> = converted.iter().map(|(_, text)| text.as_str()).collect();
            printer.data(texts.join("---\n"));
        }
        Args::Schema { file } => printer.json(&match file {
            FileKind::Scenario => kwok_scenario::schema(),
            FileKind::Stage => schema::stage(),
            FileKind::Config => schema::configuration(),
        }),
    }
    Ok(())
}

fn replace(path: &Path, text: &str, context: &Context) -> Result<()> {
    let (path, printer) = (kwok_api::config::expand_home(path), &context.printer);
    if context.dry_run {
        printer.data(shell::here_document(path, text));
        return Ok(());
    }
    config::replace(&path, text)?;
    printer.info(format_args!("Wrote {}", path.display()));
    Ok(())
}
