//! A cluster's runtime, together with the host for components that cannot run in it.

use std::collections::BTreeMap;

use kwok_api::kwokctl::{AddedOptions, Component, Options};

use crate::artifacts::{Artifacts, Need};
use crate::error::ErrorKind;
use crate::names::{CONTROL_PLANE, EXISTING};
use crate::plan::needs::needs;
use crate::plan::settings::Settings;
use crate::runtime::binary::Binary;
use crate::runtime::kind::{Node, StaticPods};
use crate::runtime::{self, Program, Runtime};
use crate::{Error, Layout, Provider, Result};

pub(crate) type Programs = BTreeMap<String, Program>;

/// A backend, the names of its components, and what each needs.
type Needs<'a> = (&'a dyn Runtime, Vec<String>, Vec<Need>);

pub(crate) struct Backends {
    pub(crate) name: String,
    pub(crate) chosen: Box<dyn Runtime>,
    pub(crate) host: Binary,
    /// Under kind.
    pub(crate) node: Option<Node>,
}

impl Backends {
    pub(crate) fn open(name: &str, layout: &Layout) -> Result<Self> {
        let node = Node::of(name, layout);
        let chosen: Box<dyn Runtime> = match node.clone() {
            Some(node) => Box::new(StaticPods::open(node)?),
            None if name == EXISTING => Box::new(Binary::new(layout)),
            None => runtime::open(name, layout)?,
        };
        Ok(Self {
            name: name.to_owned(),
            chosen,
            node,
            host: Binary::new(layout),
        })
    }

    /// The runtime that the user named, or else the first in the order of detection that answers.
    pub(crate) async fn select(
        options: &Options,
        added: &AddedOptions,
        layout: &Layout,
    ) -> Result<Self> {
        let implied = added.from_kubeconfig.as_ref().map(|_| EXISTING);
        let implied = implied.or(added.has_virtual_clock().then_some("binary"));
        if let Some(name) = options.runtime.as_deref().or(implied) {
            return Self::open(name, layout);
        }
        let mut tried = String::new();
        for name in &options.clone().with_defaults().runtimes.unwrap_or_default() {
            let attempt = async {
                let backends = Self::open(name, layout)?;
                backends.chosen.probe().await.map(|_| backends)
            };
            match attempt.await {
                Ok(backends) => return Ok(backends),
                Err(error) => tried.push_str(&format!("\n  - {name}: {error}")),
            }
        }
        Err(Error::of(
            ErrorKind::Unreachable,
            format!("no runtime is available. Tried:{tried}"),
        )
        .hint("pass --runtime binary"))
    }

    /// Has every component start as a member of the cluster's virtual clock.
    pub(crate) fn join_clock(&mut self, layout: &Layout, provider: &Provider) {
        let on_clock = || Binary::on_clock(layout, provider);
        (self.chosen, self.host) = (Box::new(on_clock()), on_clock());
    }

    pub(crate) fn of(&self, component: &Component) -> &dyn Runtime {
        if component.on_host {
            &self.host
        } else {
            &*self.chosen
        }
    }

    fn comes_with_node(&self, component: &str) -> bool {
        self.node.is_some() && CONTROL_PLANE.contains(&component)
    }

    /// Of those that come with a kind node, only the versions are known.
    fn programs_of_node(&self, settings: &Settings) -> Result<Programs> {
        let mut programs = Programs::new();
        for (name, need) in needs(settings)? {
            if self.comes_with_node(&name) {
                let version = Some(need.request.release_version()?);
                programs.insert(
                    name,
                    Program {
                        version,
                        ..Program::default()
                    },
                );
            }
        }
        Ok(programs)
    }

    /// What each backend has to provide, and for which components.
    pub(crate) fn needs(&self, settings: &Settings) -> Result<[Needs<'_>; 2]> {
        let isolation = self.chosen.isolation();
        let (contained, mut native): (Vec<_>, Vec<_>) = needs(settings)?
            .into_iter()
            .filter(|(name, _)| !self.comes_with_node(name))
            .partition(|(name, _)| settings.is_contained(&isolation, name));
        native.retain(|(name, _)| settings.fetches(name));
        Ok([
            (&*self.chosen, contained),
            (&self.host as &dyn Runtime, native),
        ]
        .map(|(runtime, needs)| {
            let (names, needs) = needs.into_iter().unzip();
            (runtime, names, needs)
        }))
    }

    pub(crate) async fn provide(
        &self,
        settings: &Settings,
        artifacts: &Artifacts,
    ) -> Result<Programs> {
        let mut programs = self.programs_of_node(settings)?;
        for (runtime, names, needs) in self.needs(settings)? {
            programs.extend(
                names
                    .into_iter()
                    .zip(runtime.provide(&needs, artifacts).await?),
            );
        }
        Ok(programs)
    }

    pub(crate) async fn preview(
        &self,
        settings: &Settings,
        artifacts: &Artifacts,
    ) -> Result<(Programs, String)> {
        let (mut programs, mut text) = (self.programs_of_node(settings)?, String::new());
        for (runtime, names, needs) in self.needs(settings)? {
            let (provided, description) = runtime.preview(&needs, artifacts).await?;
            programs.extend(names.into_iter().zip(provided));
            text.push_str(&description);
        }
        Ok((programs, text))
    }

    /// Joins what each backend says about its own components.
    pub(crate) fn describe(
        &self,
        components: &[Component],
        describe: fn(&dyn Runtime, &[Component]) -> String,
    ) -> String {
        let (native, others): (Vec<_>, Vec<_>) = components
            .iter()
            .cloned()
            .partition(|component| component.on_host);
        describe(&*self.chosen, &others) + &describe(&self.host, &native)
    }

    pub(crate) async fn destroy(&self) -> Result<()> {
        self.host.destroy().await?;
        self.chosen.destroy().await
    }
}
