//! `kwokctl get`

use kwok_api::progress::Reporter;
use kwok_cluster::{ADMIN_GROUP, ADMIN_USER, Access, Artifact, Cluster, Layout, Provider, Status};
use serde_json::{Value, json};

use crate::context::Context;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the clusters
    #[command(alias = "cluster")]
    Clusters(Listing),
    /// List a cluster's components
    #[command(alias = "component")]
    Components(Listing),
    /// Print a kubeconfig with its certificates inside
    Kubeconfig(KubeconfigArgs),
    /// List the binaries and images that a cluster needs
    Artifacts(ArtifactsArgs),
    /// Print the objects that install the simulator in an existing cluster
    Manifests(super::manifests::Args),
}

#[derive(clap::Args)]
pub(crate) struct Listing {
    /// Names alone, a table with the status, or JSON
    #[arg(short, long, value_name = "FORMAT", default_value = "name")]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    Name,
    Wide,
    Json,
}

#[derive(clap::Args)]
pub(crate) struct KubeconfigArgs {
    /// The server, as HOST or HOST:PORT [default: 127.0.0.1]
    #[arg(long)]
    host: Option<String>,
    /// Do not check the server's certificate
    #[arg(long)]
    insecure_skip_tls_verify: bool,
    /// The user to issue a certificate for
    #[arg(long, default_value = ADMIN_USER)]
    user: String,
    /// The user's groups; "" for none
    #[arg(long, value_delimiter = ',', default_value = ADMIN_GROUP)]
    group: Vec<String>,
    /// The format to print in
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml", value_parser = ["yaml", "json"])]
    output: String,
}

#[derive(clap::Args)]
pub(crate) struct ArtifactsArgs {
    /// The runtime to list for [default: the cluster's, or the one detected]
    #[arg(long)]
    runtime: Option<String>,
    /// Only one kind
    #[arg(long, value_name = "KIND", value_parser = ["binary", "image"])]
    filter: Option<String>,
    /// One to a line, or JSON
    #[arg(short, long, value_name = "FORMAT", default_value = "name", value_parser = ["name", "json"])]
    output: String,
}

pub(crate) async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    match args {
        Args::Clusters(Listing { output }) => clusters(output, context).await,
        Args::Components(Listing { output }) => components(output, context).await,
        Args::Kubeconfig(args) => kubeconfig(args, context).await,
        Args::Artifacts(args) => artifacts(args, context).await,
        Args::Manifests(args) => super::manifests::run(&args, context),
    }
}

async fn clusters(output: Output, context: &Context) -> anyhow::Result<()> {
    let printer = &context.printer;
    for layout in context.work_dir.list()?.iter().filter(|_| !context.dry_run) {
        // What cannot be settled shows in the cluster's status, and must not hide the others.
        let _ = context.provider.settle(layout).await;
    }
    let layouts = context.work_dir.list()?;
    if output == Output::Name {
        layouts
            .iter()
            .for_each(|layout| printer.data(format!("{}\n", layout.name())));
        return Ok(());
    }
    let mut summaries = Vec::new();
    for layout in &layouts {
        summaries.push(summarize(layout, context).await);
    }
    if output == Output::Json {
        printer.json(&summaries.into());
    } else if !summaries.is_empty() {
        let row = |summary: &Value| {
            let text = |field: &str| summary[field].as_str().unwrap_or_default().to_owned();
            [
                text("name"),
                format!("{}/{}", summary["ready"], summary["total"]),
                text("status"),
            ]
        };
        printer.table(
            ["NAME", "READY", "STATUS"],
            &summaries.iter().map(row).collect::<Vec<_>>(),
        );
    }
    Ok(())
}

async fn summarize(layout: &Layout, context: &Context) -> Value {
    let name = layout.name().as_str();
    let cluster = match context.provider.inspect(layout) {
        Ok(cluster) => cluster,
        Err(error) => {
            let reason = error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .to_owned();
            return json!({"name": name, "ready": 0, "total": 0, "status": format!("Failed:{reason}")});
        }
    };
    let statuses = cluster.status().await;
    let count = |wanted: Status| {
        statuses
            .iter()
            .filter(|(_, status)| *status == wanted)
            .count()
    };
    let error = statuses
        .iter()
        .find(|(_, status)| matches!(status, Status::Full | Status::Error(_)));
    let status = match error {
        Some((_, error)) => error.to_string(),
        None if count(Status::Ready) == statuses.len() => "Ready".to_owned(),
        None if count(Status::Stopped) == statuses.len() => "Stopped".to_owned(),
        None => "NotReady".to_owned(),
    };
    advise(&cluster, &statuses, context);
    json!({
        "name": name,
        "ready": count(Status::Ready),
        "total": statuses.len(),
        "status": status,
        "runtime": cluster.runtime(),
        "kubeconfig": layout.kubeconfig(),
    })
}

