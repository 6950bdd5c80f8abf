//! What a cluster's simulator does, learnt by reading its flags and files as it does itself.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kwok_api::config::{self, Config};
use kwok_api::kwokctl::{self, AddedOptions, Component, KwokctlConfiguration};
use kwok_api::progress::Reporter;
use kwok_api::{Document, Error};
use kwok_client::{Client, Request, Resource};
use kwok_cluster::names::SIMULATOR;
use kwok_cluster::{Cluster, Layout};
use kwok_engine::builtin::Named;
use kwok_engine::{InForce, ResourceRef, Stage};
use kwok_load::{Direct, LeaseTerms};
use kwok_sim::{Args, Configuration};
use serde_json::{Value, json};

/// The configuration that a new cluster's simulator would have.
pub(crate) fn planned(
    cluster: &KwokctlConfiguration,
    added: &AddedOptions,
    files: &Config,
) -> Result<Configuration, Error> {
    let stored = json!({"kind": kwokctl::KIND, "options": cluster.options.clone().with_defaults()});
    let mut documents = files.documents.clone();
    documents.retain(|document| document.kind() != kwokctl::KIND);
    documents.push(Document::from_value(stored, "the cluster's options"));
    Args::from_words(&kwok_cluster::simulator_flags(cluster, added))?.configuration(Config {
        documents,
        warnings: Vec::new(),
    })
}

/// Reports the mistakes in a planned simulation, and gives the objects that it needs in the cluster.
pub(crate) fn prepare(planned: &Configuration, reporter: &Reporter) -> Result<Vec<Value>, Error> {
    let lints = planned.lint(&planned.stages()?);
    lints.iter().for_each(|warning| reporter.warn(warning));
    let Config {
        documents,
        warnings,
    } = &planned.documents;
    let of_rules = kwok_server::check_rules(documents)?;
    (of_rules.iter().chain(warnings)).for_each(|warning| reporter.warn(warning));

    let live_kinds = planned.options().enable_crds.iter().map(String::as_str);
    let kinds: BTreeSet<&str> = live_kinds.chain(["Stage"]).collect();
    let crds = kinds.into_iter().filter_map(kwok_sim::manifests::crd);
    let mut manifests: Vec<Value> = crds.collect();
    let sets = planned.selection.sets.iter().copied().map(Named::Stages);
    for set in sets.chain(planned.has_cloud().then_some(Named::Cloud)) {
        manifests.extend(set.objects()?.into_iter().map(|document| document.value));
    }
    Ok(manifests)
}

/// The simulator of a cluster that exists.
pub(crate) struct Simulation {
    pub(crate) configuration: Configuration,
    /// It is this version's simulator, and all its files could be read.
    is_known: bool,
}

impl Simulation {
    /// `None` if the cluster has no simulator.
    pub(crate) fn of(cluster: &Cluster, reporter: &Reporter) -> Result<Option<Self>, Error> {
        let Ok(component) = cluster.component(SIMULATOR) else {
            return Ok(None);
        };
        let args = Args::from_words(&component.args)?;
        let on_host = |path| host_path(path, component, cluster.layout());
        let paths = config::split_sources(args.config_files());
        let files = config::load_only(&paths.into_iter().map(on_host).collect::<Vec<_>>());
        let options = cluster.options();
        let is_known = files.is_ok()
            && options.kwok_controller_binary.is_none()
            && options.kwok_controller_image.is_none();
        let files = files.unwrap_or_else(|error| {
            let error = error.summary();
            reporter.warn(format_args!("the simulator's files are left out: {error}"));
            Config::default()
        });
        Ok(Some(Self {
            configuration: args.configuration(files)?,
            is_known,
        }))
    }

    /// Whether its stages tell what becomes of any new node or pod.
    pub(crate) fn is_predictable(&self) -> bool {
        self.is_known && self.configuration.manages_everything()
    }

    /// Whether its stages tell what becomes of a new node that is marked as simulated.
    pub(crate) fn plays_marked_nodes(&self) -> bool {
        let (key, value) = kwok_cluster::names::SIMULATED;
        let options = self.configuration.options();
        self.is_known
            && options.manage_nodes_with_annotation_selector == format!("{key}={value}")
            && options.manage_nodes_with_label_selector.is_empty()
            && options.disregard_status_with_annotation_selector.is_empty()
            && options.disregard_status_with_label_selector.is_empty()
    }

