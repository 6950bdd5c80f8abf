//! What commands would do, as shell-like text for `--dry-run`, and what they would fetch.

use kwok_api::kwokctl::KwokctlConfiguration;
use kwok_api::shell::{self, comment};

use super::delete::Deletion;
use crate::artifacts::Program;
use crate::backends::Backends;
use crate::control_plane;
use crate::names::{ADDED_BY, BUILT_IN};
use crate::plan::add_ons::Catalog;
use crate::plan::needs;
use crate::plan::selection::Platform;
use crate::plan::settings::Settings;
use crate::runtime::{Isolation, kind};
use crate::{Cluster, Layout, Result};
use kwok_api::kwokctl::Additions;

impl Cluster {
    pub fn describe_start(&self) -> String {
        self.backends
            .describe(self.components(), |runtime, components| {
                runtime.describe_start(components)
            })
    }

    pub fn describe_stop(&self) -> String {
        let reversed: Vec<_> = self.components().iter().rev().cloned().collect();
        self.backends.describe(&reversed, |runtime, components| {
            runtime.describe_stop(components)
        })
    }

    pub fn describe_delete(&self, deletion: &Deletion) -> String {
        let mut text = self
            .backends
            .describe(self.components(), |runtime, components| {
                runtime.describe_destroy(components)
            });
        if self.is_foreign() {
            let label = format!("{ADDED_BY}={}", self.id());
            text += &comment(format_args!("Delete the objects with the label {label}"));
        }
        let files = std::collections::BTreeSet::from_iter(deletion.files(&self.record));
        for file in files.into_iter().filter(|_| !deletion.keep_contexts) {
            text += &comment(format_args!(
                "Remove context {} from {}",
                self.layout.project(),
                file.display()
            ));
        }
        text + &format!("rm -rf {}\n", shell::path(self.layout.dir()))
    }

    /// The configuration that it was created from, as far as it decides what to fetch.
    pub fn artifact_config(&self) -> KwokctlConfiguration {
        let own = self
            .components()
            .iter()
            .filter(|component| !BUILT_IN.contains(&component.name.as_str()))
            .filter(|component| !component.name.starts_with(crate::names::ROUTER))
            .filter(|component| self.component_set().policy(component).program.is_none());
        KwokctlConfiguration {
            options: self.options().clone(),
            components: own.cloned().collect(),
            ..Default::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Artifact {
    /// A URL, or the path that the user gave.
    Binary(String),
    Image(String),
}

/// What a cluster of this configuration fetches. The simulator is not among them unless the user named one.
pub async fn list_artifacts(
    layout: &Layout,
    config: &KwokctlConfiguration,
) -> Result<Vec<Artifact>> {
    list_artifacts_with(layout, config, &Additions::default()).await
}

/// The same, with the programs that the components' policies name.
#[doc(hidden)]
pub async fn list_artifacts_with(
    layout: &Layout,
    config: &KwokctlConfiguration,
    additions: &Additions,
) -> Result<Vec<Artifact>> {
    let backends = Backends::select(&config.options, &additions.options, layout).await?;
    let platform = Platform {
        add_ons: &Catalog::of(layout.work_dir())?,
        has_containers: backends.chosen.isolation() != Isolation::None,
        provided: control_plane::of_runtime(&backends.name, layout).provided(),
    };
    let settings = Settings::resolve(config.clone(), additions, &[], &platform)?;
    let mut artifacts = vec![Artifact::Binary(needs::kubectl(&settings.options).url()?)];
    if backends.node.is_some() {
        artifacts.push(Artifact::Binary(
            kind::kind_program(&settings.options)?.url()?,
        ));
        artifacts.push(Artifact::Image(kind::node_image(&settings.options)?));
    }
    for (runtime, _, needs) in backends.needs(&settings)? {
        for need in needs {
            let has_binary = need.request.location.is_some();
            let wants_image =
                runtime.isolation() != Isolation::None && (need.image.is_some() || !has_binary);
            match need.image_name()?.filter(|_| wants_image) {
                Some(image) => artifacts.push(Artifact::Image(image)),
                None if need.request.program == Program::SIMULATOR && !has_binary => {}
                None => artifacts.push(Artifact::Binary(need.request.url()?)),
            }
        }
    }
    artifacts.sort();
    artifacts.dedup();
    Ok(artifacts)
}
