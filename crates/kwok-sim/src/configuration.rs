//! The simulator's configuration: flags and files, read once and checked.
//!
//! The simulator runs from it, and kwokctl asks it what a cluster's simulator does, so the two agree.

use std::time::Duration;

use kwok_api::config::{Config, RESOURCE_KINDS};
use kwok_api::kubelet_step::Wait;
use kwok_api::kwokctl::{self, KwokctlConfiguration};
use kwok_api::{Diagnostic, Error, ErrorKind, KwokOptions};
use kwok_engine::{InForce, Selection};

use crate::settings::{Settings, TracingSettings};

/// Upstream KWOK's five tries add up to this.
const APISERVER_WAIT: Duration = Duration::from_secs(31);

/// Everything that decides what a simulator does.
#[derive(Clone)]
pub struct Configuration {
    options: KwokOptions,
    /// Stages and rules.
    pub documents: Config,
    /// The built-in stages.
    pub selection: Selection,
    /// Without it no port is opened.
    pub server: Option<kwok_server::Options>,
    pub(crate) settings: Settings,
    pub(crate) tracing: TracingSettings,
    pub(crate) watch_stage_objects: bool,
    /// How long nodes may stay unlistable at the start; `None` for ever.
    pub(crate) apiserver_wait: Option<Duration>,
}

impl Configuration {
    /// Without a `lease_identity`, each run holds leases under a new name.
    pub fn new(
        options: KwokOptions,
        documents: Config,
        lease_identity: Option<String>,
    ) -> Result<Self, Error> {
        let selection = Selection::of(&options);
        Ok(Self {
            settings: Settings::new(&options, lease_identity)?,
            watch_stage_objects: !selection.defaults,
            apiserver_wait: Some(APISERVER_WAIT),
            server: None,
            tracing: TracingSettings::default(),
            selection,
            documents,
            options,
        })
    }

    /// The same for the simulator of a kwokctl cluster, whose KwokctlConfiguration is in `documents`.
    pub(crate) fn for_cluster(
        mut options: KwokOptions,
        documents: Config,
        lease_identity: Option<String>,
    ) -> Result<Self, Error> {
        // kwokctl always asks for all nodes, which must not contradict the user's own choice.
        let narrower = [
            &options.manage_single_node,
            &options.manage_nodes_with_annotation_selector,
            &options.manage_nodes_with_label_selector,
        ];
        options.manage_all_nodes &= narrower.iter().all(|choice| choice.is_empty());
        let (cluster, _) = documents.decode_merged::<KwokctlConfiguration>(kwokctl::KIND)?;
        let mut configuration = Self::new(options, documents, lease_identity)?;
        configuration.selection.status_frequency = cluster.options.status_frequency();
        configuration.watch_stage_objects = true;
        configuration.settings.stage_crd_comes_later = true;
        configuration.settings.repair_endpoints = true;
        // kwokctl makes leases in its name, and a cluster without heartbeats is to have no writes.
        configuration.settings.group = None;
        // It starts beside the apiserver, and kwokctl has the deadline.
        configuration.apiserver_wait = None;
        Ok(configuration)
    }

    /// The KwokConfiguration, with the flags on top.
    pub fn options(&self) -> &KwokOptions {
        &self.options
    }

    /// The stages in force, but for the cluster's Stage objects.
    pub fn stages(&self) -> Result<InForce, Diagnostic> {
        kwok_engine::in_force(self.documents.of_kind("Stage"), &self.selection)
    }

    /// Likely mistakes in [`Self::stages`]. Where Stage objects are to bring the stages, gaps are none.
    pub fn lint(&self, stages: &InForce) -> Vec<Diagnostic> {
        match self.selection.defaults {
            true => crate::offline::lint(stages),
            false => Vec::new(),
        }
    }

    /// No selector keeps a node, or a pod on one, from being played.
    pub fn manages_everything(&self) -> bool {
        self.settings.manages_everything()
    }

    /// Whether it plays this node, unless another simulator has the node's lease.
    pub fn selects(&self, node: &serde_json::Value) -> bool {
        self.settings.selection.selects(node) && !self.settings.disregards(node)
    }

    /// `--stages cloud`.
    pub fn has_cloud(&self) -> bool {
        self.settings.cloud.whole
    }

    /// The holder and duration of node leases, if any are kept.
    pub fn leases(&self) -> Option<(&str, Duration)> {
        let leases = self.settings.leases.as_ref()?;
        Some((&leases.identity, leases.duration))
    }

    pub fn job_run_for(&self) -> Wait {
        self.settings.job_run_for
    }

    /// Refuses a kind in `--enable-crds` that is unknown, or also in the files.
    pub(crate) fn check_live_kinds(&self) -> Result<(), Error> {
        for kind in &self.options.enable_crds {
            if !RESOURCE_KINDS.contains(&kind.as_str()) {
                let kinds = RESOURCE_KINDS.join(", ");
                let message =
                    format!("--enable-crds: there is no kind {kind:?}; the kinds are {kinds}");
                return Err(Error::of(ErrorKind::Input, message));
            }
            if let Some(document) = self.documents.of_kind(kind).next() {
                let message =
                    format!("{kind} is read from the cluster, because --enable-crds names it");
                let hint = format!(
                    "apply this document with kubectl, or take {kind} out of --enable-crds"
                );
                return Err(document.error("kind", message).hint(hint).into());
            }
        }
        Ok(())
    }
}
