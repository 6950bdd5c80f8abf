//! Standing in for the controller manager during a new cluster's first second.

use std::time::Duration;

use kwok_api::kwokctl::policy::Role;
use kwok_api::object::{is_ready, items, name};
use kwok_client::{PatchType, Request, Resource};
use serde_json::json;
use tokio::time::sleep;

use crate::components::health::Probe;
use crate::{Cluster, Result};

const POLL: Duration = Duration::from_millis(20);
const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";

impl Cluster {
    /// Admission taints every new node, and the controller manager lifts the taint from those that are
    /// Ready. Until its controllers run, which can be a second after the apiserver is ready, this does.
    pub(super) async fn untaint_ready_nodes(&self) -> Result<()> {
        let components = self.component_set();
        let Some(manager) = components.first(Role::ControllerManager) else {
            return Ok(());
        };
        let (client, probe) = (self.client().await?, Probe::new(components, manager)?);
        while !probe.controllers_run().await {
            // Whatever fails here is left to the controller manager.
            let nodes = client
                .send(Request::list(&Resource::nodes(), "").query("limit", 100))
                .await
                .unwrap_or_default();
            for node in items(&nodes["items"]).iter().filter(|node| is_ready(node)) {
                let taints = items(&node["spec"]["taints"]).iter();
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
