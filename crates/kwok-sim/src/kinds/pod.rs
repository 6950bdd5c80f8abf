//! Pods: each is judged by its node, has addresses, and takes room on that node.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use ipnet::IpNet;
use kwok_api::object;
use kwok_engine::kubelet::Resources;
use kwok_engine::{Finalizers, StageSet};
use serde_json::Value;
use tokio::sync::mpsc;

use super::kind::{Kind, UNSEEN};
use crate::addresses::PodAddresses;
use crate::context::Context;
use crate::nodes::Management;
use crate::play::{Step, Write};
use crate::settings::NodeSelection;

/// Kept for every pod, settled or not.
struct Pod {
    node: Arc<str>,
    created: i64,
    addresses: PodAddresses,
    requests: Resources,
    /// Its node has taken it on, or is about to say so.
    admitted: bool,
    ended: bool,
    deleting: bool,
}

pub(super) struct PodKind {
    /// Boxed, because up to half of a table's slots are empty.
    pods: HashMap<Arc<str>, Box<Pod>>,
    /// Oldest first.
    on_node: HashMap<Arc<str>, BTreeSet<(i64, Arc<str>)>>,
    context: Arc<Context>,
}

fn node_name(pod: &Value) -> &str {
    pod["spec"]["nodeName"].as_str().unwrap_or_default()
}

fn has_ended(status: &Value) -> bool {
    matches!(status["phase"].as_str(), Some("Succeeded" | "Failed"))
}

impl PodKind {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self {
            pods: HashMap::new(),
            on_node: HashMap::new(),
            context,
        }
    }

    fn keys_on(&self, node: &str) -> impl Iterator<Item = &Arc<str>> {
        let pods = self.on_node.get(node).into_iter().flatten();
        pods.map(|(_, key)| key)
    }
}

impl Kind for PodKind {
    fn parallelism(&self) -> usize {
        self.context.settings.pod_parallelism
    }

    fn field_selector(&self) -> Option<String> {
        Some(match &self.context.settings.selection {
            NodeSelection::Single(name) => format!("spec.nodeName={name}"),
            _ => "spec.nodeName!=".to_owned(),
        })
    }

    fn ready_to_list(&self) -> BoxFuture<'static, ()> {
        let nodes = self.context.nodes.clone();
        async move { nodes.ready_for_pods().await }.boxed()
    }

    /// Returns the pods that need a new address because of this one.
    fn observe(&mut self, key: &Arc<str>, object: &Value) -> Vec<Arc<str>> {
        let pod = self.pods.entry(key.clone()).or_insert_with(|| {
            let name = node_name(object);
            let node = self
                .on_node
                .get_key_value(name)
                .map_or_else(|| name.into(), |(name, _)| name.clone());
            let created = object::created(object).as_second();
            self.on_node
                .entry(Arc::clone(&node))
                .or_default()
                .insert((created, key.clone()));
            let requests = Resources::default();
            Box::new(Pod {
                node,
                created,
                addresses: PodAddresses::default(),
                requests,
                admitted: false,
                ended: false,
                deleting: false,
            })
        });
        let status = &object["status"];
        pod.admitted |= !status["startTime"].is_null() || status["phase"] == "Running";
        pod.ended = has_ended(status);
        pod.deleting = object::is_deleting(object);
        pod.requests = Resources::requests(object);
        let is_anothers = || {
            let management = self.context.nodes.management(&pod.node);
            matches!(
                management,
                Management::Unselected | Management::LeasedByAnother
            )
        };
        (self.context.nodes.addresses).observe_pod(key, &mut pod.addresses, object, is_anothers)
    }

    fn forget(&mut self, key: &Arc<str>) {
        let Some((key, pod)) = self.pods.remove_entry(key) else {
            return;
        };
        self.context.nodes.addresses.forget_pod(&key, pod.addresses);
        if let Some(neighbours) = self.on_node.get_mut(&pod.node) {
            neighbours.remove(&(pod.created, key));
            if neighbours.is_empty() {
                self.on_node.remove(&pod.node);
            }
        }
    }

    fn addresses_for(&mut self, key: &str, blocks: &[IpNet]) -> Vec<String> {
        let key = self.pods.get_key_value(key).map(|(key, _)| key.clone());
        let Some((pod, key)) = key.and_then(|key| Some((self.pods.get_mut(&key)?, key))) else {
            return Vec::new();
        };
        let addresses = &self.context.nodes.addresses;
        let address_in = |block: &IpNet| {
            addresses
                .for_pod(&key, &mut pod.addresses, *block)
                .to_string()
        };
        blocks.iter().map(address_in).collect()
    }

    /// Replaces an address that the pod has lost.
    fn repair(&mut self, key: &Arc<str>, object: &Value, _awaits_stage: bool) -> Option<Write> {
        let held = &mut self.pods.get_mut(key)?.addresses;
        let status = (self.context.nodes.addresses).corrected_status(key, held, object);
        // Written as the kubelet, because the model leaves alone what a stage has written.
        status.map(Write::KubeletStatus)
    }

    fn node_of<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        Some(self.pods.get(key).map_or("", |pod| &pod.node))
    }

    fn node_changes(&self) -> mpsc::UnboundedReceiver<Arc<str>> {
        self.context.nodes.changes()
    }

    fn on_node(&self, node: &Arc<str>) -> Vec<Arc<str>> {
        self.keys_on(node).cloned().collect()
    }

    fn kubelet_writes(&mut self, key: &str, status: &Value) {
        if let Some(pod) = self.pods.get_mut(key) {
            pod.admitted |= !has_ended(status);
        }
    }

    fn used_beside(&self, key: &str) -> Resources {
        let others = self
            .keys_on(self.node_of(key).unwrap_or_default())
            .filter(|other| ***other != *key)
            .filter_map(|other| self.pods.get(other));
        let mut used = Resources::default();
        others
            .filter(|pod| pod.admitted && !pod.ended)
            .for_each(|pod| used.add(&pod.requests));
        used
    }

    fn may_need_release(&self, key: &str) -> bool {
        self.pods.get(key).is_some_and(|pod| pod.deleting)
    }

    /// With its node gone, no stage will ever take the stages' finalizers off a deleted pod.
    fn release_orphan(&self, pod: &Value, stages: &StageSet) -> Option<Vec<Step>> {
        let ours = object::is_deleting(pod).then(|| stages.finalizers())?;
        let mut remove = object::finalizers(pod);
        remove.retain(|name| ours.contains(name));
        (!remove.is_empty()).then(|| {
            let edit = Finalizers {
                remove,
                ..Finalizers::default()
            };
            vec![
                Step::WithoutNode(node_name(pod).to_owned()),
                Step::Write(Write::Finalizers(edit)),
            ]
        })
    }

    fn why_unmanaged(&self, pod: &Value, management: Option<Management>) -> String {
        match (node_name(pod), management) {
            ("", _) => {
                "it is not scheduled to a node; `kubectl describe` shows the scheduler's reason"
                    .to_owned()
            }
            (_, None) => UNSEEN.to_owned(),
            (node, Some(management)) => format!("its node {node} {}", management.describe()),
        }
    }

    fn addresses_in_use(&self) -> usize {
        match self.pods.is_empty() {
            true => 0,
            false => self.context.nodes.addresses.held_by_pods(),
        }
    }
}
