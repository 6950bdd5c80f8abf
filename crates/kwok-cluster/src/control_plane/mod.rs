//! What serves a cluster's API. Nothing above this knows whether kwokctl runs it, or can reach its store.
//!
//! A [`Runtime`](crate::runtime::Runtime) says where single components run. A control plane may be made of
//! such components, or may belong to someone else, with only the simulator and the add-ons beside it.

mod local;

use async_trait::async_trait;
use kwok_api::kwokctl::policy::Role;
use kwok_client::EtcdAccess;

use crate::components::Components;
use crate::components::startup::Startup;
use crate::kubeconfig::Entry;
use crate::plan::inputs::Inputs;
use crate::plan::step::Step;
use crate::{Layout, Result};

/// What `get kubeconfig` may vary.
#[derive(Clone, Debug)]
pub struct Access {
    /// `host` or `host:port`.
    pub host: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub user: String,
    pub groups: Vec<String>,
}

#[async_trait]
pub(crate) trait ControlPlane: Send + Sync {
    /// The built-in components that it has without us. They are not planned, and links to them hold.
    fn provided(&self) -> &'static [&'static str];

    /// Whether it is made of the components of this role, and so starts and stops them itself.
    fn includes(&self, role: Role) -> bool;

    /// The steps that prepare it. They leave the administrator's kubeconfig in the cluster's directory.
    fn provision(&self, inputs: &Inputs) -> Vec<Step>;

    /// Brings it up, and reports how far the API has come. It is dropped once the cluster is ready, so it
    /// may go on watching.
    async fn start(&self, startup: &Startup<'_>) -> Result<()>;

    /// Every other component has stopped.
    async fn stop(&self, components: Components<'_>) -> Result<()>;

    /// Removes what [`Self::provision`] made. No component is left.
    async fn destroy(&self, layout: &Layout) -> Result<()>;

    /// The context for the user's own kubeconfig.
    fn admin_context(&self, components: Components<'_>) -> Result<Entry>;

    /// A context with its credentials inside.
    fn context_for(&self, components: Components<'_>, access: &Access) -> Result<Entry>;

    /// `None` if its store is out of our reach.
    fn etcd(&self, components: Components<'_>) -> Option<EtcdAccess>;
}

/// The control plane of a cluster on the runtime of this name. Each of today's runtimes runs its own.
pub(crate) fn of_runtime(_runtime: &str) -> Box<dyn ControlPlane> {
    Box::new(local::Local)
}
