//! Creating a cluster: check, plan, apply, and undo on failure.

use kwok_api::yaml;

use super::delete::{self, Deletion};
use super::differences;
use super::planner::Planner;
use super::spec::ClusterSpec;
use crate::backends::Backends;
use crate::error::ErrorKind;
use crate::kubeconfig::Context;
use crate::lock::Lock;
use crate::plan::Plan;
use crate::record::{FORMAT, FORMAT_WITH_CLOCK, Phase, Record};
use crate::{Cluster, Error, Layout, Provider, Result, files, ports};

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
        let rehearsed = self.check(layout, spec).await?;
        let _lock = self.acquire(layout).await?;
        self.recover(layout).await?;
        if Record::read(layout)?.is_some() {
            return Box::pin(self.start_existing(layout, spec)).await;
        }
        let planner = match rehearsed {
            Some(planner) => planner,
            None => Planner::new(layout, spec).await?,
        };
        let (mut cluster, plan) = Box::pin(self.claim(layout, spec, planner)).await?;
        match Box::pin(cluster.apply(&plan, spec, populate)).await {
            Ok(()) => files::remove(&layout.failure_logs()).map(|()| Created::New(cluster)),
            Err(error) => Err(undo(cluster, error).await),
        }
    }

    /// What [`Self::create`] would do, as shell-like text.
    pub async fn describe_create(&self, layout: &Layout, spec: &ClusterSpec) -> Result<String> {
        let Some(mut planner) = self.check(layout, spec).await? else {
            let start = self.inspect(layout)?.describe_start();
            return Ok(format!(
                "# The cluster exists, so only what is stopped is started\n{start}"
            ));
        };
        let settings = &planner.checked.settings;
        let artifacts = self.artifacts(layout, &settings.options)?;
        let (programs, fetches) = planner.backends.preview(settings, &artifacts).await?;
        let fetches = fetches + &planner.preview_manifests(&artifacts)?;
        // A real run picks at random. These are the same each time, so that two dry runs can be compared.
        let ports = planner.choose_ports(|taken| {
            (1..=ports::HIGHEST)
                .rev()
                .filter(move |port| !taken.contains(port))
        })?;
        let plan = planner.plan(&ports, &programs)?;
        let cluster = self.planned(layout, spec, planner, &plan)?;
        Ok(fetches + &cluster.describe(&plan, spec))
    }

    /// Refuses what is wrong, and changes nothing. `None` if the cluster exists.
    async fn check<'a>(
        &self,
        layout: &'a Layout,
        spec: &'a ClusterSpec,
    ) -> Result<Option<Planner<'a>>> {
        if let Some(kubeconfig) = &spec.kubeconfig {
            kubeconfig.check()?;
        }
        if let Some(record) = Record::read(layout)? {
            Planner::on(Backends::open(&record.runtime, layout)?, layout, spec)?;
            return Ok(None);
        }
        let planner = Planner::new(layout, spec).await?;
        planner.rehearse()?;
        Ok(Some(planner))
    }

    async fn start_existing(&self, layout: &Layout, spec: &ClusterSpec) -> Result<Created> {
        let mut cluster = self.inspect(layout)?;
        let differences = differences::between(&cluster, spec)?;
        Box::pin(cluster.renew_credentials(&spec.additions)).await?;
        cluster.start_all(spec.wait).await?;
        // Without the flag there is no telling whether the user's kubeconfig is a foreign cluster's source.
        if !cluster.is_foreign() || spec.additions.options.from_kubeconfig.is_some() {
            cluster.add_context(spec)?;
        }
        Ok(Created::Existing(cluster, differences))
    }

    /// Fetches the programs, and takes the cluster's ports and directory.
    async fn claim(
        &self,
        layout: &Layout,
        spec: &ClusterSpec,
        mut planner: Planner<'_>,
    ) -> Result<(Cluster, Plan)> {
        if let Some(version) = planner.control_plane.probe().await? {
            planner.checked.settings.options.kube_version = Some(version);
        }
        let artifacts = self.artifacts(layout, &planner.checked.settings.options)?;
        Box::pin(planner.fetch_manifests(&artifacts)).await?;
        let settings = &planner.checked.settings;
        planner.backends.chosen.probe().await?;
        if settings.added.has_virtual_clock() {
            self.check_clock().await?;
        }
        let programs = planner.backends.provide(settings, &artifacts).await?;
        // Other creations must see our ports before they pick theirs.
        let _ports = Lock::acquire(&layout.work_dir().clusters().join(".ports")).await?;
        let ports = planner.choose_ports(|taken| ports::free(settings.bind_address, taken))?;
        let plan = planner.plan(&ports, &programs)?;
        let cluster = self.planned(layout, spec, planner, &plan)?;
        claim_directory(layout, &cluster.record)?;
        Ok((cluster, plan))
    }

    /// The cluster as it will be, in memory. Reports the plan's warnings.
    pub(super) fn planned(
        &self,
        layout: &Layout,
        spec: &ClusterSpec,
        planner: Planner,
        plan: &Plan,
    ) -> Result<Cluster> {
        plan.warnings
            .iter()
            .for_each(|warning| self.reporter.warn(warning));
        let ports = plan.config.components.iter().flat_map(|it| &it.ports);
        let now = jiff::Timestamp::now().as_nanosecond();
        let record = Record {
            format: match spec.additions.options.has_virtual_clock() {
                true => FORMAT_WITH_CLOCK,
                false => FORMAT,
            },
            id: format!("{now:x}-{:x}", std::process::id()),
            phase: Phase::Creating,
            runtime: planner.backends.name.clone(),
            ports: ports
                .map(|port| port.host_port)
                .filter(|&port| port != 0)
                .collect(),
            kubeconfigs: Vec::new(),
            owner: spec.owner.clone(),
            nodes: spec.nodes,
        };
        let label = layout.config_file().display().to_string();
        let documents = yaml::read_documents(plan.config_text.as_bytes(), &label)?;
        Cluster::new(
            layout,
            self,
            record,
            documents,
            planner.backends,
            planner.control_plane,
        )
    }
}

