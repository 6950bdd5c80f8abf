//! The entry points as they were released, adapted to [`Provider`]. They take the running executable as the launcher.
#![allow(deprecated)]

use std::sync::Arc;
use std::time::Duration;

use kwok_api::kwokctl::KwokctlConfiguration;
use serde_json::Value;

use crate::artifacts::{self, Progress};
use crate::components::flag;
use crate::components::health::base_url;
use crate::kubeconfig::UserKubeconfig;
use crate::names::SIMULATOR;
use crate::{Cluster, ClusterSpec, Created, Deletion, Identity, Layout, Locked, Provider, Result};

/// What the user asked for.
#[deprecated = "use the crate `kwok`"]
#[derive(Clone, Debug, Default)]
pub struct Creation {
    pub config: KwokctlConfiguration,
    pub documents: Vec<Value>,
    pub manifests: Vec<Value>,
    pub kubeconfig: Option<UserKubeconfig>,
    pub owner: Option<Identity>,
    pub nodes: Option<u64>,
    pub verbosity: i32,
    pub wait: Duration,
}

fn spec(creation: &Creation) -> ClusterSpec {
    ClusterSpec {
        config: creation.config.clone(),
        documents: creation.documents.clone(),
        manifests: creation.manifests.clone(),
        kubeconfig: creation.kubeconfig.clone(),
        owner: creation.owner.clone(),
        nodes: creation.nodes,
        verbosity: creation.verbosity,
        wait: creation.wait,
        ..ClusterSpec::default()
    }
}

fn provider(progress: Arc<dyn Progress>) -> Provider {
    Provider {
        launcher: std::env::current_exe().ok(),
        reporter: artifacts::reporter(progress),
    }
}

/// `populate` runs once a new cluster is ready; if it fails, so does the creation.
#[deprecated = "use the crate `kwok`"]
pub async fn create(
    layout: &Layout,
    creation: &Creation,
    progress: Arc<dyn Progress>,
    populate: impl AsyncFnOnce(&Cluster) -> Result<()>,
) -> Result<Created> {
    let spec = spec(creation);
    provider(progress).create(layout, &spec, populate).await
}

#[deprecated = "use the crate `kwok`"]
pub async fn describe_create(
    layout: &Layout,
    creation: &Creation,
    progress: Arc<dyn Progress>,
) -> Result<String> {
    let spec = spec(creation);
    provider(progress).describe_create(layout, &spec).await
}

/// Whether there was such a cluster.
#[deprecated = "use the crate `kwok`"]
pub async fn delete(
    layout: &Layout,
    deletion: &Deletion,
    progress: Arc<dyn Progress>,
) -> Result<bool> {
    provider(progress).delete(layout, deletion).await
}

/// Finishes or undoes whatever an interrupted command left, unless that command is still at work.
#[deprecated = "use the crate `kwok`"]
pub async fn settle(layout: &Layout, progress: &Arc<dyn Progress>) -> Result<()> {
    provider(Arc::clone(progress)).settle(layout).await
}

impl Cluster {
    /// Opens a cluster, after finishing or undoing whatever an interrupted command left half done.
    #[deprecated = "use the crate `kwok`"]
    pub async fn open(layout: &Layout, progress: Arc<dyn Progress>) -> Result<Self> {
        provider(progress).open(layout).await
    }

    /// Opens a cluster as it is, for a dry run: an interrupted command is not recovered from.
    #[deprecated = "use the crate `kwok`"]
    pub fn inspect(layout: &Layout, progress: Arc<dyn Progress>) -> Result<Self> {
        provider(progress).inspect(layout)
    }
}

impl Locked {
    /// Waits for any other command that is changing the cluster.
    #[deprecated = "use the crate `kwok`"]
    pub async fn open(layout: &Layout, progress: Arc<dyn Progress>) -> Result<Self> {
        provider(progress).lock(layout).await
    }
}

/// How a cluster's simulator is set up.
#[deprecated = "use the crate `kwok`"]
#[derive(Clone, Debug)]
pub struct Simulator {
    /// What nodes give as their Hostname address.
    pub node_name: String,
    /// What nodes give as their kubelet port.
    pub node_port: u16,
    /// Where a host process reaches it, such as `http://127.0.0.1:32001`.
    pub url: String,
    /// 0 when leases are off.
    pub lease_seconds: u64,
    pub lease_identity: String,
}

impl Cluster {
    /// `None` if the simulator is disabled.
    #[deprecated = "use the crate `kwok`"]
    pub fn simulator(&self) -> Option<Simulator> {
        let component = self.component(SIMULATOR).ok()?;
        Some(Simulator {
            node_name: flag(component, "node-name")?.to_owned(),
            node_port: flag(component, "node-port")?.parse().ok()?,
            url: base_url(component)?,
            lease_seconds: flag(component, "node-lease-duration-seconds")?
                .parse()
                .ok()?,
            lease_identity: flag(component, "lease-identity")?.to_owned(),
        })
    }
}
