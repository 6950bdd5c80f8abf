//! The objects that a cluster starts with. They are written while the apiserver is still setting itself up.

use std::time::Duration;

use futures::future::try_join_all;
use kwok_client::{Client, PatchType, Request, Resource};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::error::Context;
use crate::health::http_client;
use crate::names::CONTROLLER_MANAGER;
use crate::plan::MANIFESTS;
use crate::{Cluster, Error, Result};

const POLL: Duration = Duration::from_millis(20);
const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];
const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";

impl Cluster {
    pub(super) async fn install(&self) -> Result<()> {
        let client = self.client().await?;
        let path = self.layout.join(MANIFESTS);
        let manifests: Vec<Value> = serde_json::from_slice(&fs_err::read(&path)?)
            .context(format_args!("{} is damaged", path.display()))?;
        let (crds, others): (Vec<_>, Vec<_>) = manifests
            .iter()
            .partition(|object| object["kind"] == Resource::crds().kind);
        // The apiserver creates these in the background, sometimes seconds after it is ready.
        let namespaces = Resource::cluster_scoped("v1", "Namespace", "namespaces");
        try_join_all(SYSTEM_NAMESPACES.map(|name| ensure(&client, &namespaces, "", name))).await?;
        let objects = async {
            try_join_all(crds.into_iter().map(|crd| install_crd(&client, crd))).await?;
            for object in others {
                install_object(&client, object).await?;
            }
            Ok(())
        };
        tokio::try_join!(objects, self.admit_pods(&client)).map(drop)
    }

    /// Pods need the default ServiceAccount. The controller manager would create it, only later.
    async fn admit_pods(&self, client: &Client) -> Result<()> {
        if self.component(CONTROLLER_MANAGER).is_err() {
            return Ok(());
        }
        let accounts = Resource::namespaced("v1", "ServiceAccount", "serviceaccounts");
        ensure(client, &accounts, "default", "default").await
    }

    /// Admission taints every new node, and the controller manager lifts the taint from those that are
    /// Ready. Until its controllers run, which can be a second after the apiserver is ready, this does.
    pub(super) async fn untaint_ready_nodes(&self) -> Result<()> {
        let Ok(manager) = self.component(CONTROLLER_MANAGER) else {
            return Ok(());
        };
        let (client, http) = (self.client().await?, http_client(&self.layout, manager)?);
        while !Self::controllers_run(manager, &http).await {
            // Whatever fails here is left to the controller manager.
            let nodes = client
                .send(Request::list(&Resource::nodes(), "").query("limit", 100))
                .await
                .unwrap_or_default();
            for node in nodes["items"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|node| has_condition(node, "Ready"))
            {
                let taints = node["spec"]["taints"].as_array().into_iter().flatten();
                let (lifted, kept): (Vec<_>, Vec<_>) =
                    taints.partition(|taint| taint["key"] == NOT_READY_TAINT);
                if !lifted.is_empty() {
                    let patch = json!({"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": kept}});
                    let _ = client
                        .send_raw(Request::patch(
                            &Resource::nodes(),
                            "",
                            name(node),
                            PatchType::Merge,
                            &patch,
                        ))
                        .await;
                }
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn has_condition(object: &Value, kind: &str) -> bool {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
}

/// Repeats a request through the refusals of an apiserver that is starting. It asks for pauses of
/// seconds, where milliseconds will do.
async fn send_early(client: &Client, request: Request) -> Result<(), kwok_client::Error> {
    loop {
        let was_ready = client
            .send_raw(Request::raw(kwok_client::Method::GET, "/readyz"))
            .await
            .is_ok();
        let sent = if was_ready {
            client.send_retrying(request.clone()).await
        } else {
            client.send_raw(request.clone()).await
        };
        match sent {
            Err(error) if !was_ready && !error.is_already_exists() => sleep(POLL * 2).await,
            sent => return sent.map(drop),
        }
    }
}

/// Creates an object that is no more than its name, unless it is there.
async fn ensure(client: &Client, resource: &Resource, namespace: &str, name: &str) -> Result<()> {
    match send_early(
        client,
        Request::create(resource, namespace, &json!({"metadata": {"name": name}})),
    )
    .await
    {
        Err(error) if !error.is_already_exists() => {
            Err(error).context(format_args!("cannot create the {} {name}", resource.kind))
        }
        _ => Ok(()),
    }
}

async fn apply(client: &Client, resource: &Resource, object: &Value) -> Result<()> {
    let namespace = object["metadata"]["namespace"]
        .as_str()
        .unwrap_or("default");
    let request = Request::patch(resource, namespace, name(object), PatchType::Apply, object);
    let applied = send_early(
        client,
        request.field_manager("kwokctl").query("force", true),
    )
    .await;
    applied.context(format_args!(
        "cannot install the {} {}",
        resource.kind,
        name(object)
    ))
}

async fn install_crd(client: &Client, crd: &Value) -> Result<()> {
    apply(client, &Resource::crds(), crd).await?;
    let request = Request::get(&Resource::crds(), "", name(crd));
    while !has_condition(
        &client.send(request.clone()).await.unwrap_or_default(),
        "Established",
    ) {
        sleep(POLL).await;
    }
    Ok(())
}

async fn install_object(client: &Client, object: &Value) -> Result<()> {
    let [version, kind] =
        ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
    // Discovery lags a little behind a new CRD.
    for _ in 0..150 {
        if let Ok(Some(resource)) = client.resolve(version, kind).await {
            return apply(client, &resource, object).await;
        }
        sleep(POLL * 10).await;
    }
    Err(Error::new(format!(
        "cannot install a {kind}: the cluster serves no such kind in {version}"
    )))
}