/// Says on stderr what is wrong with a cluster that is neither well nor stopped, and what mends it.
fn advise(cluster: &Cluster, statuses: &[(&str, Status)], context: &Context) {
    if statuses
        .iter()
        .all(|(_, status)| *status == Status::Stopped)
    {
        return;
    }
    let (layout, start) = (cluster.layout(), cluster.layout().command("start cluster"));
    for (component, status) in statuses {
        let trouble = match status {
            Status::Stopped => format!("is not running; `{start}` starts it"),
            Status::Full => format!("is full and refuses writes; `{start}` makes room"),
            Status::NotReady(answer) => format!("is not ready: {answer}"),
            Status::Ready | Status::Error(_) => continue,
        };
        context.printer.warn(format_args!(
            "{component} of \"{}\" {trouble}",
            layout.name()
        ));
    }
}

async fn components(output: Output, context: &Context) -> anyhow::Result<()> {
    let (cluster, printer) = (context.cluster().await?, &context.printer);
    if output == Output::Name {
        cluster
            .components()
            .iter()
            .for_each(|component| printer.data(format!("{}\n", component.name)));
        return Ok(());
    }
    let statuses = cluster.status().await;
    advise(&cluster, &statuses, context);
    if output == Output::Wide {
        let rows: Vec<_> = statuses
            .iter()
            .map(|(name, status)| [(*name).to_owned(), status.to_string()])
            .collect();
        printer.table(["NAME", "STATUS"], &rows);
        return Ok(());
    }
    let items = cluster.components().iter().zip(&statuses).map(|(component, (name, status))| {
        json!({"name": name, "status": status.to_string(), "version": component.version, "ports": component.ports})
    });
    printer.json(&items.collect());
    Ok(())
}

async fn kubeconfig(args: KubeconfigArgs, context: &Context) -> anyhow::Result<()> {
    // Scripts capture stdout and stderr together, so nothing else is printed.
    let cluster = match context.dry_run {
        true => context.cluster().await?,
        false => {
            Provider::new(std::env::current_exe()?, Reporter::silent())
                .open(&context.layout())
                .await?
        }
    };
    anyhow::ensure!(!args.user.is_empty(), "--user cannot be empty");
    let text = cluster.kubeconfig_for(&Access {
        host: args.host,
        insecure_skip_tls_verify: args.insecure_skip_tls_verify,
        user: args.user,
        groups: args
            .group
            .into_iter()
            .filter(|group| !group.is_empty())
            .collect(),
    })?;
    match args.output.as_str() {
        "json" => context.printer.json(&kwok_api::yaml::parse(&text)?),
        _ => context.printer.data(text),
    }
    Ok(())
}

async fn artifacts(args: ArtifactsArgs, context: &Context) -> anyhow::Result<()> {
    let layout = context.layout();
    let mut config = match context.provider.inspect(&layout) {
        Ok(cluster) => cluster.artifact_config(),
        Err(_) => context.kwokctl_config()?.0,
    };
    config.options.runtime = args.runtime.or(config.options.runtime);
    let artifacts = kwok_cluster::list_artifacts(&layout, &config).await?;
    let mut rows: Vec<(&String, &str)> = (artifacts.iter())
        .map(|artifact| match artifact {
            Artifact::Binary(location) => (location, "binary"),
            Artifact::Image(name) => (name, "image"),
        })
        .filter(|(_, kind)| args.filter.as_ref().is_none_or(|filter| filter == kind))
        .collect();
    rows.sort();
    match args.output.as_str() {
        "json" => context.printer.json(
            &rows
                .iter()
                .map(|(name, kind)| json!({"name": name, "kind": kind}))
                .collect(),
        ),
        _ => rows
            .iter()
            .for_each(|(name, _)| context.printer.data(format!("{name}\n"))),
    }
    Ok(())
}
