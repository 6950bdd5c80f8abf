//! Pods: each is judged by its node, has addresses, and takes room on that node.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::task::{self, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use ipnet::IpNet;
use jiff::Timestamp;
use kwok_api::object;
use kwok_engine::kubelet::{
    self, HostPort, Input, Need, Neighbours, Outcome, Resources, Ruling, Surroundings,
};
use kwok_engine::{Finalizers, StageSet};
use serde_json::Value;
use tokio::sync::mpsc;

use super::kind::{Kind, UNSEEN};
use super::pod_sources::Sources;
use crate::addresses::PodAddresses;
use crate::context::Context;
use crate::nodes::{Management, News};
use crate::play::{Step, Write};
use crate::settings::NodeSelection;

/// From this minor version on, a kubelet that restarts keeps its containers ready.
const KEEPS_READINESS: u32 = 35;

/// Kept for every pod, settled or not.
struct Pod {
    node: Arc<str>,
    created: i64,
    addresses: PodAddresses,
    /// As set aside on its node.
    requests: Resources,
    ports: Box<[HostPort]>,
    /// Its node has taken it on, or is about to say so.
    admitted: bool,
    ended: bool,
    deleting: bool,
    /// As of its last step.
    strict: bool,
    /// Its kubelet has been stopped since its last step.
    lost_kubelet: bool,
}

