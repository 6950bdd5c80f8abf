//! What the simulator knows of every node, shared by the controllers and the lease keeper.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ipnet::IpNet;
use kwok_engine::kubelet::{self, Resources};
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use crate::object;
use crate::settings::NodeSelection;

#[derive(Debug, PartialEq)]
pub(crate) struct Node {
    pub uid: String,
    pub selected: bool,
    pub stopped: bool,
    pub strict: bool,
    pub ips: Vec<String>,
    pub pod_blocks: Vec<IpNet>,
    pub allocatable: Resources,
}

impl Node {
    fn read(node: &Value, selection: &NodeSelection) -> Self {
        let spec = &node["spec"];
        let listed = object::items(&spec["podCIDRs"]);
        let blocks = if listed.is_empty() {
            std::slice::from_ref(&spec["podCIDR"])
        } else {
            listed
        };
        Self {
            uid: object::uid(node).to_owned(),
            selected: selection.selects(node),
            stopped: kubelet::is_stopped(node),
            strict: kubelet::is_strict(node),
            ips: kubelet::host_ips(node),
            pod_blocks: blocks
                .iter()
                .filter_map(|block| block.as_str()?.parse().ok())
                .collect(),
            allocatable: Resources::allocatable(node),
        }
    }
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
pub(crate) enum Standing {
    Absent,
    Unselected,
    Stopped,
    /// Selected, and we are about to take its lease.
    Acquiring,
    LeasedByAnother,
    Managed,
}

impl Standing {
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
    listeners: Vec<mpsc::UnboundedSender<Arc<str>>>,
}

pub(crate) struct Nodes {
    table: Mutex<Table>,
    selection: NodeSelection,
    leases: bool,
    startup: watch::Sender<Startup>,
}

impl Nodes {
    pub(crate) fn new(selection: NodeSelection, leases: bool) -> Self {
        Self {
            table: Mutex::default(),
            selection,
            leases,
            startup: watch::Sender::new(Startup::Begun),
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Names each node whose standing or UID changes from now on.
    pub(crate) fn changes(&self) -> mpsc::UnboundedReceiver<Arc<str>> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.table().listeners.push(sender);
        receiver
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
        if table.nodes.remove(name).is_some() {
            table.announce(name);
        }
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

    pub(crate) fn standing(&self, name: &str) -> Standing {
        self.table()
            .nodes
            .get(name)
            .map_or(Standing::Absent, |(node, holder)| self.judge(node, *holder))
    }

    fn judge(&self, node: &Node, holder: Holder) -> Standing {
        match holder {
            _ if !node.selected => Standing::Unselected,
            _ if node.stopped => Standing::Stopped,
            Holder::Nobody if self.leases => Standing::Acquiring,
            Holder::Another => Standing::LeasedByAnother,
            Holder::Nobody | Holder::Us => Standing::Managed,
        }
    }

    pub(crate) fn managed(&self) -> Vec<Arc<str>> {
        let table = self.table();
        let managed = table
            .nodes
            .iter()
            .filter(|(_, (node, holder))| self.judge(node, *holder) == Standing::Managed);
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
}

impl Table {
    fn announce(&mut self, name: &Arc<str>) {
        self.listeners
            .retain(|listener| listener.send(name.clone()).is_ok());
    }
}
