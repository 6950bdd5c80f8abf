//! Bringing a set of nodes, pods or other objects to a given size.

use std::time::Duration;

use kwok_api::{Error, ErrorKind, duration, shell};
use kwok_client::Client;
use kwok_cluster::Watched;
use kwok_cluster::names::{CONTROLLER_MANAGER, SIMULATED};
use kwok_engine::ResourceRef;
use kwok_engine::builtin::Set;
use kwok_load::scale::{
    Blueprint, Naming, NodeReadiness, Options, ReadyNodes, SimulatorAddress, Spread,
};

use crate::Result;
use crate::cluster::Cluster;
use crate::environment::Environment;
use crate::external::ExternalCluster;
use crate::simulation::{self, Simulation};

/// A named set of objects, and the size that it is to have. As `kwokctl scale`.
///
/// ```
/// use kwok::Scale;
///
/// let large_nodes = Scale::nodes(10).name("large").param(r#".allocatable.cpu="64""#);
/// let running_pods = Scale::pods(5000).direct().spread();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Scale {
    resource: String,
    replicas: u64,
    name: Option<String>,
    serial_length: usize,
    namespace: Option<String>,
    params: Vec<String>,
    wait: Option<Duration>,
    direct: bool,
    spread: bool,
}

/// What it took to bring a set to its size.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scaled {
    /// New objects.
    pub created: u64,
    /// Objects that were too many.
    pub deleted: u64,
    /// Objects that were there, and stay.
    pub kept: u64,
}

impl Scale {
    #[doc(hidden)]
    pub const SERIAL_LENGTH: usize = 6;

    /// The set `node`.
    pub fn nodes(replicas: u64) -> Self {
        Self::resource("node", replicas)
    }

    /// The set `pod`.
    pub fn pods(replicas: u64) -> Self {
        Self::resource("pod", replicas)
    }

    /// A set made from the KwokctlResource of this name in the configuration.
    pub fn resource(resource: impl Into<String>, replicas: u64) -> Self {
        Self {
            resource: resource.into(),
            replicas,
            name: None,
            serial_length: Self::SERIAL_LENGTH,
            namespace: None,
            params: Vec::new(),
            wait: None,
            direct: false,
            spread: false,
        }
    }

    /// The name of the set, and the start of its objects' names. By default the resource's.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The digits in each name, by default 6. With 0, the one replica has the bare name.
    pub fn serial_length(mut self, digits: usize) -> Self {
        self.serial_length = digits;
        self
    }

    /// By default the template's.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into()).filter(|namespace| !namespace.is_empty());
        self
    }

    /// Adds a jq program that edits the template's parameters.
    pub fn param(mut self, jq: impl Into<String>) -> Self {
        self.params.push(jq.into());
        self
    }

    /// Then waits for nodes to be Ready, pods Running and deleted objects gone. If they are not
    /// within `limit`, the error is [`ErrorKind::TimedOut`].
    pub fn wait(mut self, limit: Duration) -> Self {
        self.wait = Some(limit).filter(|limit| !limit.is_zero());
        self
    }

    /// Writes new objects straight to etcd, past admission, quota and the audit log.
    pub fn direct(mut self) -> Self {
        self.direct = true;
        self
    }

    /// With [`direct`](Self::direct), binds pods to the nodes in turn, already Running.
    pub fn spread(mut self) -> Self {
        self.spread = true;
        self
    }

    fn blueprint(&self, environment: &Environment, clock_offset: Duration) -> Result<Blueprint> {
        let naming = Naming {
            name: self.name.as_ref().unwrap_or(&self.resource).clone(),
            serial_length: self.serial_length,
            namespace: self.namespace.clone(),
        };
        let blueprint = Blueprint::compile(
            environment.config()?,
            &self.resource,
            &self.params,
            naming,
            clock_offset,
        )?;
        environment.warn_all(blueprint.warnings());
        blueprint.validate_replicas(self.replicas)?;
        if self.spread && !self.direct {
            return Err(Error::of(ErrorKind::Input, "--spread needs --direct")
                .hint("without both, the scheduler spreads the pods"));
        }
        if self.spread && blueprint.kind() != ("v1", "Pod") {
            return Err(Error::of(ErrorKind::Input, "--spread is for pods"));
        }
        Ok(blueprint)
    }

    fn external_blueprint(&self, environment: &Environment) -> Result<Blueprint> {
        let blueprint = self.blueprint(environment, Duration::ZERO)?;
        if self.direct {
            let message = "--direct needs the etcd of a cluster that kwokctl made";
            let hint = "use --name in place of --kubeconfig";
            return Err(Error::of(ErrorKind::Unsupported, message).hint(hint));
        }
        Ok(blueprint)
    }

    fn options(&self) -> Options {
        Options {
            replicas: self.replicas,
            wait: self.wait,
            spread: self.spread.then_some(Spread::Bound),
            ..Options::default()
        }
    }

    fn describe(&self, blueprint: &Blueprint) -> String {
        let (name, replicas) = (blueprint.set_name(), self.replicas);
        shell::comment(format_args!("Scale resource {name} to {replicas} replicas"))
    }
}

