//! `kwokctl get`

use kwok::internal::{ADMIN_GROUP, ADMIN_USER, Access};
use kwok::progress::Reporter;
use kwok::{Cluster, Component, Result, Status};
use kwok_api::Context as _;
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

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    match args {
        Args::Clusters(Listing { output }) => clusters(output, context).await,
        Args::Components(Listing { output }) => components(output, context).await,
        Args::Kubeconfig(args) => kubeconfig(args, context).await,
        Args::Artifacts(args) => artifacts(args, context).await,
        Args::Manifests(args) => super::manifests::run(&args, context),
    }
}

async fn clusters(output: Output, context: &Context) -> Result<()> {
    let (environment, printer) = (&context.environment, &context.printer);
    let names = match context.dry_run {
        true => environment.directory_names()?,
        false => environment.cluster_names().await?,
    };
    if output == Output::Name {
        names
            .iter()
            .for_each(|name| printer.data(format!("{name}\n")));
        return Ok(());
    }
    let mut summaries = Vec::new();
    for name in &names {
        let summary = summarize(&environment.handle(name)?).await;
        summaries.push(summary.unwrap_or_else(|error| {
            let error = error.to_string();
            let reason = error.lines().next().unwrap_or_default();
            json!({"name": name, "ready": 0, "total": 0, "status": format!("Failed:{reason}")})
        }));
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

async fn summarize(cluster: &Cluster) -> Result<Value> {
    let components = cluster.components().await?;
    let ready = components.iter().filter(|it| it.status == Status::Ready);
    Ok(json!({
        "name": cluster.name(),
        "ready": ready.count(),
        "total": components.len(),
        "status": Status::of_all(&components).to_string(),
        "runtime": cluster.runtime()?,
        "kubeconfig": cluster.kubeconfig_path(),
    }))
}

async fn components(output: Output, context: &Context) -> Result<()> {
    let (cluster, printer) = (context.existing().await?, &context.printer);
    match output {
        Output::Name => {
            for name in cluster.component_names()? {
                printer.data(format!("{name}\n"));
            }
        }
        Output::Wide => {
            let row = |it: Component| [it.name, it.status.to_string()];
            let rows: Vec<_> = cluster.components().await?.into_iter().map(row).collect();
            printer.table(["NAME", "STATUS"], &rows);
        }
        Output::Json => {
            let item = |it: Component| json!({"name": it.name, "status": it.status.to_string(), "version": it.version, "ports": it.ports});
            printer.json(&cluster.components().await?.into_iter().map(item).collect());
        }
    }
    Ok(())
}

async fn kubeconfig(mut args: KubeconfigArgs, context: &Context) -> Result<()> {
    // Scripts capture stdout and stderr together, so nothing else is printed.
    let silent = context.environment.clone().reporter(Reporter::silent());
    let cluster = silent.handle(context.cluster.name())?;
    if !context.dry_run {
        cluster.settle().await?;
    }
    args.group.retain(|group| !group.is_empty());
    let text = cluster.kubeconfig_with(&Access {
        host: args.host,
        insecure_skip_tls_verify: args.insecure_skip_tls_verify,
        user: args.user,
        groups: args.group,
    })?;
    match args.output.as_str() {
        "json" => context
            .printer
            .json(&kwok_api::yaml::parse(&text).context("cannot read the kubeconfig")?),
        _ => context.printer.data(text),
    }
    Ok(())
}

async fn artifacts(args: ArtifactsArgs, context: &Context) -> Result<()> {
    let mut rows = kwok::internal::artifacts::list(&context.cluster, args.runtime).await?;
    rows.retain(|(_, kind)| args.filter.as_ref().is_none_or(|filter| filter == kind));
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
