//! `kwokctl kectl`, and `kwokctl hack`, which is its older name

use std::path::PathBuf;

use kwok::internal::keys::{self, Detail, Item, Selection};
use kwok::{Error, ErrorKind, Result};
use kwok_api::yaml;

use super::recording::{self, Manner, RecordArgs, ReplayArgs};
use crate::context::Context;
use crate::printer::write_stdout;

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The prefix of the keys [default: the cluster's]
    #[arg(long, global = true, value_name = "PREFIX")]
    prefix: Option<String>,
    #[arg(hide = true)]
    unknown: Vec<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Keys(Hack),
    /// Record or replay the cluster
    #[command(subcommand)]
    Snapshot(Snapshot),
}

#[derive(clap::Subcommand)]
pub(crate) enum Hack {
    /// Print keys, or the objects that they hold
    Get(GetArgs),
    /// Write a file's objects over whatever is there, past admission and defaults
    Put(PutArgs),
    /// Remove keys, past finalizers and grace periods; with no arguments, all of them
    #[command(alias = "del")]
    Delete(Which),
}

#[derive(clap::Subcommand)]
enum Snapshot {
    /// As `kwokctl snapshot record`, but replaces a file that exists
    Record(RecordArgs),
    /// As `kwokctl snapshot replay --live`
    Replay(ReplayArgs),
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    Key,
    Yaml,
    Json,
    Raw,
    None,
}

#[derive(clap::Args)]
pub(crate) struct Which {
    /// Such as pods, no or deployments.apps [default: all]
    #[arg(value_name = "RESOURCE")]
    resource: Option<String>,
    /// The object [default: all]
    #[arg(id = "object", value_name = "NAME")]
    object: Option<String>,
    /// The namespace [default: `default` with a RESOURCE, and otherwise all]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long, alias = "all-namespaces")]
    all_namespace: bool,
    /// What to print of each key [default: key]
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Output>,
}

#[derive(clap::Args)]
pub(crate) struct GetArgs {
    #[command(flatten)]
    which: Which,
    /// Go on to print each change
    #[arg(short, long)]
    watch: bool,
    /// Print only the changes
    #[arg(long)]
    watch_only: bool,
    /// Keys to a request
    #[arg(long, value_name = "COUNT", default_value_t = 500)]
    chunk_size: u32,
}

#[derive(clap::Args)]
pub(crate) struct PutArgs {
    #[command(flatten)]
    which: Which,
    /// YAML or JSON; `-` is standard input
    #[arg(long, value_name = "FILE")]
    path: PathBuf,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let prefix = args.prefix;
    match args.command.filter(|_| args.unknown.is_empty()) {
        Some(Command::Keys(command)) => keys(command, prefix.as_deref(), context).await,
        Some(Command::Snapshot(Snapshot::Record(args))) => {
            if prefix.is_some() {
                context
                    .printer
                    .warn("--prefix has no effect on a recording, which is made through the API");
            }
            recording::record(args, true, context).await
        }
        Some(Command::Snapshot(Snapshot::Replay(args))) => {
            recording::replay(
                args,
                Manner {
                    is_live: true,
                    prefix,
                },
                context,
            )
            .await
        }
        None => {
            let word = args.unknown.first().map_or("", String::as_str);
            Err(
                Error::of(ErrorKind::Input, format!("kectl has no command \"{word}\""))
                    .hint("it has get, put, delete, snapshot record and snapshot replay"),
            )
        }
    }
}

pub(crate) async fn hack(mut command: Hack, context: &Context) -> Result<()> {
    if let Hack::Get(args) = &mut command {
        args.which.output.get_or_insert(Output::Yaml);
    }
    keys(command, None, context).await
}

async fn keys(command: Hack, prefix: Option<&str>, context: &Context) -> Result<()> {
    let (verb, which) = match &command {
        Hack::Get(args) => ("get", &args.which),
        Hack::Put(args) => ("put", &args.which),
        Hack::Delete(which) => ("delete", which),
    };
    let (selection, output) = (which.selection()?, which.output.unwrap_or(Output::Key));
    if context.dry_run {
        let words = [&which.resource, &which.object].into_iter().flatten();
        let words: String = words.map(|word| format!(" {word}")).collect();
        context
            .printer
            .comment(format_args!("In etcd: {verb}{words}"));
        return Ok(());
    }
    let detail = match output {
        Output::Key | Output::None => Detail::Key,
        Output::Raw => Detail::Bytes,
        Output::Yaml | Output::Json => Detail::Object,
    };
    let (printer, mut count) = (context.printer.clone(), 0);
    let mut show = |item: Item| {
        count += 1;
        let Item {
            key, media_type, ..
        } = &item;
        match (output, &item.object) {
            (Output::None, _) => {}
            (Output::Key, _) => printer.data(format!("{key}\n")),
            (Output::Raw, _) => write_stdout(&[key.as_bytes(), b"\n", &item.bytes, b"\n"].concat()),
            (Output::Json, Some(object)) => printer.json(object),
            (Output::Yaml, Some(object)) => printer.data(format!(
                "---\n# {key} | {media_type}\n{}\n",
                yaml::to_string(object)
            )),
            (_, None) => printer.warn(format_args!(
                "{key} is no object that the API serves; -o raw prints it"
            )),
        }
    };
    let mut keys = keys::open(&context.cluster, prefix).await?;
    match &command {
        Hack::Get(args) => {
            let revision = match args.watch_only {
                true => keys.revision().await?,
                false => {
                    keys.get(&selection, detail, args.chunk_size.into(), &mut show)
                        .await?
                }
            };
            if args.watch || args.watch_only {
                return keys.watch(&selection, detail, revision, &mut show).await;
            }
        }
        Hack::Put(args) => {
            let reporter = context.printer.reporter();
            let file = keys::read(&args.path, &reporter).await?;
            keys.put(&selection, &file, detail, &reporter, &mut show)
                .await?;
        }
        Hack::Delete(_) => keys.delete(&selection, detail, &mut show).await?,
    }
    if output == Output::Key {
        context.printer.info(format_args!("{verb} {count} keys"));
    }
    Ok(())
}

impl Which {
    fn selection(&self) -> Result<Selection> {
        // An unset variable in a script must not select everything.
        if [&self.resource, &self.object]
            .into_iter()
            .flatten()
            .any(String::is_empty)
        {
            return Err(
                Error::of(ErrorKind::Input, "the resource or the name is empty")
                    .hint("leave it out to select all"),
            );
        }
        Ok(Selection {
            resource: self.resource.clone().unwrap_or_default(),
            name: self.object.clone().unwrap_or_default(),
            namespace: self.namespace.clone().unwrap_or_default(),
            all_namespaces: self.all_namespace,
        })
    }
}
