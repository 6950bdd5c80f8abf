//! The containers, volumes and network that are a cluster's own.

use futures::future::join_all;
use kwok_api::ErrorKind;
use kwok_api::kwokctl::Component;

use super::Containers;
use super::replies::{Container, Labels};
use super::spec::{self, OWNER, Spec};
use crate::{Error, Result};

impl Containers {
    pub(super) fn owns(&self, labels: &Labels) -> bool {
        labels.get(OWNER) == Some(&spec::owner(&self.layout))
    }

    /// The container that has the component's name, whoever made it.
    pub(super) async fn named_like(&self, component: &str) -> Result<Option<Container>> {
        self.info().await?;
        let container = self
            .engine
            .inspect(&self.layout.container(component))
            .await?;
        Ok(container.map(|container| Container::parse(&container, jiff::Timestamp::now())))
    }

    pub(super) async fn container(&self, component: &str) -> Result<Option<Container>> {
        Ok(self
            .named_like(component)
            .await?
            .filter(|container| self.owns(&container.labels)))
    }

    async fn ensure_network(&self) -> Result<()> {
        let _lock = self.network_lock.lock().await;
        let name = self.layout.project();
        match self.engine.network_labels(&name).await? {
            None => {
                self.engine
                    .create_network(&name, &spec::cluster_labels(&self.layout, self.dialect))
                    .await
            }
            Some(labels) if labels.contains_key(OWNER) && !self.owns(&labels) => {
                Err(self.name_is_taken("network", &name))
            }
            // One that the user made beforehand is used, and left.
            Some(_) => Ok(()),
        }
    }

    fn owner_label(&self) -> String {
        format!("{OWNER}={}", spec::owner(&self.layout))
    }

    /// The names of the cluster's engine volumes.
    pub(super) async fn volumes(&self) -> Result<Vec<String>> {
        let mut names = self.engine.list_volumes(&self.owner_label()).await?;
        // These get removed, so an engine's filter is not the only guard.
        names.retain(|name| name.starts_with(&self.layout.container("")));
        Ok(names)
    }

    /// Makes what a container needs before it can be created.
    pub(super) async fn prepare(&self, component: &Component, spec: &Spec) -> Result<()> {
        spec::link_mounts(&self.layout, component, self.dialect)?;
        for name in spec.volumes() {
            let known = self.volumes().await?;
            if !known.iter().any(|known| known == name) {
                let labels = spec::cluster_labels(&self.layout, self.dialect);
                self.engine.create_volume(name, &labels).await?;
            }
        }
        self.ensure_network().await
    }

    pub(super) fn name_is_taken(&self, kind: &str, name: &str) -> Error {
        Error::of(
            ErrorKind::AlreadyExists,
            format!(
                "the {kind} {name} exists and does not belong to the cluster in {}",
                self.layout.dir().display()
            ),
        )
        .hint(format!(
            "choose another --name, or remove it with `{} {kind} rm {name}`",
            self.dialect.executable
        ))
    }

    /// Returns whether there was nothing to remove.
    pub(super) async fn sweep(&self) -> Result<bool> {
        let containers = self.engine.list(&self.owner_label()).await?;
        join_all(containers.iter().map(|id| self.engine.remove(id)))
            .await
            .into_iter()
            .collect::<Result<()>>()?;
        let volumes = self.volumes().await?;
        for volume in &volumes {
            self.engine.remove_volume(volume).await?;
        }
        let network = self.layout.project();
        let has_network = self
            .engine
            .network_labels(&network)
            .await?
            .is_some_and(|labels| self.owns(&labels));
        if has_network {
            self.engine.remove_network(&network).await?;
        }
        Ok(containers.is_empty() && volumes.is_empty() && !has_network)
    }
}
