//! Creating a cluster: check, plan, apply, and undo on failure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kwok_api::kwokctl::KwokctlConfiguration;
use kwok_api::kwokctl::policy::Policies;
use serde_json::Value;

use super::inputs::{self, Checked};
use super::{Deletion, delete, differences, ephemeral};
use crate::backends::{Backends, Programs};
use crate::checkpoint::checkpoint;
use crate::cluster::self_contained;
use crate::error::{Context, ErrorKind};
use crate::kubeconfig::UserKubeconfig;
use crate::lock::Lock;
use crate::plan::draft::{self, HostPorts, LOOPBACK};
use crate::plan::host::Host;
use crate::plan::settings::Settings;
use crate::plan::{self, Plan};
use crate::process::Identity;
use crate::record::{FORMAT, Phase, Record};
use crate::{Cluster, Error, Layout, Provider, Result, Watched, files, pki, ports};

/// What the user asked for.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct ClusterSpec {
    /// Files, variables and flags together, without defaults.
    pub config: KwokctlConfiguration,
    /// Those of the components in `config`.
    pub policies: Policies,
    /// The simulator's configuration: stages and the like.
    pub documents: Vec<Value>,
    /// Objects to create in the cluster, such as CRDs.
    pub manifests: Vec<Value>,
    /// The file that gets the cluster's context.
    pub kubeconfig: Option<UserKubeconfig>,
    /// The process whose end deletes the cluster.
    pub owner: Option<Identity>,
    /// Only remembered, to compare with a later creation's.
    pub nodes: Option<u64>,
    /// As `-v` counts it: 0 is INFO, and lower says more.
    pub verbosity: i32,
    /// For readiness, once the programs are there.
    pub wait: Duration,
}

pub enum Created {
    New(Cluster),
    /// It was there, and is running now. The list says how it differs from what was asked.
    Existing(Cluster, Vec<String>),
}

impl Provider {
    /// `populate` runs once a new cluster is ready; if it fails, so does the creation.
    pub async fn create(
        &self,
        layout: &Layout,
        spec: &ClusterSpec,
        populate: impl AsyncFnOnce(&Cluster) -> Result<()>,
    ) -> Result<Created> {
        let progress = &self.reporter;
        let checked = inputs::check(spec)?;
        if let Some(kubeconfig) = &spec.kubeconfig {
            kubeconfig.check()?;
        }
        if Record::read(layout)?.is_none() {
            // Mistakes show before the first file is made, and before a long download.
            rehearse(layout, spec, &checked).await?;
        }
        let _lock = self.acquire(layout).await?;
        self.recover(layout).await?;
        if Record::read(layout)?.is_some() {
            let mut cluster = self.inspect(layout)?;
            let differences = differences::between(&cluster, spec)?;
            cluster.bring_up(spec.wait).await?;
            cluster.add_context(spec.kubeconfig.as_ref())?;
            return Ok(Created::Existing(cluster, differences));
        }

        let backends = Backends::select(&checked.settings, layout).await?;
        backends.chosen.probe().await?;
        let artifacts = self.artifacts(layout, &checked.settings.options)?;
        let programs = backends.provide(&checked.settings, &artifacts).await?;
        let (plan, record) = {
            // Other creations must see our ports before they pick theirs.
            let _ports = Lock::acquire(&layout.work_dir().clusters().join(".ports")).await?;
            let ports = choose_ports(layout, &checked.settings, |taken| {
                ports::free(checked.settings.bind_address, taken)
            })?;
            let plan = make_plan(layout, spec, &checked, &backends, &ports, &programs)?;
            let record = claim_directory(layout, spec, &backends, &plan)?;
            (plan, record)
        };
        plan.warnings
            .iter()
            .for_each(|warning| progress.warn(warning));

        let applied = async {
            ephemeral::start_reaper(self, layout, &record)?;
            checkpoint("claimed", progress).await;
            write_files(layout, &plan)?;
            checkpoint("written", progress).await;
            let mut cluster = self.inspect(layout)?;
            tokio::try_join!(cluster.bring_up(spec.wait), cluster.link_kubectl())?;
            checkpoint("ready", progress).await;
            tokio::select! {
                populated = cluster.watching(Watched::All, populate(&cluster)) => populated?,
                Err(error) = cluster.untaint_ready_nodes() => return Err(error),
            }
            cluster.add_context(spec.kubeconfig.as_ref())?;
            checkpoint("context-added", progress).await;
            cluster.enter(Phase::Created)?;
            Ok(cluster)
        };
        match applied.await {
            Ok(cluster) => files::remove(&layout.failure_logs()).map(|()| Created::New(cluster)),
            Err(error) => Err(undo(layout, record, error, self).await),
        }
    }
}

