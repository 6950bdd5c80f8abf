//! Applying manifests. The first are written while the apiserver is still setting itself up.

use std::path::Path;
use std::time::Duration;

use futures::future::try_join_all;
use kwok_api::object::{self, has_condition, name, text};
use kwok_client::{Client, Method, PatchType, Request, Resource, wait_for};
use serde_json::{Value, json};

use super::milestones::Milestones;
use crate::error::{Context, bad_input};
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(20);
/// Discovery lags a little behind a new CRD.
const DISCOVERY_LIMIT: Duration = Duration::from_secs(30);
const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

pub(super) struct Installer<'a> {
    pub(super) client: &'a Client,
    pub(super) milestones: &'a Milestones,
    /// The part of the cluster that this holds up.
    pub(super) part: &'a str,
}

impl Installer<'_> {
    /// The apiserver creates these in the background, sometimes seconds after it is ready.
    pub(super) async fn system_namespaces(&self) -> Result<()> {
        let namespaces = Resource::cluster_scoped("v1", "Namespace", "namespaces");
        let each = SYSTEM_NAMESPACES.map(|name| self.ensure(&namespaces, "", name));
        try_join_all(each).await.map(drop)
    }

    /// Pods need it. The controller manager would create it, only later.
    pub(super) async fn default_account(&self) -> Result<()> {
        let accounts = Resource::namespaced("v1", "ServiceAccount", "serviceaccounts");
        self.ensure(&accounts, "default", "default").await
    }

    /// A stored batch: its CRDs side by side, then the rest in order.
    pub(super) async fn batch(&self, path: &Path) -> Result<()> {
        let objects: Vec<Value> = serde_json::from_slice(&fs_err::read(path)?)
            .context(format_args!("{} is damaged", path.display()))?;
        let is_crd = |object: &&Value| object["kind"] == Resource::crds().kind;
        let (crds, others): (Vec<_>, Vec<_>) = objects.iter().partition(is_crd);
        try_join_all(crds.into_iter().map(|crd| self.crd(crd))).await?;
        for object in others {
            self.apply(&self.resource_of(object).await?, object).await?;
        }
        Ok(())
    }

    /// Waits for an API version that a component serves. kubectl needs both it and its discovery.
    pub(super) async fn served(&self, api: &str) -> Result<()> {
        let group = |api: &str| api.split('/').next().map(str::to_owned);
        let check = || async {
            let not_yet = |error| format!("the apiserver does not answer for {api}: {error}");
            let request = Request::raw(Method::GET, format!("/apis/{api}"));
            self.client.send_raw(request).await.map_err(not_yet)?;
            let served = self.client.discover().await.map_err(not_yet)?;
            let is_listed = served
                .preferred()
                .any(|it| group(&it.api_version) == group(api))
                && served
                    .unavailable()
                    .iter()
                    .all(|(version, _)| version != api);
            is_listed
                .then_some(())
                .ok_or_else(|| format!("discovery does not list {api}"))
        };
        self.milestones.poll(self.part, POLL * 5, check).await
    }

    /// Repeats a request through the refusals of an apiserver that is starting. It asks for pauses of
    /// seconds, where milliseconds will do.
    async fn send_early(&self, request: Request, what: String) -> Result<()> {
        let attempt = || async {
            let readiness = Request::raw(Method::GET, "/readyz");
            let was_ready = self.client.send_raw(readiness).await.is_ok();
            let sent = match was_ready {
                true => self.client.send_retrying(request.clone()).await,
                false => self.client.send_raw(request.clone()).await,
            };
            match sent {
                Err(error) if error.is_already_exists() => Ok(Ok(())),
                // The webhook of another component, which is starting too.
                Err(error) if error.to_string().contains("failed calling webhook") => {
                    Err(format!("{what}: {error}"))
                }
                Err(error) if !was_ready => Err(format!("{what}: {error}")),
                sent => Ok(sent
                    .map(drop)
                    .map_err(|error| Error::from(error).during(&what))),
            }
        };
        self.milestones.poll(self.part, POLL * 2, attempt).await?
    }

    /// Creates an object that is no more than its name, unless it is there.
    async fn ensure(&self, resource: &Resource, namespace: &str, name: &str) -> Result<()> {
        let request = Request::create(resource, namespace, &json!({"metadata": {"name": name}}));
        let what = format!("cannot create the {} {name}", resource.kind);
        self.send_early(request, what).await
    }

    async fn apply(&self, resource: &Resource, object: &Value) -> Result<()> {
        let namespace = Some(object::namespace(object)).filter(|it| !it.is_empty());
        let (namespace, name) = (namespace.unwrap_or("default"), name(object));
        let request = Request::patch(resource, namespace, name, PatchType::Apply, object);
        let request = request.field_manager("kwokctl").query("force", true);
        let what = format!("cannot install the {} {name}", resource.kind);
        self.send_early(request, what).await
    }

    async fn crd(&self, crd: &Value) -> Result<()> {
        self.apply(&Resource::crds(), crd).await?;
        let is_established = || async {
            let request = Request::get(&Resource::crds(), "", name(crd));
            match self.client.send(request).await {
                Ok(stored) if has_condition(&stored, "Established") => Ok(()),
                Ok(_) => Err(format!("the CRD {} is not established", name(crd))),
                Err(error) => Err(format!("cannot read the CRD {}: {error}", name(crd))),
            }
        };
        self.milestones.poll(self.part, POLL, is_established).await
    }

    async fn resource_of(&self, object: &Value) -> Result<Resource> {
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let resolve = || async {
            let unserved = || bad_input(format!("the cluster serves no such kind in {version}"));
            self.client
                .resolve(version, kind)
                .await?
                .ok_or_else(unserved)
        };
        let resolved = wait_for(DISCOVERY_LIMIT, POLL * 10, resolve).await;
        resolved.map_err(|timed_out| {
            let last = timed_out.last.unwrap_or_else(|| self.milestones.too_slow());
            last.during(format_args!("cannot install a {kind}"))
        })
    }
}
