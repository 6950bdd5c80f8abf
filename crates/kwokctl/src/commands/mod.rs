//! One file for each command. Each has `Args`, and `run(args, &Context)`.

mod completion;
mod config;
mod create;
mod delete;
mod explore;
mod export;
mod fail;
mod get;
mod kectl;
mod logs;
mod manifests;
mod port_forward;
mod proxy;
mod recording;
mod reset;
mod route;
mod run;
mod scale;
mod snapshot;
mod stage;
mod start_stop;
mod status;
mod time;
mod with;
mod wrapped;

use kwok::Result;

use crate::context::Context;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a cluster
    #[command(subcommand)]
    Create(OfCluster<create::Args>),
    /// Delete a cluster
    #[command(subcommand)]
    Delete(OfCluster<delete::Args>),
    /// Start whatever is stopped in a cluster
    #[command(subcommand)]
    Start(OfCluster<start_stop::StartArgs>),
    /// Stop a cluster, and keep its data
    #[command(subcommand)]
    Stop(OfCluster<start_stop::StopArgs>),
    /// Print clusters, components, a kubeconfig, artifacts or manifests
    #[command(subcommand)]
    Get(get::Args),
    /// Bring a set of nodes, pods or other objects to a given size
    Scale(scale::Args),
    /// Make simulated nodes, or their pods, fail
    Fail(fail::FailArgs),
    /// End failures, and let go of what a restore keeps as saved
    Heal(fail::HealArgs),
    /// Save, restore, export, record or replay a cluster
    #[command(subcommand)]
    Snapshot(snapshot::Args),
    /// Run a command on a private cluster, which goes when the command ends
    With(Box<with::Args>),
    /// Show the components, nodes, pods, resources, failures and clock
    Status(status::Args),
    /// Return the objects to the mark, with no restart
    Reset(reset::Args),
    /// Show or fast-forward the virtual clock
    Time(time::Args),
    /// Play a scenario on clusters of its own, and write the results and a report
    Run(run::Args),
    /// Stand between a client and the apiserver, with faults, and sum up its requests
    Proxy(proxy::Args),
    /// Find a controller's bugs: run it with one fault after another, and compare where it ends
    Explore(Box<explore::Args>),
    /// View or tidy the configuration
    #[command(subcommand)]
    Config(config::Args),
    /// Check, play, list and explain the stages that drive objects
    #[command(subcommand)]
    Stage(stage::Args),
    /// Print the log of a component, or the audit log
    Logs(logs::Args),
    /// Write a cluster's logs to a directory
    #[command(subcommand)]
    Export(export::Args),
    /// Forward a local port to a component
    PortForward(port_forward::Args),
    /// Send the apiserver's calls for a Service to a port on this machine
    Route(route::Args),
    /// Run kubectl on the cluster
    Kubectl(wrapped::Args),
    /// Run etcdctl on the cluster's etcd
    Etcdctl(wrapped::Args),
    /// Print a shell completion script
    Completion(completion::Args),
    /// Read and write objects straight in the cluster's etcd
    Kectl(kectl::Args),
    #[command(hide = true, subcommand)]
    Hack(kectl::Hack),
    #[command(hide = true, name = kwok::internal::REAPER_COMMAND)]
    Reap,
}

/// The word `cluster` after a verb. Its help is the documentation of `A`.
#[derive(clap::Subcommand)]
pub(crate) enum OfCluster<A: clap::Args> {
    Cluster(Box<A>),
}

impl Command {
    /// `tree` makes the whole command line, for completions.
    pub(crate) async fn run(self, context: &Context, tree: fn() -> clap::Command) -> Result<()> {
        match self {
            Self::Create(OfCluster::Cluster(args)) => create::run(*args, context).await,
            Self::Delete(OfCluster::Cluster(args)) => delete::run(*args, context).await,
            Self::Start(OfCluster::Cluster(args)) => start_stop::start(*args, context).await,
            Self::Stop(_) => start_stop::stop(context).await,
            Self::Get(args) => get::run(args, context).await,
            Self::Scale(args) => scale::run(args, context).await,
            Self::Fail(args) => fail::fail(args, context).await,
            Self::Heal(args) => fail::heal(args, context).await,
            Self::Snapshot(args) => snapshot::run(args, context).await,
            Self::With(args) => with::run(*args, context).await,
            Self::Status(args) => status::run(args, context).await,
            Self::Reset(args) => reset::run(args, context).await,
            Self::Time(args) => time::run(args, context).await,
            Self::Run(args) => run::run(args, context).await,
            Self::Proxy(args) => proxy::run(args, context).await,
            Self::Explore(args) => explore::run(*args, context).await,
            Self::Config(args) => config::run(args, context),
            Self::Stage(args) => stage::run(args, context).await,
            Self::Logs(args) => logs::run(args, context).await,
            Self::Export(args) => export::run(args, context).await,
            Self::PortForward(args) => port_forward::run(args, context).await,
            Self::Route(args) => route::run(args, context).await,
            Self::Kubectl(args) => wrapped::kubectl(args, context).await,
            Self::Etcdctl(args) => wrapped::etcdctl(args, context).await,
            Self::Completion(args) => completion::run(&args, tree(), context),
            Self::Kectl(args) => kectl::run(args, context).await,
            Self::Hack(args) => kectl::hack(args, context).await,
            Self::Reap => context.cluster.reap().await,
        }
    }
}
