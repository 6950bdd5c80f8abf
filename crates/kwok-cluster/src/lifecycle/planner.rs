//! From what was asked for to the steps of a creation: the one way for a dry run, a rehearsal and a real run.

use std::collections::{BTreeMap, BTreeSet};

use super::inputs::{self, Checked};
use super::spec::ClusterSpec;
use crate::backends::{Backends, Programs};
use crate::control_plane::{self, ControlPlane};
use crate::error::{ErrorKind, bad_input};
use crate::plan::add_ons::Catalog;
use crate::plan::host::Host;
use crate::plan::inputs::Inputs;
use crate::plan::network::{HostPorts, LOOPBACK, port_requests};
use crate::plan::selection::Platform;
use crate::plan::step::Step;
use crate::plan::{self, Plan, placement};
use crate::record::Record;
use crate::runtime::Isolation;
use crate::{Error, Layout, Result, ports};

pub(super) struct Planner<'a> {
    layout: &'a Layout,
    spec: &'a ClusterSpec,
    pub(super) checked: Checked,
    pub(super) backends: Backends,
    pub(super) control_plane: Box<dyn ControlPlane>,
}

impl<'a> Planner<'a> {
    /// Chooses the runtime, and checks the configuration against it.
    pub(super) async fn new(layout: &'a Layout, spec: &'a ClusterSpec) -> Result<Self> {
        let backends =
            Backends::select(&spec.config.options, &spec.additions.options, layout).await?;
        let control_plane =
            control_plane::for_new_cluster(&backends.name, layout, &spec.additions.options)?;
        Self::beside(control_plane, backends, layout, spec)
    }

    pub(super) fn on(
        backends: Backends,
        layout: &'a Layout,
        spec: &'a ClusterSpec,
    ) -> Result<Self> {
        let control_plane = control_plane::of_runtime(&backends.name, layout);
        Self::beside(control_plane, backends, layout, spec)
    }

    pub(super) fn beside(
        control_plane: Box<dyn ControlPlane>,
        backends: Backends,
        layout: &'a Layout,
        spec: &'a ClusterSpec,
    ) -> Result<Self> {
        let platform = Platform {
            add_ons: &Catalog::of(layout.work_dir())?,
            has_containers: backends.chosen.isolation() != Isolation::None,
            provided: control_plane.provided(),
        };
        let mut placed = spec.clone();
        let (options, added) = (&mut placed.config.options, &spec.additions.options);
        let warnings = placement::configure(&backends.name, layout, options, added)?;
        let mut checked = inputs::check(&placed, &platform)?;
        checked.settings.warnings.extend(warnings);
        Ok(Self {
            layout,
            spec,
            checked,
            backends,
            control_plane,
        })
    }

    /// Shows mistakes before the first file is made, and before a long download.
    pub(super) fn rehearse(&self) -> Result<()> {
        let layout = self.layout;
        let has_files = std::fs::read_dir(layout.dir()).is_ok_and(|mut it| it.next().is_some());
        if has_files && Record::read(layout)?.is_none() {
            let message = format!("{} exists and is not a cluster", layout.dir().display());
            return Err(Error::of(ErrorKind::AlreadyExists, message)
                .hint("move it away, or use another --name"));
        }
        match self.choose_ports(|taken| ports::free(LOOPBACK, taken)) {
            // A twin of this command may have taken the ports since we looked, for this very cluster.
            Err(_) if Record::read(layout)?.is_some() => Ok(()),
            ports => self.plan(&ports?, &Programs::new()).map(drop),
        }
    }

    /// With every step of the creation.
    pub(super) fn plan(&self, ports: &HostPorts, programs: &Programs) -> Result<Plan> {
        let (spec, checked) = (self.spec, &self.checked);
        let inputs = Inputs {
            layout: self.layout,
            settings: &checked.settings,
            runtime: &self.backends.name,
            isolation: &self.backends.chosen.isolation(),
            host: &Host::detect(),
            ports,
            programs,
            audit_policy: checked.audit_policy.as_ref(),
            scheduler_config: checked.scheduler_config.as_ref(),
            documents: &spec.documents,
            manifests: &spec.manifests,
            verbosity: spec.verbosity,
        };
        let mut plan = plan::plan(&inputs, self.control_plane.provision(&inputs))?;
        if spec.owner.is_some() {
            plan.steps.insert(0, Step::StartReaper);
        }
        plan.steps
            .extend([Step::SetUp, Step::Start, Step::Populate, Step::AddContext]);
        Ok(plan)
    }

    /// Checks the ports that the user chose, and takes the others from `candidates`.
    pub(super) fn choose_ports<I: Iterator<Item = u16>>(
        &self,
        candidates: impl FnOnce(BTreeSet<u16>) -> I,
    ) -> Result<HostPorts> {
        let settings = &self.checked.settings;
        let (requests, reserved) = (port_requests(settings), ports::reserved(self.layout)?);
        let mut chosen = BTreeMap::new();
        for request in &requests {
            let (component, Some(port)) = (request.component, request.chosen) else {
                continue;
            };
            if let Some(other) = chosen.insert(port, component) {
                return Err(bad_input(format!(
                    "port {port} is given to both {other} and {component}"
                )));
            }
            ports::check_free(request.address, port, component).map_err(|error| match reserved
                .get(&port)
            {
                Some(cluster) => error.hint(format!(
                    "the cluster \"{cluster}\" has it; stop that one, or choose another port"
                )),
                None => error,
            })?;
        }
        ports::check_free(settings.bind_address, 0, "the cluster")?;
        let mut candidates = candidates(reserved.into_keys().chain(chosen.into_keys()).collect());
        let mut ports = HostPorts::new();
        for request in requests {
            let port = request.chosen.or_else(|| candidates.next());
            let port = port.ok_or_else(|| Error::of(ErrorKind::Io, "there is no free port"))?;
            ports.insert((request.component.to_owned(), request.in_container), port);
        }
        Ok(ports)
    }
}
