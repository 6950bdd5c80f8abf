//! A cluster's runtime, together with the host for components that cannot run in it.

use std::collections::BTreeMap;

use kwok_api::kwokctl::{AddedOptions, Component, Options};

use crate::artifacts::{Artifacts, Need};
use crate::error::ErrorKind;
use crate::plan::needs::needs;
use crate::plan::settings::Settings;
use crate::runtime::binary::Binary;
use crate::runtime::{self, Program, Runtime};
use crate::{Error, Layout, Provider, Result};

pub(crate) type Programs = BTreeMap<String, Program>;

/// A backend, the names of its components, and what each needs.
type Needs<'a> = (&'a dyn Runtime, Vec<String>, Vec<Need>);

pub(crate) struct Backends {
    pub(crate) name: String,
    pub(crate) chosen: Box<dyn Runtime>,
    pub(crate) host: Binary,
}

impl Backends {
    pub(crate) fn open(name: &str, layout: &Layout) -> Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            chosen: runtime::open(name, layout)?,
            host: Binary::new(layout),
        })
    }

    /// The runtime that the user named, or else the first in the order of detection that answers.
    pub(crate) async fn select(
        options: &Options,
        added: &AddedOptions,
        layout: &Layout,
    ) -> Result<Self> {
        let implied = added.has_virtual_clock().then_some("binary");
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

    /// What each backend has to provide, and for which components.
    pub(crate) fn needs(&self, settings: &Settings) -> Result<[Needs<'_>; 2]> {
        let isolation = self.chosen.isolation();
        let (contained, mut native): (Vec<_>, Vec<_>) = needs(settings)?
            .into_iter()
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
        let mut programs = Programs::new();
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
        let (mut programs, mut text) = (Programs::new(), String::new());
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
