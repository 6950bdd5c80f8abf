//! What commands would do, as shell-like text for `--dry-run`, and what they would fetch.

use kwok_api::kwokctl::KwokctlConfiguration;
use kwok_api::shell::{self, comment};

use super::create::{choose_ports, make_plan};
use super::{ClusterSpec, Deletion, inputs};
use crate::artifacts::Program;
use crate::backends::Backends;
use crate::names::PROGRAMS;
use crate::plan::needs;
use crate::plan::settings::Settings;
use crate::record::Record;
use crate::runtime::Isolation;
use crate::{Cluster, Layout, Provider, Result, ports};

impl Provider {
    pub async fn describe_create(&self, layout: &Layout, spec: &ClusterSpec) -> Result<String> {
        let checked = inputs::check(spec)?;
        if Record::read(layout)?.is_some() {
            let start = self.inspect(layout)?.describe_start();
            return Ok(format!(
                "# The cluster exists, so only what is stopped is started\n{start}"
            ));
        }
        let backends = Backends::select(&checked.settings, layout).await?;
        let artifacts = self.artifacts(layout, &checked.settings.options)?;
        let (programs, mut text) = backends.preview(&checked.settings, &artifacts).await?;
        // A real run picks at random. These are the same each time, so that two dry runs can be compared.
        let ports = choose_ports(layout, &checked.settings, |taken| {
            (1..=ports::HIGHEST)
                .rev()
                .filter(move |port| !taken.contains(port))
        })?;
        let plan = make_plan(layout, spec, &checked, &backends, &ports, &programs)?;
        plan.warnings
            .iter()
            .for_each(|warning| self.reporter.warn(warning));

        for directory in &plan.directories {
            text += &format!("mkdir -p {}\n", shell::path(directory));
        }
        text += &comment(format_args!(
            "Generate PKI to {}",
            layout.join("pki").display()
        ));
        for (path, content) in &plan.files {
            text += &shell::here_document(path, content);
        }
        for (path, server) in &plan.kubeconfigs {
            text += &comment(format_args!(
                "Save kubeconfig for {server} to {}",
                path.display()
            ));
        }
        text += &comment(format_args!(
            "Save cluster config to {}",
            layout.config_file().display()
        ));
        text.push_str(
            &backends.describe(&plan.config.components, |runtime, components| {
                runtime.describe_start(components)
            }),
        );
        let (crds, others): (Vec<_>, Vec<_>) = plan
            .manifests
            .iter()
            .partition(|object| object["kind"] == "CustomResourceDefinition");
        let kinds: Vec<&str> = crds
            .iter()
            .filter_map(|crd| crd["spec"]["names"]["kind"].as_str())
            .collect();
        if !kinds.is_empty() {
            text += &comment(format_args!("Init CRDs {}", kinds.join(",")));
        }
        for object in others {
            let [kind, name] = [&object["kind"], &object["metadata"]["name"]]
                .map(|text| text.as_str().unwrap_or_default());
            text += &comment(format_args!("Set up manifest for {kind} {name}"));
        }
        if let Some(nodes) = spec.nodes {
            text += &comment(format_args!("Scale resource node to {nodes} replicas"));
        }
        if let Some(kubeconfig) = &spec.kubeconfig {
            text += &comment(format_args!(
                "Add context {} to {}",
                layout.project(),
                kubeconfig.target().display()
            ));
        }
        Ok(text)
    }
}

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
        let others = deletion
            .kubeconfig
            .iter()
            .flat_map(|kubeconfig| kubeconfig.files());
        let files: std::collections::BTreeSet<_> =
            self.record.kubeconfigs.iter().chain(others).collect();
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
            .filter(|component| !PROGRAMS.contains(&component.name.as_str()));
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
    let settings = Settings::resolve(config.clone(), &[])?;
    let backends = Backends::select(&settings, layout).await?;
    let mut artifacts = vec![Artifact::Binary(needs::kubectl(&settings.options).url()?)];
    for (runtime, _, needs) in backends.needs(&settings) {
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