impl Cluster {
    /// Creates or deletes objects until the set has its size. If some cannot be, the error is
    /// [`ErrorKind::Incomplete`], and the call is safe to repeat.
    pub async fn scale(&self, scale: &Scale) -> Result<Scaled> {
        let environment = &self.environment;
        // A mistake in the set is reported before a cluster that is absent.
        let (hold, offset) = self.hold_clock().unwrap_or_default();
        let mut blueprint = scale.blueprint(environment, offset)?;
        let (cluster, client) = self.connect().await?;
        if scale.direct {
            cluster.require_own("--direct")?;
        }
        fit(&mut blueprint, &cluster)?;
        let work = async {
            let mut options = scale.options();
            if scale.spread || blueprint.kind() == ("v1", "Node") {
                anticipate(&mut options, environment, &cluster, &client).await?;
            }
            if scale.direct {
                options.direct = Some(simulation::direct(&cluster, &environment.reporter)?);
            }
            resize(environment, &client, &blueprint, &options, hold).await
        };
        let watched = scale.wait.map_or(Watched::Api, |_| Watched::All);
        match cluster.watching(watched, work).await {
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                Err(with_reason(error, &cluster, &blueprint).await)
            }
            scaled => scaled,
        }
    }

    #[doc(hidden)]
    pub fn describe_scale(&self, scale: &Scale) -> Result<String> {
        Ok(scale.describe(&scale.blueprint(&self.environment, Duration::ZERO)?))
    }
}

impl ExternalCluster {
    /// As [`Cluster::scale`], but never [direct](Scale::direct). New nodes wait for a `kwok` that manages them.
    pub async fn scale(&self, scale: &Scale) -> Result<Scaled> {
        let blueprint = scale.external_blueprint(&self.environment)?;
        let client = self.client().await?;
        resize(
            &self.environment,
            &client,
            &blueprint,
            &scale.options(),
            None,
        )
        .await
    }

    #[doc(hidden)]
    pub fn describe_scale(&self, scale: &Scale) -> Result<String> {
        Ok(scale.describe(&scale.external_blueprint(&self.environment)?))
    }
}

/// A new cluster's nodes.
pub(crate) async fn add_nodes(
    environment: &Environment,
    cluster: &kwok_cluster::Cluster,
    count: u64,
    wait: Duration,
) -> Result<()> {
    let scale = Scale::nodes(count);
    let (mut blueprint, mut options) = (
        scale.blueprint(environment, Duration::ZERO)?,
        scale.options(),
    );
    fit(&mut blueprint, cluster)?;
    let client = cluster.client().await?;
    anticipate(&mut options, environment, cluster, &client).await?;
    // Under the user's own stages, or none, a node may never turn Ready, and that is no failure.
    options.wait = options.ready_nodes.is_some().then_some(wait);
    resize(environment, &client, &blueprint, &options, None).await?;
    Ok(())
}