async fn rehearse(layout: &Layout, spec: &ClusterSpec, checked: &Checked) -> Result<()> {
    if std::fs::read_dir(layout.dir()).is_ok_and(|mut entries| entries.next().is_some())
        && Record::read(layout)?.is_none()
    {
        return Err(Error::new(format!(
            "{} exists and is not a cluster",
            layout.dir().display()
        ))
        .hint("move it away, or use another --name"));
    }
    let backends = Backends::select(&checked.settings, layout).await?;
    let ports = choose_ports(layout, &checked.settings, |taken| {
        ports::free(LOOPBACK, taken)
    });
    // A twin of this command may have taken the ports since we looked, for this very cluster.
    match ports {
        Err(_) if Record::read(layout)?.is_some() => Ok(()),
        ports => make_plan(layout, spec, checked, &backends, &ports?, &Programs::new()).map(drop),
    }
}

pub(super) fn make_plan(
    layout: &Layout,
    spec: &ClusterSpec,
    checked: &Checked,
    backends: &Backends,
    ports: &HostPorts,
    programs: &Programs,
) -> Result<Plan> {
    plan::plan(&plan::Inputs {
        layout,
        settings: &checked.settings,
        runtime: &backends.name,
        isolation: &backends.chosen.isolation(),
        host: &Host::detect(),
        ports,
        programs,
        audit_policy: checked.audit_policy.as_ref(),
        scheduler_config: checked.scheduler_config.as_ref(),
        documents: &spec.documents,
        manifests: &spec.manifests,
        verbosity: spec.verbosity,
    })
}

/// Checks the ports that the user chose, and takes the others from `candidates`.
pub(super) fn choose_ports<I: Iterator<Item = u16>>(
    layout: &Layout,
    settings: &Settings,
    candidates: impl FnOnce(BTreeSet<u16>) -> I,
) -> Result<HostPorts> {
    let listeners = draft::listeners(settings);
    let built_in = listeners.iter().filter_map(|&(listener, port)| {
        Some((
            listener.component,
            draft::host_address(settings, listener),
            port?,
        ))
    });
    let own = settings.own_components.iter().flat_map(|own| {
        let published = own.ports.iter().filter(|port| port.host_port != 0);
        published.map(|port| {
            (
                own.name.as_str(),
                port.host_ip.unwrap_or(settings.bind_address),
                port.host_port,
            )
        })
    });
    let reserved = ports::reserved(layout)?;
    let mut chosen = BTreeMap::new();
    for (component, address, port) in built_in.chain(own) {
        if let Some(other) = chosen.insert(port, component) {
            return Err(Error::new(format!(
                "port {port} is given to both {other} and {component}"
            )));
        }
        ports::check_free(address, port, component).map_err(|error| match reserved.get(&port) {
            Some(cluster) => error.hint(format!(
                "the cluster \"{cluster}\" has it; stop that one, or choose another port"
            )),
            None => error,
        })?;
    }
    ports::check_free(settings.bind_address, 0, "the cluster")?;
    let mut candidates = candidates(reserved.into_keys().chain(chosen.into_keys()).collect());
    let assign =
        |(listener, port): (_, Option<u16>)| Some((listener, port.or_else(|| candidates.next())?));
    listeners
        .into_iter()
        .map(assign)
        .collect::<Option<_>>()
        .ok_or_else(|| Error::new("there is no free port"))
}