/// The directory appears with its record already in it, so it is never taken for a stranger's.
fn claim_directory(layout: &Layout, record: &Record) -> Result<()> {
    let [new, _] = layout.leftovers();
    let claimed = record
        .write(&new.join(layout.record_file().file_name().unwrap_or_default()))
        .and_then(|()| Ok(fs_err::rename(&new, layout.dir())?));
    files::remove(&new)?;
    claimed
}

/// Removes a failed cluster but keeps its logs, and says so in the error.
async fn undo(cluster: Cluster, error: Error) -> Error {
    let (layout, reporter) = (&cluster.layout, cluster.reporter());
    let logs = layout.failure_logs();
    let kept = files::remove(&logs).is_ok()
        && layout.config_file().exists()
        && cluster.save_logs(&logs).await.is_ok();
    let removed = delete::remove(
        layout,
        cluster.record.clone(),
        &Deletion::default(),
        reporter,
    )
    .await;
    if let Err(stuck) = removed {
        reporter.warn(format_args!(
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
    pub(super) fn add_context(&mut self, spec: &ClusterSpec) -> Result<()> {
        let Some(kubeconfig) = spec.kubeconfig_to_edit() else {
            return Ok(());
        };
        let target = kubeconfig.target().to_owned();
        if !self.record.kubeconfigs.contains(&target) {
            self.record.kubeconfigs.push(target);
            self.record.write(&self.layout.record_file())?;
        }
        let context = self.control_plane.admin_context(self.component_set())?;
        let second = self.control_plane.second_context_name(&self.layout);
        let second = second.map(|name| Context {
            name,
            ..context.clone()
        });
        // The last becomes the current one.
        let mut contexts = second.into_iter().chain([context]);
        if let Err(error) = contexts.try_for_each(|it| kubeconfig.add_context(&it)) {
            self.reporter().warn(error);
        }
        Ok(())
    }
}