pub(super) struct PodKind {
    /// Boxed, because up to half of a table's slots are empty.
    pods: HashMap<Arc<str>, Box<Pod>>,
    /// Oldest first.
    on_node: HashMap<Arc<str>, BTreeSet<(i64, Arc<str>)>>,
    /// The nodes and keys of those whose resize waits for room.
    growing: BTreeSet<(Arc<str>, Arc<str>)>,
    /// The last status of each mirror pod whose successor has yet to show it.
    earlier_mirrors: HashMap<Box<str>, Value>,
    sources: Sources,
    node_news: mpsc::UnboundedReceiver<(Arc<str>, News)>,
    woken: VecDeque<Arc<str>>,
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
            growing: BTreeSet::new(),
            earlier_mirrors: HashMap::new(),
            sources: Sources::new(context.clone()),
            node_news: context.nodes.news(),
            woken: VecDeque::new(),
            context,
        }
    }

    fn keys_on(&self, node: &str) -> impl Iterator<Item = &Arc<str>> {
        let pods = self.on_node.get(node).into_iter().flatten();
        pods.map(|(_, key)| key)
    }

    fn neighbours(&self, key: &str) -> Neighbours {
        let others = self
            .keys_on(self.node_of(key).unwrap_or_default())
            .filter(|other| ***other != *key)
            .filter_map(|other| self.pods.get(other));
        let mut neighbours = Neighbours::default();
        for pod in others.filter(|pod| pod.admitted && !pod.ended) {
            neighbours.used.add(&pod.requests);
            neighbours.ports.extend_from_slice(&pod.ports);
        }
        neighbours
    }

    fn room_changed(&mut self, node: &Arc<str>) {
        if !self.growing.is_empty() {
            let on_node = self
                .growing
                .range((node.clone(), "".into())..)
                .take_while(|(other, _)| other == node);
            self.woken.extend(on_node.map(|(_, key)| key.clone()));
        }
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
            Box::new(Pod {
                node,
                created,
                addresses: PodAddresses::default(),
                requests: Resources::default(),
                ports: HostPort::of(&object["spec"]),
                admitted: false,
                ended: false,
                deleting: false,
                strict: false,
                lost_kubelet: false,
            })
        });
        let status = &object["status"];
        pod.admitted |= !status["startTime"].is_null() || status["phase"] == "Running";
        let requests = Resources::allocated(&object["spec"], status);
        let frees_room = pod.ended != has_ended(status) || pod.requests != requests;
        (pod.ended, pod.requests) = (has_ended(status), requests);
        pod.deleting = object::is_deleting(object);
        if object::has_condition(object, "PodResizePending") {
            self.growing.insert((pod.node.clone(), key.clone()));
        } else if !self.growing.is_empty() {
            self.growing.remove(&(pod.node.clone(), key.clone()));
        }
        if !self.earlier_mirrors.is_empty() && pod.admitted && !pod.deleting {
            self.earlier_mirrors.remove(&**key);
        }
        let is_anothers = || {
            let management = self.context.nodes.management(&pod.node);
            matches!(
                management,
                Management::Unselected | Management::LeasedByAnother
            )
        };
        let displaced = (self.context.nodes.addresses).observe_pod(
            key,
            &mut pod.addresses,
            object,
            is_anothers,
        );
        if frees_room {
            let node = pod.node.clone();
            self.room_changed(&node);
        }
        displaced
    }

    fn forget(&mut self, key: &Arc<str>) {
        let Some((key, pod)) = self.pods.remove_entry(key) else {
            return;
        };
        self.context.nodes.addresses.forget_pod(&key, pod.addresses);
        self.sources.release(&key);
        self.growing.remove(&(pod.node.clone(), key.clone()));
        self.room_changed(&pod.node);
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
        let held = &mut self
            .pods
            .get_mut(key)
            .filter(|_| !kubelet::is_held(object))?
            .addresses;
        let status = (self.context.nodes.addresses).corrected_status(key, held, object);
        // Written as the kubelet, because the model leaves alone what a stage has written.
        status.map(Write::KubeletStatus)
    }

    fn node_of<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        Some(self.pods.get(key).map_or("", |pod| &pod.node))
    }

    fn is_on_nodes(&self) -> bool {
        true
    }

    fn node_changes(&self) -> mpsc::UnboundedReceiver<Arc<str>> {
        self.context.nodes.changes()
    }

    fn on_node(&self, node: &Arc<str>) -> Vec<Arc<str>> {
        self.keys_on(node).cloned().collect()
    }

    fn poll_news(&mut self, cx: &mut task::Context<'_>) -> Poll<Arc<str>> {
        while let Poll::Ready(Some((node, news))) = self.node_news.poll_recv(cx) {
            match news {
                News::StopsPods => {
                    let live = self
                        .keys_on(&node)
                        .filter(|key| self.pods.get(*key).is_some_and(|pod| !pod.ended));
                    self.woken.extend(live.cloned().collect::<Vec<_>>());
                }
                News::Resized => self.room_changed(&node),
                News::VolumesChanged => {
                    let asking = (self.keys_on(&node)).filter(|key| self.sources.is_asked_by(key));
                    self.woken.extend(asking.cloned().collect::<Vec<_>>());
                }
            }
        }
        self.sources.poll(cx, &mut self.woken);
        self.woken.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    fn rule(&mut self, _key: &str, pod: &Value, _now: Timestamp) -> Ruling {
        let is_held = kubelet::is_held(pod) && !object::is_deleting(pod);
        Ruling {
            waiting_for: is_held.then_some(kubelet::HELD),
            ..Ruling::default()
        }
    }

    fn step_kubelet(&mut self, key: &str, input: Input<'_>, blocks: &[IpNet]) -> Outcome {
        let context = self.context.clone();
        // Offline there is no real node to hold the pod against, nor a cluster with the objects that it needs.
        let is_live = context.observer.is_none();
        let node = context.nodes.get(node_name(input.pod)).filter(|_| is_live);
        let earlier_mirror = self.earlier_mirrors.get(key).cloned();
        let lost_kubelet = self.pods.get(key).is_some_and(|pod| pod.lost_kubelet);
        let (this, has_asked) = (RefCell::new(&mut *self), Cell::new(false));
        let look_up = |need: Need<'_>| {
            has_asked.set(true);
            let attached = node.as_ref().map_or(&[][..], |node| &node.volumes);
            this.borrow_mut().sources.look_up(key, need, attached)
        };
        let around = Surroundings {
            node: node.as_ref().map(|node| &node.state),
            neighbours: Some(&|| this.borrow().neighbours(key)),
            look_up: is_live.then_some(&look_up),
            kubelet_restarted: lost_kubelet && context.nodes.minor_version() < KEEPS_READINESS,
            earlier_mirror: earlier_mirror.as_ref(),
        };
        let outcome = kubelet::step_among(input, around, &mut || {
            this.borrow_mut().addresses_for(key, blocks)
        });
        if !has_asked.get() {
            self.sources.release(key);
        }
        if let Some(pod) = self.pods.get_mut(key) {
            pod.strict = input.step.strict || input.node.strict;
            pod.lost_kubelet &= outcome.status.is_some();
        }
        outcome
    }

    fn kubelet_writes(
        &mut self,
        key: &str,
        object: &Value,
        status: Option<&Value>,
    ) -> Option<Step> {
        let pod = self.pods.get_mut(key)?;
        pod.lost_kubelet = false;
        if let Some(status) = status {
            // So that two pods cannot both grow into the same room.
            if pod.admitted && !has_ended(status) {
                let held = Resources::allocated(&object["spec"], status);
                pod.requests.raise_to(&held);
            }
            pod.admitted |= !has_ended(status);
            return None;
        }
        let goes_now = object::finalizers(object).is_empty() && !object::is_removed(object);
        if !(pod.strict && kubelet::is_mirror(object) && goes_now && pod.admitted && !pod.ended) {
            return None;
        }
        let node = self.context.nodes.get(&pod.node)?;
        if !object["status"]["startTime"].is_null() {
            self.earlier_mirrors
                .insert(key.into(), object["status"].clone());
        }
        Some(Step::Successor(kubelet::next_mirror(object, &node.uid)))
    }

    fn kubelet_stopped(&mut self, key: &str) {
        if let Some(pod) = self.pods.get_mut(key) {
            pod.lost_kubelet = true;
        }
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
