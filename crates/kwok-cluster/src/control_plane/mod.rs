//! What serves a cluster's API. Nothing above this knows whether kwokctl runs it, or can reach its store.
//!
//! A [`Runtime`](crate::runtime::Runtime) says where single components run. A control plane may be made of
//! such components, or may belong to someone else, with only the simulator and the add-ons beside it.

pub(crate) mod existing;
mod kind;
pub(crate) mod ledger;
mod local;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use async_trait::async_trait;
use kwok_api::kwokctl::AddedOptions;
use kwok_api::kwokctl::policy::Role;
use kwok_api::progress::Reporter;
use kwok_client::EtcdAccess;

use crate::artifacts::Artifacts;
use crate::components::Components;
use crate::components::startup::Startup;
use crate::error::bad_input;
use crate::kubeconfig::Context;
use crate::names::EXISTING;
use crate::plan::inputs::Inputs;
use crate::plan::step::Step;
use crate::runtime::kind::Node;
use crate::{Layout, Result, files};

/// What `get kubeconfig` may vary.
#[derive(Clone, Debug)]
pub struct Access {
    /// `host` or `host:port`.
    pub host: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub user: String,
    pub groups: Vec<String>,
}

impl Access {
    /// `host` as it goes into a URL, with `port` unless it has its own.
    fn authority(host: &str, port: u16) -> Result<String> {
        let authority = match host.parse::<IpAddr>() {
            Ok(address) => SocketAddr::new(address, port).to_string(),
            Err(_) if host.contains(':') && !host.ends_with(']') => host.to_owned(),
            Err(_) => format!("{host}:{port}"),
        };
        if authority.contains('/') || url::Url::parse(&format!("https://{authority}")).is_err() {
            return Err(
                bad_input(format!("{host:?} is not a host")).hint("write it as HOST or HOST:PORT")
            );
        }
        Ok(authority)
    }
}

/// What [`ControlPlane::set_up`] works with.
pub(crate) struct SetUp<'a> {
    pub(crate) components: Components<'a>,
    pub(crate) artifacts: &'a Artifacts,
    /// The cluster's.
    pub(crate) id: &'a str,
    pub(crate) wait: Duration,
}

#[async_trait]
pub(crate) trait ControlPlane: Send + Sync {
    /// The built-in components that it has without us. They are not planned, and links to them hold.
    fn provided(&self) -> &'static [&'static str];

    /// Whether it is made of the components of this role, and so starts and stops them itself.
    fn includes(&self, role: Role) -> bool;

    /// Checks that one which exists already can be used, and gives its Kubernetes version.
    async fn probe(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// The steps that prepare its files.
    fn provision(&self, inputs: &Inputs) -> Vec<Step>;

    /// Does what it takes outside the cluster's directory, once that is filled and before the first start.
    /// After this, the administrator's kubeconfig is there.
    async fn set_up(&self, _set_up: &SetUp<'_>) -> Result<()> {
        Ok(())
    }

    /// The same as shell-like text.
    fn describe_set_up(&self, _components: Components<'_>) -> String {
        String::new()
    }

    /// Brings it up, and reports how far the API has come. It is dropped once the cluster is ready, so it
    /// may go on watching.
    async fn start(&self, startup: &Startup<'_>) -> Result<()>;

    /// The cluster is ready on new data, after its creation or a restore.
    async fn adopt_data(&self, _components: Components<'_>) -> Result<()> {
        Ok(())
    }

    /// Every other component has stopped.
    async fn stop(&self, components: Components<'_>) -> Result<()>;

    /// Fails if [`Self::withdraw`] could not even begin.
    async fn check_withdrawal(&self, _layout: &Layout) -> Result<()> {
        Ok(())
    }

    /// Removes the objects that we added to a control plane that lives on. No component is left.
    async fn withdraw(&self, _layout: &Layout, _reporter: &Reporter) -> Result<()> {
        Ok(())
    }

    /// Removes what [`Self::provision`] made. No component is left.
    async fn destroy(&self, layout: &Layout) -> Result<()>;

    /// The context for the user's own kubeconfig.
    fn admin_context(&self, components: Components<'_>) -> Result<Context>;

    /// Another name under which the user's kubeconfig gets that context.
    fn second_context_name(&self, _layout: &Layout) -> Option<String> {
        None
    }

    /// A context with its credentials inside.
    fn context_for(&self, components: Components<'_>, access: &Access) -> Result<Context>;

    /// `None` if its store is out of our reach.
    fn etcd(&self, components: Components<'_>) -> Option<EtcdAccess>;
}

/// The control plane of a cluster on the runtime of this name.
pub(crate) fn of_runtime(runtime: &str, layout: &Layout) -> Box<dyn ControlPlane> {
    match Node::of(runtime, layout) {
        Some(node) => Box::new(kind::Kind(node)),
        None if runtime == EXISTING => Box::<existing::Existing>::default(),
        None => Box::new(local::Local),
    }
}

/// The same for a cluster that is yet to be created.
pub(crate) fn for_new_cluster(
    runtime: &str,
    layout: &Layout,
    added: &AddedOptions,
) -> Result<Box<dyn ControlPlane>> {
    if runtime == EXISTING {
        return Ok(Box::new(existing::Existing::for_new_cluster(
            layout, added,
        )?));
    }
    let mut given = added.from_kubeconfig.iter().chain(&added.from_context);
    if given.any(|it| !it.is_empty()) {
        let message = format!(
            "--from-kubeconfig and --from-context are for the runtime existing, not {runtime}"
        );
        return Err(bad_input(message).hint("pass --runtime existing"));
    }
    Ok(of_runtime(runtime, layout))
}

/// Lets the simulator's port also take the certificate with which this authority's apiserver calls kubelets.
fn trust_kubelet_callers(layout: &Layout, authority: &[u8]) -> Result<()> {
    let path = layout.pki("kubelet-ca.crt");
    files::write_private(&path, [&fs_err::read(&path)?[..], authority].concat())
}
