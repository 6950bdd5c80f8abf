//! What is kept for every pod beyond its entry: its node, its addresses and what it asks of the node.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ipnet::IpNet;
use kwok_api::object;
use kwok_engine::kubelet::Resources;
use serde_json::Value;

use crate::addresses::PodAddresses;
use crate::nodes::{Nodes, Standing};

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

/// Empty in the controllers of other kinds.
pub(super) struct Pods {
    /// Boxed, because up to half of a table's slots are empty.
    pods: HashMap<Arc<str>, Box<Pod>>,
    /// Oldest first.
    on_node: HashMap<Arc<str>, BTreeSet<(i64, Arc<str>)>>,
    nodes: Arc<Nodes>,
}

pub(super) fn node_name(pod: &Value) -> &str {
    pod["spec"]["nodeName"].as_str().unwrap_or_default()
}

pub(super) fn has_ended(status: &Value) -> bool {
    matches!(status["phase"].as_str(), Some("Succeeded" | "Failed"))
}

impl Pods {
    pub(super) fn new(nodes: Arc<Nodes>) -> Self {
        Self {
            pods: HashMap::new(),
            on_node: HashMap::new(),
            nodes,
        }
    }

    /// Returns the pods that need a new address because of this one.
    pub(super) fn observe(&mut self, key: &Arc<str>, object: &Value) -> Vec<Arc<str>> {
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
            let standing = self.nodes.standing(&pod.node);
            matches!(standing, Standing::Unselected | Standing::LeasedByAnother)
        };
        (self.nodes.addresses).observe_pod(&mut pod.addresses, object, is_anothers)
    }

    pub(super) fn forget(&mut self, key: &str) {
        let Some((key, pod)) = self.pods.remove_entry(key) else {
            return;
        };
        self.nodes.addresses.forget_pod(&key, pod.addresses);
        if let Some(neighbours) = self.on_node.get_mut(&pod.node) {
            neighbours.remove(&(pod.created, key));
            if neighbours.is_empty() {
                self.on_node.remove(&pod.node);
            }
        }
    }

    /// The pod's address in the family of each block, the same every time.
    pub(super) fn addresses_for(&mut self, key: &str, blocks: &[IpNet]) -> Vec<String> {
        let key = self.pods.get_key_value(key).map(|(key, _)| key.clone());
        let Some((pod, key)) = key.and_then(|key| Some((self.pods.get_mut(&key)?, key))) else {
            return Vec::new();
        };
        let addresses = &self.nodes.addresses;
        let address_in = |block: &IpNet| {
            addresses
                .for_pod(&key, &mut pod.addresses, *block)
                .to_string()
        };
        blocks.iter().map(address_in).collect()
    }

    /// If the pod shows an address that it has lost, its status with a new one.
    pub(super) fn corrected_status(&mut self, key: &Arc<str>, object: &Value) -> Option<Value> {
        let held = &mut self.pods.get_mut(key)?.addresses;
        self.nodes.addresses.corrected_status(key, held, object)
    }

    pub(super) fn node_of(&self, key: &str) -> Option<&str> {
        self.pods.get(key).map(|pod| &*pod.node)
    }

    pub(super) fn admit(&mut self, key: &str) {
        if let Some(pod) = self.pods.get_mut(key) {
            pod.admitted = true;
        }
    }

    /// What the node's other live pods ask of it.
    pub(super) fn used_beside(&self, key: &str, node: &str) -> Resources {
        let others = self
            .on_node(node)
            .filter(|other| ***other != *key)
            .filter_map(|other| self.pods.get(other));
        let mut used = Resources::default();
        others
            .filter(|pod| pod.admitted && !pod.ended)
            .for_each(|pod| used.add(&pod.requests));
        used
    }

    pub(super) fn on_node(&self, node: &str) -> impl Iterator<Item = &Arc<str>> {
        self.on_node
            .get(node)
            .into_iter()
            .flatten()
            .map(|(_, key)| key)
    }

    pub(super) fn is_deleting(&self, key: &str) -> bool {
        self.pods.get(key).is_some_and(|pod| pod.deleting)
    }

    pub(super) fn addresses_in_use(&self) -> usize {
        match self.pods.is_empty() {
            true => 0,
            false => self.nodes.addresses.held_by_pods(),
        }
    }
}