/// Keeps a set apart from real nodes, and from whatever someone else has in the cluster.
fn fit(blueprint: &mut Blueprint, cluster: &kwok_cluster::Cluster) -> Result<()> {
    if cluster.has_real_nodes() {
        blueprint.beside_real_nodes(SIMULATED);
    }
    if let Some(label) = cluster.label_for_new(blueprint.kind(), blueprint.namespace())? {
        blueprint.only_with_label(label);
    }
    Ok(())
}

/// Lets new objects start as the simulator would leave them, where that is certain.
async fn anticipate(
    options: &mut Options,
    environment: &Environment,
    cluster: &kwok_cluster::Cluster,
    client: &Client,
) -> Result<()> {
    options.node_readiness = match cluster.component(CONTROLLER_MANAGER) {
        Ok(_) => NodeReadiness::Schedulable,
        Err(_) => NodeReadiness::Ready,
    };
    let simulation = Simulation::of(cluster, &environment.reporter)?;
    let only_nodes = cluster.has_real_nodes() && options.spread.is_none();
    let is_predictable =
        |it: &Simulation| it.is_predictable() || (only_nodes && it.plays_marked_nodes());
    let Some(simulation) = simulation.filter(is_predictable) else {
        return Ok(());
    };
    let stages = simulation.stages(client).await?;
    let of_kind = |kind| stages.of_kind(&ResourceRef::new("v1", kind));
    if !of_kind("Node").stages().is_empty() {
        let simulator = simulation.configuration.options();
        let address = SimulatorAddress {
            name: simulator.node_name.clone(),
            ip: simulator.node_ip.clone(),
            port: simulator.node_port,
        };
        let in_cloud = simulation.configuration.has_cloud();
        options.ready_nodes = ReadyNodes::new(&stages, address).map(|it| it.in_cloud(in_cloud));
    }
    let of_pods = of_kind("Pod");
    let sets = || of_pods.stages().iter().map(|stage| stage.builtin_set());
    let is_strict = simulation.configuration.options().strict;
    if !is_strict && sets().next().is_some() && sets().all(|set| set == Some(Set::Kubelet)) {
        options.spread = options.spread.take().map(|_| Spread::Running);
    }
    Ok(())
}

async fn resize(
    environment: &Environment,
    client: &Client,
    blueprint: &Blueprint,
    options: &Options,
    hold: Option<kwok_clock::Hold>,
) -> Result<Scaled> {
    let run = kwok_load::scale::run(client, blueprint, options, &environment.reporter, hold);
    let report = Box::pin(run).await?;
    let (name, failed, unready) = (blueprint.set_name(), &report.failed, &report.unready);
    let (created, deleted) = (report.created, report.deleted);
    if failed.count() > 0 {
        let rest = match report.not_attempted {
            0 => String::new(),
            count => format!(", {count} not attempted"),
        };
        let message = format!(
            "cannot scale {name}: {created} created, {deleted} deleted, {} failed{rest}{failed}",
            failed.count()
        );
        return Err(Error::of(ErrorKind::Incomplete, message));
    }
    if unready.count() > 0 {
        let message = format!(
            "{} of the set {name} did not settle within {}:{unready}",
            unready.count(),
            duration::format(options.wait.unwrap_or_default())
        );
        return Err(Error::of(ErrorKind::TimedOut, message));
    }
    Ok(Scaled {
        created,
        deleted,
        kept: report.kept,
    })
}

/// Adds to an expired wait that no stage would have moved the objects, if that is so.
async fn with_reason(
    expired: Error,
    cluster: &kwok_cluster::Cluster,
    blueprint: &Blueprint,
) -> Error {
    if let ("v1", kind @ ("Node" | "Pod")) = blueprint.kind()
        && let Ok(Some(simulation)) = Simulation::of(cluster, &Default::default())
        && let Ok(Some(lack)) = simulation.lack_of_stages(kind, cluster).await
    {
        let both = Error::of(expired.kind(), format!("{expired}\n{lack}"));
        return both.hint(lack.way_out().unwrap_or_default());
    }
    expired
}
