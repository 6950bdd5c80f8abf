//! What the simulator knows of every node, shared by the controllers and the lease controller.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ipnet::IpNet;
use kwok_api::{addresses, object};
use kwok_engine::kubelet::{self, NodeState};
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use crate::addresses::Addresses;
use crate::settings::{Endpoint, NodeSelection, Settings};

#[derive(Debug, PartialEq)]
pub(crate) struct Node {
    pub uid: String,
    pub selected: bool,
    pub stopped: bool,
    pub strict: bool,
    /// As its pods report them: one per family.
    pub ips: Vec<String>,
    has_internal_ip: bool,
    /// Every address that it shows, each once.
    addresses: Vec<IpAddr>,
    pub pod_blocks: Vec<IpNet>,
    /// The names of the volumes that are attached to it.
    pub volumes: Box<[Box<str>]>,
    pub state: NodeState,
}

impl Node {
    fn read(node: &Value, selection: &NodeSelection) -> Self {
        let mut shown: Vec<_> = addresses::of_node(node).collect();
        shown.sort();
        shown.dedup();
        Self {
            uid: object::uid(node).to_owned(),
            selected: selection.selects(node),
            stopped: kubelet::is_stopped(node),
            strict: kubelet::is_strict(node),
            ips: kubelet::host_ips(node),
            has_internal_ip: addresses::internal_ip(node).is_some(),
            addresses: shown,
            pod_blocks: addresses::pod_blocks(node).collect(),
            volumes: (object::items(&node["status"]["volumesAttached"]).iter())
                .map(|volume| object::text(&volume["name"]).into())
                .collect(),
            state: NodeState::of(node),
        }
    }
}

/// A change of a node that matters to pods that have settled on it.
#[derive(Clone, Copy)]
pub(crate) enum News {
    /// It shuts down or reboots.
    StopsPods,
    Resized,
    VolumesChanged,
}

/// Who holds a node's lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Holder {
    #[default]
    Nobody,
    Us,
    Another,
}

/// Whether we play a node and its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Management {
    Absent,
    Unselected,
    Stopped,
    /// Selected, and we are about to take its lease.
    Acquiring,
    LeasedByAnother,
    Managed,
}

impl Management {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Absent => "does not exist",
            Self::Unselected => "is not picked by the simulator's --manage options",
            Self::Stopped => "has the annotation kwok.sim/kubelet: stopped",
            Self::Acquiring => "has no lease yet",
            Self::LeasedByAnother => "is leased by another simulator",
            Self::Managed => "is managed",
        }
    }
}

/// Nodes are listed first, then leases, then pods: each is judged by the ones before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Startup {
    Begun,
    NodesListed,
    LeasesListed,
}

#[derive(Default)]
struct Table {
    nodes: HashMap<Arc<str>, (Arc<Node>, Holder)>,
    /// Addresses that we chose for nodes, and they do not show yet.
    given: HashMap<Arc<str>, IpAddr>,
    /// What other instances of our group have had their nodes advertise.
    peer_endpoints: Vec<Endpoint>,
    listeners: Vec<mpsc::UnboundedSender<Arc<str>>>,
    news_listeners: Vec<mpsc::UnboundedSender<(Arc<str>, News)>>,
}

pub(crate) struct Nodes {
    table: Mutex<Table>,
    pub addresses: Addresses,
    selection: NodeSelection,
    leases: bool,
    /// `--node-ip`, or empty.
    kubelet_ip: String,
    /// `--cidr`.
    default_blocks: Vec<IpNet>,
    startup: watch::Sender<Startup>,
    services_known: watch::Sender<bool>,
    minor_version: AtomicU32,
}

