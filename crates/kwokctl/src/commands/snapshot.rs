//! `kwokctl snapshot save`, `restore` and `export`

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::ensure;
use kwok_api::config::expand_home;
use kwok_api::duration;
use kwok_client::Client;
use kwok_cluster::Watched;
use kwok_load::snapshot::{self, Archive, Purpose, RestoreSettings, SaveSettings, Secrets};

use super::bulk;
use crate::context::Context;

const PAGE_SIZE: u32 = 500;
const PAGES_AHEAD: usize = 10;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Save the cluster to a new file
    Save(File),
    /// Restore the cluster from a file
    Restore(RestoreArgs),
    /// Save any cluster's objects as YAML, without the values of Secrets
    Export(ExportArgs),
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
    #[arg(long, value_name = "COUNT", default_value_t = PAGE_SIZE)]
    page_size: u32,
    /// Pages that may wait to be written
    #[arg(long, value_name = "COUNT", default_value_t = PAGES_AHEAD as u16)]
    page_buffer_size: u16,
    #[arg(long, hide = true)]
    record: bool,
}

pub(crate) async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    match args {
        Args::Save(file) => save(file.checked(context), context).await,
        Args::Restore(args) => restore(args, context).await,
        Args::Export(args) => export(args, context).await,
    }
}

impl File {
    fn checked(mut self, context: &Context) -> Self {
        self.filter.retain(|name| !name.is_empty());
        if self.format == Format::Etcd && !self.filter.is_empty() {
            context
                .printer
                .warn("--filter has no effect without --format k8s");
        }
        Self {
            path: expand_home(self.path),
            ..self
        }
    }
}

async fn save(
    File {
        path,
        format,
        filter,
    }: File,
    context: &Context,
) -> anyhow::Result<()> {
    ensure!(
        path != Path::new("-"),
        "a snapshot is saved to a file, so that it is whole or absent\nhint: name one with --path"
    );
    let (cluster, printer) = (context.cluster().await?, &context.printer);
    match (format, context.dry_run) {
        (Format::Etcd, true) => printer.data(cluster.describe_etcd_save(&path)?),
        (Format::K8s, true) => printer.data(kwok_api::shell::comment(format_args!(
            "Save objects to {}",
            path.display()
        ))),
        (Format::Etcd, false) => {
            cluster
                .watching(Watched::Store, cluster.save_etcd_snapshot(&path))
                .await?;
            printer.info(format_args!(
                "Saved the cluster \"{}\" to {}",
                context.name,
                path.display()
            ));
        }
        (Format::K8s, false) => {
            let mut options = SaveSettings::default();
            options.filter = filter;
            let client = bulk::connect(&cluster).await?;
            let save = save_objects(&client, &path, &options, context);
            cluster.watching(Watched::Api, save).await?;
        }
    }
    Ok(())
}

async fn save_objects(
    client: &Client,
    path: &Path,
    options: &SaveSettings,
    context: &Context,
) -> anyhow::Result<()> {
    let count = snapshot::save_objects(client, path, options, &context.printer.reporter())
        .await?
        .objects;
    context
        .printer
        .info(format_args!("Saved {count} objects to {}", path.display()));
    Ok(())
}

async fn export(mut args: ExportArgs, context: &Context) -> anyhow::Result<()> {
    ensure!(
        !args.record,
        "--record is not supported: this kwokctl does not record or replay changes"
    );
    let path = expand_home(&args.path);
    if context.dry_run {
        context.printer.data(kwok_api::shell::comment(format_args!(
            "Export objects to {}",
            path.display()
        )));
        return Ok(());
    }
    let kubeconfigs = std::env::split_paths(&args.kubeconfig).filter(|path| path != Path::new(""));
    let kubeconfigs: Vec<PathBuf> = kubeconfigs.map(expand_home).collect();
    let kubeconfigs: Vec<&Path> = kubeconfigs.iter().map(PathBuf::as_path).collect();
    let mut client = Client::connect(&kubeconfigs, None, "kwokctl").await?;
    if let Some(user) = &args.user {
        client = client.impersonating(user, &args.groups);
    }
    args.filter.retain(|name| !name.is_empty());
    let mut options = SaveSettings::default();
    options.purpose = Purpose::Export(if args.include_secrets {
        Secrets::Include
    } else {
        Secrets::Redact
    });
    options.filter = args.filter;
    options.page_size = args.page_size;
    options.pages_ahead = args.page_buffer_size.into();
    save_objects(&client, &path, &options, context).await
}

async fn restore(args: RestoreArgs, context: &Context) -> anyhow::Result<()> {
    let File {
        path,
        format,
        filter,
    } = args.file.checked(context);
    ensure!(
        format == Format::K8s || !args.direct,
        "--direct needs --format k8s"
    );
    ensure!(
        format == Format::K8s || !args.replace,
        "--replace needs --format k8s; an etcd snapshot replaces everything"
    );
    let wait = args
        .wait
        .filter(|wait| !wait.is_zero())
        .unwrap_or(kwok_cluster::DEFAULT_WAIT);
    let printer = &context.printer;
    match (format, context.dry_run) {
        (Format::Etcd, true) => printer.data(context.cluster().await?.describe_etcd_restore(&path)),
        (Format::K8s, true) => {
            let count = read(path.clone(), context).await?.objects();
            let path = path.display().to_string().replace('\n', "\n# ");
            printer.data(format!("# Pause the controllers\n# Restore {count} objects from {path}\n# Resume the controllers\n"));
        }
        (Format::Etcd, false) => {
            context
                .locked_cluster()
                .await?
                .restore_etcd_snapshot(&path, wait)
                .await?;
            printer.info(format_args!(
                "Restored the cluster \"{}\" from {}",
                context.name,
                path.display()
            ));
        }
        (Format::K8s, false) => {
            let cluster = context.cluster().await?;
            let client = bulk::connect(&cluster).await?;
            let mut options = RestoreSettings::default();
            options.filter = filter;
            options.replace = args.replace;
            options.direct = args
                .direct
                .then(|| bulk::direct(&cluster, printer))
                .transpose()?;
            restore_objects(&client, path, &options, wait, context).await?;
        }
    }
    Ok(())
}

async fn read(path: PathBuf, context: &Context) -> anyhow::Result<Archive> {
    let _spinner = context.printer.spinner("Checking the snapshot");
    Ok(tokio::task::spawn_blocking(move || Archive::open(&path)).await??)
}

async fn restore_objects(
    client: &Client,
    path: PathBuf,
    options: &RestoreSettings,
    wait: Duration,
    context: &Context,
) -> anyhow::Result<()> {
    let (began, printer) = (Instant::now(), &context.printer);
    let archive = read(path, context).await?;
    let reporter = printer.reporter();
    let mut cluster = context.locked_cluster().await?;
    snapshot::wait_for_deletions(client, &archive, options, wait, &reporter).await?;
    let restored: anyhow::Result<_> = match cluster.pause().await {
        Ok(()) => {
            let restore = async {
                Ok(snapshot::restore_objects(client, &archive, options, &reporter).await?)
            };
            cluster.watching(Watched::Api, restore).await
        }
        Err(error) => Err(error.into()),
    };
    let resumed = cluster.resume().await;
    let counts = restored?.complete()?;
    resumed?;
    printer.info(format_args!(
        "Restored the snapshot in {:.1?}: {counts}",
        began.elapsed()
    ));
    Ok(())
}
