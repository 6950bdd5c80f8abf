//! `kwokctl snapshot save`, `restore` and `export`, and the way to `record` and `replay`

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use kwok::internal::DEFAULT_WAIT;
use kwok::{Export, Recording, Result, Saved, Snapshot};
use kwok_api::duration;

use super::recording;
use crate::context::Context;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Save the cluster to a new file
    Save(File),
    /// Restore the cluster from a file
    Restore(RestoreArgs),
    /// Save any cluster's objects as YAML, without the values of Secrets
    Export(ExportArgs),
    /// Save the cluster's objects and then each change to them, until Ctrl-C
    Record(recording::RecordArgs),
    /// Play a recording into the cluster, with its controllers stopped meanwhile
    Replay {
        #[command(flatten)]
        file: recording::ReplayArgs,
        /// Leave the controllers running, so that they act on what is replayed
        #[arg(long)]
        live: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// An exact copy of the database; a restore replaces everything
    Etcd,
    /// Objects as YAML; a restore adds to the cluster and deletes nothing
    K8s,
}

#[derive(clap::Args)]
pub(crate) struct File {
    /// The snapshot file
    #[arg(long, value_name = "FILE")]
    path: PathBuf,
    /// The kind of snapshot
    #[arg(long, value_enum, default_value = "etcd")]
    format: Format,
    /// Only these resources, such as node,pod,deployment.apps; needs --format k8s
    #[arg(long, value_name = "RESOURCE", value_delimiter = ',')]
    filter: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct RestoreArgs {
    #[command(flatten)]
    file: File,
    /// Write objects straight to etcd, past admission, quota and the audit log; needs --format k8s
    #[arg(long)]
    direct: bool,
    /// Delete and make anew what cannot be changed back in place, such as a finished Job; needs --format k8s
    #[arg(long)]
    replace: bool,
    /// Keep the status of pods and unhealthy nodes as the file has it, until `kwokctl heal`; needs --format k8s
    #[arg(long)]
    as_saved: bool,
    /// How long the cluster may take to serve an etcd snapshot before its old data is put back, or to finish deleting a namespace that a YAML snapshot needs [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    wait: Option<Duration>,
}

#[derive(clap::Args)]
pub(crate) struct ExportArgs {
    /// The new file; a name that ends in .gz is compressed
    #[arg(long, value_name = "FILE")]
    path: PathBuf,
    /// The cluster to read [default: the one that this runs in]
    #[arg(
        long,
        value_name = "FILE",
        default_value = "",
        hide_default_value = true
    )]
    kubeconfig: String,
    /// Only these resources, such as node,pod,deployment.apps
    #[arg(long, value_name = "RESOURCE", value_delimiter = ',')]
    filter: Vec<String>,
    /// Keep the values of Secrets
    #[arg(long)]
    include_secrets: bool,
    /// The user to impersonate
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// The groups to impersonate
    #[arg(
        long = "as-group",
        value_name = "GROUP",
        value_delimiter = ',',
        requires = "user"
    )]
    groups: Vec<String>,
    /// Objects to a request
    #[arg(long, value_name = "COUNT", default_value_t = Export::default_page_size())]
    page_size: u32,
    /// Pages that may wait to be written
    #[arg(long, value_name = "COUNT", default_value_t = Export::PAGES_AHEAD)]
    page_buffer_size: u16,
    /// Go on to record each change, until Ctrl-C
    #[arg(long)]
    record: bool,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    match args {
        Args::Save(file) => save(&file.snapshot(), context).await,
        Args::Restore(args) => restore(args, context).await,
        Args::Export(args) => export(args, context).await,
        Args::Record(args) => recording::record(args, false, context).await,
        Args::Replay { file, live } => {
            let manner = recording::Manner {
                is_live: live,
                prefix: None,
            };
            recording::replay(file, manner, context).await
        }
    }
}

impl File {
    fn snapshot(&self) -> Snapshot {
        let snapshot = match self.format {
            Format::Etcd => Snapshot::etcd(&self.path),
            Format::K8s => Snapshot::yaml(&self.path),
        };
        snapshot.filter(&self.filter)
    }
}

async fn save(snapshot: &Snapshot, context: &Context) -> Result<()> {
    match context.dry_run {
        true => context
            .printer
            .data(context.cluster.describe_save(snapshot)?),
        false => tell(
            &context.cluster.save(snapshot).await?,
            snapshot.path(),
            context,
        ),
    }
    Ok(())
}

fn tell(saved: &Saved, path: &Path, context: &Context) {
    let what = match saved.objects {
        Some(count) => format!("{count} objects"),
        None => format!("the cluster \"{}\"", context.cluster.name()),
    };
    context
        .printer
        .info(format_args!("Saved {what} to {}", path.display()));
}

async fn export(args: ExportArgs, context: &Context) -> Result<()> {
    let mut export = Export::yaml(args.path)
        .filter(args.filter)
        .pages(args.page_size, args.page_buffer_size);
    if args.include_secrets {
        export = export.include_secrets();
    }
    if let Some(user) = &args.user {
        let groups: Vec<&str> = args.groups.iter().map(String::as_str).collect();
        export = export.impersonate(user, &groups);
    }
    let path = export.path();
    if context.dry_run {
        let verb = if args.record { "Record" } else { "Export" };
        context
            .printer
            .comment(format_args!("{verb} objects to {}", path.display()));
        return Ok(());
    }
    let kubeconfigs = std::env::split_paths(&args.kubeconfig).filter(|path| path != Path::new(""));
    let cluster = context.environment.external_of_all(kubeconfigs.collect());
    if args.record {
        let recorder = cluster.record(&Recording::from(export.clone())).await?;
        return recording::until_interrupted(recorder, path, context).await;
    }
    tell(&cluster.export(&export).await?, path, context);
    Ok(())
}

async fn restore(args: RestoreArgs, context: &Context) -> Result<()> {
    let mut snapshot = args.file.snapshot();
    if args.direct {
        snapshot = snapshot.direct();
    }
    if args.replace {
        snapshot = snapshot.replace();
    }
    if args.as_saved {
        snapshot = snapshot.as_saved();
    }
    let wait = args.wait.filter(|wait| !wait.is_zero());
    let cluster = context.waiting(wait.unwrap_or(DEFAULT_WAIT))?;
    let (began, printer) = (Instant::now(), &context.printer);
    if context.dry_run {
        printer.data(cluster.describe_restore(&snapshot).await?);
        return Ok(());
    }
    let restored = cluster.restore(&snapshot).await?;
    let (name, path) = (cluster.name(), snapshot.path().display());
    printer.info(match args.file.format {
        Format::Etcd => format!("Restored the cluster \"{name}\" from {path}"),
        Format::K8s => format!(
            "Restored the snapshot in {:.1?}: {restored}",
            began.elapsed()
        ),
    });
    if args.as_saved {
        let heal = cluster.command("heal --all");
        printer.info(format_args!(
            "Its pods and unhealthy nodes stay as saved until: {heal}"
        ));
    }
    Ok(())
}