impl Nodes {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            table: Mutex::default(),
            addresses: Addresses::new(settings.endpoint.ip.parse().ok()),
            selection: settings.selection.clone(),
            leases: settings.leases.is_some(),
            kubelet_ip: settings.endpoint.ip.clone(),
            default_blocks: settings.pod_blocks.clone(),
            startup: watch::Sender::new(Startup::Begun),
            services_known: watch::Sender::new(false),
            minor_version: AtomicU32::new(0),
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Names each node whose management or UID changes from now on.
    pub(crate) fn changes(&self) -> mpsc::UnboundedReceiver<Arc<str>> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.table().listeners.push(sender);
        receiver
    }

    pub(crate) fn news(&self) -> mpsc::UnboundedReceiver<(Arc<str>, News)> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.table().news_listeners.push(sender);
        receiver
    }

    /// That of the cluster's Kubernetes, or 0 while it is not known.
    pub(crate) fn minor_version(&self) -> u32 {
        self.minor_version.load(Ordering::Relaxed)
    }

    pub(crate) fn set_minor_version(&self, minor: u32) {
        self.minor_version.store(minor, Ordering::Relaxed);
    }

    pub(crate) fn observe(&self, name: &Arc<str>, object: &Value) {
        let node = Node::read(object, &self.selection);
        let mut table = self.table();
        let (known, holder) = match table.nodes.get(name) {
            Some((known, holder)) => (Some(known.clone()), *holder),
            None => (None, Holder::Nobody),
        };
        if known.as_deref() == Some(&node) {
            return;
        }
        let mut before = (known.as_ref()).map_or_else(Vec::new, |known| known.addresses.clone());
        if node.has_internal_ip {
            before.extend(table.given.remove(name));
        }
        (self.addresses).replace(("Node", name), &before, &node.addresses);
        if known.is_none()
            && node.pod_blocks.is_empty()
            && matches!(self.selection, NodeSelection::Single(_))
        {
            tracing::warn!(
                "Node {name} has no podCIDR, and --manage-single-node sees no other node's pods; \
                 give this instance a --cidr that no other uses"
            );
        }
        let news = known.iter().flat_map(|known| {
            [
                (node.state.stops_pods_since(&known.state)).then_some(News::StopsPods),
                (node.state.resized_since(&known.state)).then_some(News::Resized),
                (node.volumes != known.volumes).then_some(News::VolumesChanged),
            ]
        });
        for news in news.flatten() {
            (table.news_listeners).retain(|listener| listener.send((name.clone(), news)).is_ok());
        }
        let noticeable = known.is_none_or(|known| {
            (&known.uid, known.selected, known.stopped) != (&node.uid, node.selected, node.stopped)
        });
        table.nodes.insert(name.clone(), (Arc::new(node), holder));
        if noticeable {
            table.announce(name);
        }
    }

    pub(crate) fn forget(&self, name: &Arc<str>) {
        let mut table = self.table();
        if let Some((node, _)) = table.nodes.remove(name) {
            let mut before = node.addresses.clone();
            before.extend(table.given.remove(name));
            self.addresses.replace(("Node", name), &before, &[]);
            table.announce(name);
        }
    }

    /// `--node-ip`, or else the node's own InternalIP, or else the one that it is to get.
    pub(crate) fn internal_ip(&self, name: &str) -> Option<String> {
        if !self.kubelet_ip.is_empty() {
            return Some(self.kubelet_ip.clone());
        }
        let Table { nodes, given, .. } = &mut *self.table();
        let (name, (node, _)) = nodes.get_key_value(name)?;
        if node.has_internal_ip {
            return node.ips.first().cloned();
        }
        let address = given.entry(name.clone()).or_insert_with(|| {
            let block = node.pod_blocks.first().or(self.default_blocks.first());
            let family = block.map_or(Ipv4Addr::UNSPECIFIED.into(), IpNet::addr);
            self.addresses.give_to_node(name, family)
        });
        Some(address.to_string())
    }

    /// What the node's pods show as their host's addresses. They may start before it shows any.
    pub(crate) fn host_ips(&self, name: &str) -> Vec<String> {
        match self.get(name) {
            Some(node) if !node.ips.is_empty() => node.ips.clone(),
            _ => self.internal_ip(name).into_iter().collect(),
        }
    }

    /// Nodes without a podCIDR take from one block, whichever instance plays them.
    pub(crate) fn expect_peers(&self) {
        self.addresses.expect_rivals(&self.default_blocks);
    }

    pub(crate) fn add_peer_endpoint(&self, endpoint: Endpoint) {
        let known = &mut self.table().peer_endpoints;
        if !known.contains(&endpoint) {
            known.push(endpoint);
        }
    }

    pub(crate) fn find_peer_endpoint(&self, fits: impl Fn(&Endpoint) -> bool) -> Option<Endpoint> {
        let table = self.table();
        table.peer_endpoints.iter().find(|it| fits(it)).cloned()
    }

    pub(crate) fn set_holder(&self, name: &Arc<str>, holder: Holder) {
        let mut table = self.table();
        if let Some((_, known)) = table.nodes.get_mut(name)
            && std::mem::replace(known, holder) != holder
        {
            table.announce(name);
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Node>> {
        self.table().nodes.get(name).map(|(node, _)| node.clone())
    }

    pub(crate) fn management(&self, name: &str) -> Management {
        self.table()
            .nodes
            .get(name)
            .map_or(Management::Absent, |(node, holder)| {
                self.judge(node, *holder)
            })
    }

    fn judge(&self, node: &Node, holder: Holder) -> Management {
        match holder {
            _ if !node.selected => Management::Unselected,
            _ if node.stopped => Management::Stopped,
            Holder::Nobody if self.leases => Management::Acquiring,
            Holder::Another => Management::LeasedByAnother,
            Holder::Nobody | Holder::Us => Management::Managed,
        }
    }

    pub(crate) fn managed(&self) -> Vec<Arc<str>> {
        let table = self.table();
        let managed = table
            .nodes
            .iter()
            .filter(|(_, (node, holder))| self.judge(node, *holder) == Management::Managed);
        managed.map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn reach(&self, stage: Startup) {
        self.startup.send_replace(if self.leases {
            stage
        } else {
            Startup::LeasesListed
        });
    }

    pub(crate) async fn reached(&self, stage: Startup) {
        // The sender is ours, so the channel cannot close.
        let _ = self
            .startup
            .subscribe()
            .wait_for(|reached| *reached >= stage)
            .await;
    }

    pub(crate) fn services_are_known(&self) {
        self.services_known.send_replace(true);
    }

    /// Returns once everything that pods are judged by has been listed.
    pub(crate) async fn ready_for_pods(&self) {
        self.reached(Startup::LeasesListed).await;
        let _ = (self.services_known.subscribe().wait_for(|known| *known)).await;
    }
}

impl Table {
    fn announce(&mut self, name: &Arc<str>) {
        self.listeners
            .retain(|listener| listener.send(name.clone()).is_ok());
    }
}
