//! Nodes: each version goes into the table that pods and leases are judged by.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use kwok_client::{Method, Request};
use kwok_engine::kubelet::{self, Ruling};
use kwok_engine::{Patch, PatchType, StageSet};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::kind::Kind;
use super::node_addresses;
use crate::context::Context;
use crate::nodes::Startup;
use crate::play::Write;
use crate::reader::named;
use crate::settings::NodeSelection;

const VERSION_RETRY: Duration = Duration::from_secs(5);

pub(super) struct NodeKind {
    context: Arc<Context>,
    /// Those whose annotations have held their stages back, until they have recovered.
    overruled: BTreeSet<Box<str>>,
    /// The cluster's minor version, until it is known.
    version: Option<BoxFuture<'static, u32>>,
    /// Those seen meanwhile that declare no features.
    undeclared: BTreeSet<Arc<str>>,
}

impl NodeKind {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self {
            overruled: BTreeSet::new(),
            version: Some(minor_version(context.clone()).boxed()),
            undeclared: BTreeSet::new(),
            context,
        }
    }
}

fn declares_nothing(node: &Value) -> bool {
    node["status"]["declaredFeatures"].is_null()
}

/// The version whose API the cluster serves, or 0 if it does not tell. Nothing waits for this.
async fn minor_version(context: Arc<Context>) -> u32 {
    context.nodes.reached(Startup::NodesListed).await;
    let reply = loop {
        let request = Request::raw(Method::GET, "/version");
        match context.client.send_retrying(request).await {
            Err(error) if error.is_transient() => tokio::time::sleep(VERSION_RETRY).await,
            reply => break reply,
        }
    };
    let version: Value = (reply
        .ok()
        .and_then(|reply| serde_json::from_slice(&reply).ok()))
    .unwrap_or_default();
    let minor = |field: &str| version[field].as_str()?.trim_end_matches('+').parse().ok();
    minor("emulationMinor")
        .or_else(|| minor("minor"))
        .unwrap_or(0)
}

impl Kind for NodeKind {
    fn parallelism(&self) -> usize {
        self.context.settings.node_parallelism
    }

    fn field_selector(&self) -> Option<String> {
        match &self.context.settings.selection {
            NodeSelection::Single(name) => Some(named(name)),
            _ => None,
        }
    }

    fn first_list_ended(&self) {
        self.context.nodes.reach(Startup::NodesListed);
    }

    fn stages_in_force(&self, stages: &StageSet) {
        if stages.stages().is_empty() {
            tracing::warn!(
                hint = "apply the built-in ones, which `kwokctl stage show node kubelet` prints, or pass --stages node,kubelet",
                "No Node stage is in force, so nodes will not turn Ready"
            );
        }
    }

    fn observe(&mut self, key: &Arc<str>, node: &Value) -> Vec<Arc<str>> {
        self.context.nodes.observe(key, node);
        if self.version.is_some() && declares_nothing(node) {
            self.undeclared.insert(key.clone());
        }
        Vec::new()
    }

    fn forget(&mut self, key: &Arc<str>) {
        self.context.nodes.forget(key);
        self.overruled.remove(&**key);
    }

    fn node_of<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        Some(key)
    }

    fn is_on_nodes(&self) -> bool {
        true
    }

    fn node_changes(&self) -> mpsc::UnboundedReceiver<Arc<str>> {
        self.context.nodes.changes()
    }

    fn on_node(&self, node: &Arc<str>) -> Vec<Arc<str>> {
        vec![node.clone()]
    }

    fn plans_while_acquiring(&self) -> bool {
        true
    }

    fn repair(&mut self, _key: &Arc<str>, node: &Value, awaits_stage: bool) -> Option<Write> {
        let Context {
            nodes, settings, ..
        } = &*self.context;
        let addresses = node_addresses::repair(node, awaits_stage, nodes, settings);
        let features = kubelet::declared_features(nodes.minor_version());
        let declaration = || Patch {
            r#type: PatchType::Merge,
            body: json!({"status": {"declaredFeatures": features}}),
            subresource: Some("status".into()),
            user: None,
        };
        let lacks_features =
            !features.is_empty() && declares_nothing(node) && !kubelet::is_held(node);
        addresses
            .or_else(|| lacks_features.then(declaration))
            .map(Write::Patch)
    }

    fn poll_news(&mut self, cx: &mut task::Context<'_>) -> Poll<Arc<str>> {
        if let Some(version) = &mut self.version {
            let minor = task::ready!(version.poll_unpin(cx));
            self.version = None;
            self.context.nodes.set_minor_version(minor);
            if kubelet::declared_features(minor).is_empty() {
                self.undeclared = BTreeSet::new();
            }
        }
        self.undeclared
            .pop_first()
            .map_or(Poll::Pending, Poll::Ready)
    }

    fn rule(&mut self, key: &str, node: &Value, now: Timestamp) -> Ruling {
        let has_lease = self.context.settings.leases.is_some();
        let ruling = kubelet::rule_node(node, now, self.overruled.contains(key), has_lease);
        if ruling.waiting_for.is_some() {
            self.overruled.insert(key.into());
        } else if ruling.status.is_none() {
            self.overruled.remove(key);
        }
        ruling
    }
}