/// The directory appears with its record already in it, so it is never taken for a stranger's.
fn claim_directory(
    layout: &Layout,
    spec: &ClusterSpec,
    backends: &Backends,
    plan: &Plan,
) -> Result<Record> {
    let ports = plan
        .config
        .components
        .iter()
        .flat_map(|component| &component.ports);
    let record = Record {
        format: FORMAT,
        id: format!(
            "{:x}-{:x}",
            jiff::Timestamp::now().as_nanosecond(),
            std::process::id()
        ),
        phase: Phase::Creating,
        runtime: backends.name.clone(),
        ports: ports
            .map(|port| port.host_port)
            .filter(|&port| port != 0)
            .collect(),
        kubeconfigs: Vec::new(),
        owner: spec.owner.clone(),
        nodes: spec.nodes,
    };
    let [new, _] = layout.leftovers();
    let claimed = record
        .write(&new.join(layout.record_file().file_name().unwrap_or_default()))
        .and_then(|()| Ok(fs_err::rename(&new, layout.dir())?));
    files::remove(&new)?;
    claimed.map(|()| record)
}

fn write_files(layout: &Layout, plan: &Plan) -> Result<()> {
    let pki = pki::generate(layout, &plan.hosts)?;
    for directory in &plan.directories {
        files::create_private_dir(directory)?;
    }
    for (path, content) in pki.files.iter().chain(&plan.files) {
        files::write_private(path, content)?;
    }
    for (path, server) in &plan.kubeconfigs {
        files::write_private(
            path,
            self_contained(layout, server.clone(), pki.ca.clone(), pki.admin.clone()).to_yaml(),
        )?;
    }
    let manifests = serde_json::to_vec(&plan.manifests).context("cannot store the manifests")?;
    files::write_private(&layout.join(plan::MANIFESTS), manifests)?;
    files::write_private(&layout.config_file(), &plan.config_text)?;
    let contained = plan
        .config
        .components
        .iter()
        .filter(|component| component.image.is_some());
    contained
        .flat_map(|component| &component.volumes)
        .try_for_each(inputs::prepare_volume)
}

/// Removes a failed cluster but keeps its logs, and says so in the error.
async fn undo(layout: &Layout, record: Record, error: Error, provider: &Provider) -> Error {
    let progress = &provider.reporter;
    let logs = layout.failure_logs();
    let kept = async {
        files::remove(&logs)?;
        provider.inspect(layout)?.save_logs(&logs).await
    };
    let kept = kept.await.is_ok();
    let record = Record::read(layout).ok().flatten().unwrap_or(record);
    if let Err(stuck) = delete::remove(layout, record, &Deletion::default(), progress).await {
        progress.warn(format_args!(
            "the failed cluster is not removed yet: {stuck}"
        ));
    }
    if !kept {
        return error;
    }
    // Advice to read the cluster's logs no longer applies.
    let advice = error
        .way_out()
        .filter(|_| error.kind() != ErrorKind::ComponentStopped)
        .map(|hint| format!("{hint}; "));
    error.hint(format!(
        "{}the creation was undone, and its logs are in {}",
        advice.unwrap_or_default(),
        logs.display()
    ))
}

impl Cluster {
    /// A kubeconfig that cannot be written does not spoil a working cluster.
    fn add_context(&mut self, kubeconfig: Option<&UserKubeconfig>) -> Result<()> {
        let Some(kubeconfig) = kubeconfig else {
            return Ok(());
        };
        let target = kubeconfig.target().to_owned();
        if !self.record.kubeconfigs.contains(&target) {
            self.record.kubeconfigs.push(target);
            self.record.write(&self.layout.record_file())?;
        }
        if let Err(error) = kubeconfig.add(&self.user_context()?) {
            self.progress.warn(error);
        }
        Ok(())
    }
}