    /// The stages in force, with the cluster's Stage objects.
    pub(crate) async fn stages(&self, client: &Client) -> Result<InForce, Error> {
        let objects = stage_objects(client, &Reporter::silent()).await?;
        Ok(self.configuration.stages()?.with(objects))
    }

    /// Says so, with the way out, if objects of this core kind have no stage to move them.
    pub(crate) async fn lack_of_stages(
        &self,
        kind: &str,
        cluster: &Cluster,
    ) -> Result<Option<Error>, Error> {
        let lacks = |stages: &InForce, kind| {
            let of_kind = stages.of_kind(&ResourceRef::new("v1", kind));
            of_kind.stages().is_empty()
        };
        if self.configuration.selection.defaults {
            return Ok(None);
        }
        let stages = self.stages(&cluster.client().await?).await?;
        let (kind, effect) = match (lacks(&stages, "Node"), kind) {
            (true, _) => ("Node", "nodes will not turn Ready"),
            (false, "Pod") if lacks(&stages, "Pod") => ("Pod", "pods will not run"),
            _ => return Ok(None),
        };
        let sets = [("Node", "node"), ("Pod", "kubelet")].into_iter();
        let sets: Vec<&str> = sets
            .filter_map(|(kind, set)| lacks(&stages, kind).then_some(set))
            .collect();
        let hint = format!(
            "--enable-crds Stage leaves out the built-in stages; apply your own, or these: kwokctl stage show {} | {}",
            sets.join(" "),
            cluster.layout().command("kubectl apply -f -")
        );
        let message = format!("no {kind} stage is in force, so {effect}");
        Ok(Some(Error::new(message).hint(hint)))
    }
}

/// The way straight to the cluster's etcd, with the terms on which its simulator holds leases.
pub(crate) fn direct(cluster: &Cluster, reporter: &Reporter) -> Result<Direct, Error> {
    let leases = Simulation::of(cluster, reporter)?.and_then(|simulation| {
        let (holder, duration) = simulation.configuration.leases()?;
        Some(LeaseTerms {
            holder: holder.to_owned(),
            seconds: duration.as_secs(),
        })
    });
    Ok(Direct::with_access(cluster.etcd()?, leases).ahead_by(cluster.clock_offset()?))
}

/// The cluster's Stage objects. One that does not compile is left out, as by the simulator.
pub(crate) async fn stage_objects(
    client: &Client,
    reporter: &Reporter,
) -> Result<Vec<Arc<Stage>>, Error> {
    let objects = match client.list(Request::list(&Resource::stages(), "")).await {
        Err(error) if error.is_not_found() => Vec::new(),
        // A simulator with these credentials goes on without them too.
        Err(error) if error.code() == Some(403) => {
            reporter.warn(format_args!("Stage objects are left out: {error}"));
            Vec::new()
        }
        objects => objects?,
    };
    let compile = |object| match Stage::compile(&Document::from_value(object, "Stage object")) {
        Ok((stage, _)) => Some(Arc::new(stage)),
        Err(error) => {
            reporter.warn(format_args!("not in force: {}", error.message()));
            None
        }
    };
    Ok(objects.into_iter().filter_map(compile).collect())
}

/// Where this process finds a file that the component knows as `path`.
fn host_path(path: PathBuf, component: &Component, layout: &Layout) -> PathBuf {
    if component.image.is_none() {
        let directory = component.work_dir.clone().unwrap_or_else(|| layout.dir());
        return directory.join(config::expand_home(path));
    }
    let mounted = component.volumes.iter().filter_map(|volume| {
        let inside = path.strip_prefix(&volume.mount_path).ok()?;
        Some((inside, &volume.host_path))
    });
    match mounted.min_by_key(|(inside, _)| inside.as_os_str().len()) {
        Some((inside, host)) if inside == Path::new("") => host.clone(),
        Some((inside, host)) => host.join(inside),
        None => path,
    }
}
