//! `kwokctl create cluster`

use std::ffi::OsString;
use std::time::Instant;

use anyhow::Context as _;
use kwok_api::config::Config;
use kwok_api::flags::Flags;
use kwok_api::kwokctl::{self, ComponentPatch, ExtraArg, KwokctlConfiguration, Options};
use kwok_cluster::kubeconfig::UserKubeconfig;
use kwok_cluster::{Cluster, ClusterSpec, Created, Identity};
use serde_json::Value;

use super::start_stop::Limits;
use crate::context::Context;
use crate::simulation::{self, Simulation};

#[derive(clap::Args)]
#[command(
    about = "Create a cluster and wait until it is ready; if it exists, start whatever is stopped"
)]
pub(crate) struct Args {
    /// Start with this many nodes
    #[arg(long, value_name = "COUNT")]
    nodes: Option<u64>,
    /// The kubeconfig that gets the context; "" edits none [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<OsString>,
    /// Delete the cluster when this process ends [default: the one that runs kwokctl]
    #[arg(long, value_name = "PID", require_equals = true)]
    ephemeral: Option<Option<i32>>,
    /// Pass --KEY=VALUE to a component, in place of a default flag of that name
    #[arg(long, value_name = "COMPONENT=KEY=VALUE", value_parser = parse_extra_arg)]
    extra_args: Vec<(String, ExtraArg)>,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    options: Flags<Options>,
}

fn parse_extra_arg(text: &str) -> Result<(String, ExtraArg), &'static str> {
    let mut parts = text.splitn(3, '=');
    let (Some(component), Some(key)) = (parts.next(), parts.next().filter(|key| !key.is_empty()))
    else {
        return Err("write it as COMPONENT=KEY=VALUE, such as kube-scheduler=v=4");
    };
    Ok((
        component.to_owned(),
        ExtraArg {
            key: key.to_owned(),
            value: parts.next().into(),
            r#override: false,
        },
    ))
}

pub(crate) async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    let began = Instant::now();
    let flags = args.options.over(Options::default());
    warn_of_idle_flags(&flags, context)?;
    let (config, policies) = context.kwokctl_config()?;
    let config = with_flags(config, flags, args.extra_args);
    let planned = simulation::planned(&config, context.config()?)?;
    let creation = ClusterSpec {
        manifests: simulation::prepare(&planned, &context.printer.warnings())?,
        config,
        policies,
        documents: simulator_documents(context.config()?),
        kubeconfig: UserKubeconfig::locate(args.kubeconfig.as_deref()),
        owner: args.ephemeral.map(owner).transpose()?,
        nodes: args.nodes,
        verbosity: context.verbosity,
        wait: args.limits.wait(),
    };
    let (layout, printer) = (context.layout(), &context.printer);
    if context.dry_run {
        printer.data(context.provider.describe_create(&layout, &creation).await?);
        return Ok(());
    }
    let populate = async |cluster: &Cluster| {
        let added = add_nodes(cluster, &creation, context).await;
        added.map_err(|error| kwok_cluster::Error::new(format!("{error:#}")))
    };
    let create = async {
        Ok(context
            .provider
            .create(&layout, &creation, populate)
            .await?)
    };
    let created = args.limits.enforce(context, create).await?;
    let (Created::New(cluster) | Created::Existing(cluster, _)) = &created;
    if let Some(simulation) = Simulation::of(cluster, &printer.warnings())?
        && let Some(lack) = simulation
            .lack_of_stages("Node", &cluster.client().await?, &layout)
            .await?
    {
        printer.warn(format_args!(
            "{lack}\nhint: {}",
            lack.way_out().unwrap_or_default()
        ));
    }
    match created {
        Created::New(_) => {
            printer.info(format_args!(
                "The cluster \"{}\" is ready after {:.1?}",
                context.name,
                began.elapsed()
            ));
            let first = if args.nodes.unwrap_or(0) == 0 {
                "scale node --replicas 3"
            } else {
                "kubectl get nodes"
            };
            printer.info(format_args!("\nNext:\n  {}", layout.command(first)));
            printer.info(format_args!(
                "  {}",
                layout.command("kubectl create deployment web --image nginx --replicas 10")
            ));
        }
        Created::Existing(_, differences) => {
            if !differences.is_empty() {
                printer.warn(format_args!(
                    "the cluster exists and keeps its settings, which differ from these:\n  {}\nhint: to apply them, first run: {}",
                    differences.join("\n  "),
                    layout.command("delete cluster")
                ));
            }
            printer.info(format_args!(
                "The cluster \"{}\" already exists, and is ready",
                context.name
            ));
        }
    }
    Ok(())
}

/// Files may carry settings for add-ons that we lack, but a flag is meant to do something now.
fn warn_of_idle_flags(flags: &Options, context: &Context) -> anyhow::Result<()> {
    let given = serde_json::to_value(flags)?;
    for option in Options::REFERENCE
        .iter()
        .filter(|option| option.meaning.is_none())
    {
        if given[option.field].is_string() {
            context.printer.warn(format_args!(
                "the flag for {} has no effect: no such program runs",
                option.field
            ));
        }
    }
    Ok(())
}

fn with_flags(
    mut config: KwokctlConfiguration,
    flags: Options,
    extra: Vec<(String, ExtraArg)>,
) -> KwokctlConfiguration {
    // A flag never changes another option, though admission otherwise follows authorization.
    if flags.kube_authorization.is_some() {
        config.options.kube_admission = config.options.clone().with_defaults().kube_admission;
    }
    config.options = flags.or(config.options);
    let patches = &mut config.components_patches;
    // A flag beats a file, where two flags of one name add up.
    for (name, arg) in &extra {
        let in_files = patches.iter_mut().filter(|patch| patch.name == *name);
        in_files.for_each(|patch| patch.extra_args.retain(|earlier| earlier.key != arg.key));
    }
    for (name, arg) in extra {
        match patches.iter_mut().find(|patch| patch.name == name) {
            Some(patch) => patch.extra_args.push(arg),
            None => patches.push(ComponentPatch {
                name,
                extra_args: vec![arg],
                ..ComponentPatch::default()
            }),
        }
    }
    config
}

fn owner(pid: Option<i32>) -> anyhow::Result<Identity> {
    let pid = pid.unwrap_or(std::os::unix::process::parent_id().cast_signed());
    Identity::of(pid)
        .with_context(|| format!("there is no process {pid} for --ephemeral to tie the cluster to"))
}

fn simulator_documents(config: &Config) -> Vec<Value> {
    let is_for_simulator = |kind: &str| kind != kwokctl::KIND && kind != "KwokctlResource";
    config
        .documents
        .iter()
        .filter(|document| is_for_simulator(document.kind()))
        .cloned()
        .map(|mut document| {
            kwok_api::pod_rules::resolve_log_files(&mut document);
            document.value
        })
        .collect()
}

async fn add_nodes(
    cluster: &Cluster,
    creation: &ClusterSpec,
    context: &Context,
) -> anyhow::Result<()> {
    match creation.nodes {
        Some(count @ 1..) => super::scale::add_nodes(cluster, count, creation.wait, context).await,
        _ => Ok(()),
    }
}
