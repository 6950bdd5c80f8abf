//! Binds directly loaded pods to nodes in turn, and starts them as the kubelet model would.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use jiff::Timestamp;
use kwok_api::kubelet_step::{KubeletStep, Wait};
use kwok_api::object::{self, is_ready, items, text};
use kwok_api::{ErrorKind, addresses};
use kwok_client::{Client, Resource};
use kwok_engine::kubelet::{self, Resources};
use serde_json::{Value, json};

use crate::Error;
use crate::direct::in_seconds;
use crate::free_addresses::{FreeAddresses, each_object};

/// What becomes of a pod once it has a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// The cluster's stages start it.
    Bound,
    /// It arrives as the kubelet model, with its defaults, would leave it.
    Running,
}

struct Node {
    name: String,
    labels: Value,
    taints: Vec<Value>,
    ips: Vec<String>,
    blocks: Vec<IpNet>,
    /// How many addresses of each block have been looked at.
    tried: u128,
    free: Resources,
    /// Its pods need the simulator's own attention.
    is_special: bool,
}

pub(super) struct Placer {
    spread: Spread,
    nodes: Vec<Node>,
    next: usize,
    free_addresses: FreeAddresses,
    /// What the last pod that fitted nowhere asked for, to spare its like the search.
    unplaceable: Option<(Resources, Value, Value)>,
    unplaced: u64,
}

impl Placer {
    pub(super) async fn survey(client: &Client, spread: Spread) -> Result<Self, Error> {
        let mut nodes = Vec::new();
        let mut free_addresses = FreeAddresses::beside_services(client).await?;
        each_object(client, &Resource::nodes(), |node| {
            addresses::of_node(&node).for_each(|address| free_addresses.take(address));
            if is_ready(&node) && node["spec"]["unschedulable"] != true {
                nodes.push(Node::read(&node));
            }
        })
        .await?;
        if nodes.is_empty() {
            let message = "there is no Ready node to spread pods over";
            let hint = "make some first: kwokctl scale node --replicas 100 --direct";
            return Err(kwok_api::Error::of(ErrorKind::NotFound, message)
                .hint(hint)
                .into());
        }
        let by_name: HashMap<String, usize> = nodes
            .iter()
            .enumerate()
            .map(|(at, node)| (node.name.clone(), at))
            .collect();
        each_object(client, &Resource::pods(), |pod| {
            addresses::of_pod(&pod).for_each(|address| free_addresses.take(address));
            if let Some(&at) = by_name.get(text(&pod["spec"]["nodeName"]))
                && !matches!(object::phase(&pod), "Succeeded" | "Failed")
            {
                nodes[at].free.subtract(&Resources::requests(&pod));
            }
        })
        .await?;
        Ok(Self {
            spread,
            nodes,
            next: 0,
            free_addresses,
            unplaceable: None,
            unplaced: 0,
        })
    }

    pub(super) fn warning(&self) -> Option<String> {
        (self.unplaced > 0).then(|| {
            format!(
                "{} pods are left to the scheduler: no node has room for them, or they have affinity, spread constraints, gates, claims or host ports",
                self.unplaced
            )
        })
    }

    pub(super) fn place(&mut self, pod: &mut Value, now: Timestamp) {
        let Some(at) = self.choose(pod) else {
            self.unplaced += u64::from(pod["spec"]["nodeName"].is_null());
            return;
        };
        let node = &mut self.nodes[at];
        pod["spec"]["nodeName"] = node.name.as_str().into();
        pod["metadata"]["uid"] = uuid::Uuid::new_v4().to_string().into();
        pod["metadata"]["creationTimestamp"] = in_seconds(now).into();
        pod["status"]["conditions"] = json!([{"type": "PodScheduled", "status": "True", "lastTransitionTime": in_seconds(now)}]);
        if self.spread == Spread::Running && !node.is_special {
            let addresses = match pod["spec"]["hostNetwork"] == true {
                true => Some(node.ips.clone()),
                false => node.take_addresses(&mut self.free_addresses),
            };
            if let Some(addresses) = addresses {
                start(pod, &node.ips, &addresses, now);
            }
        }
    }

    fn choose(&mut self, pod: &Value) -> Option<usize> {
        let spec = &pod["spec"];
        let needs = (
            Resources::requests(pod),
            spec["nodeSelector"].clone(),
            spec["tolerations"].clone(),
        );
        if needs_a_scheduler(spec) || self.unplaceable.as_ref() == Some(&needs) {
            return None;
        }
        let mut in_turn = (self.next..self.nodes.len()).chain(0..self.next);
        let Some(at) = in_turn.find(|&at| self.nodes[at].takes(spec, &needs.0)) else {
            self.unplaceable = Some(needs);
            return None;
        };
        self.nodes[at].free.subtract(&needs.0);
        self.next = at + 1;
        Some(at)
    }
}

fn needs_a_scheduler(spec: &Value) -> bool {
    let fields = [
        "nodeName",
        "affinity",
        "topologySpreadConstraints",
        "schedulingGates",
        "resourceClaims",
    ];
    let mut ports = items(&spec["containers"])
        .iter()
        .flat_map(|container| items(&container["ports"]));
    let is_claim = |volume: &Value| {
        volume
            .get("persistentVolumeClaim")
            .or(volume.get("ephemeral"))
            .is_some()
    };
    fields.iter().any(|field| !spec[field].is_null())
        || ports.any(|port| !port["hostPort"].is_null())
        || items(&spec["volumes"]).iter().any(is_claim)
}

impl Node {
    fn read(node: &Value) -> Self {
        let taints = items(&node["spec"]["taints"])
            .iter()
            .filter(|taint| taint["effect"] != "PreferNoSchedule");
        let ips = kubelet::host_ips(node);
        Self {
            name: object::name(node).to_owned(),
            labels: node["metadata"]["labels"].clone(),
            taints: taints.cloned().collect(),
            blocks: addresses::pod_blocks(node).collect(),
            tried: 0,
            free: Resources::allocatable(node),
            is_special: kubelet::is_strict(node)
                || kubelet::NodeState::of(node).is_failing()
                || ips.is_empty(),
            ips,
        }
    }

    fn takes(&self, spec: &Value, requests: &Resources) -> bool {
        let mut selector = spec["nodeSelector"].as_object().into_iter().flatten();
        let tolerated = |taint| kubelet::tolerates(spec, taint);
        let mut lacking = requests.clone();
        lacking.subtract(&self.free);
        let mut nothing = lacking.clone();
        nothing.subtract(&lacking);
        lacking == nothing
            && selector.all(|(key, value)| self.labels[key] == *value)
            && self.taints.iter().all(tolerated)
    }

    /// One address of each block. The simulator counts up from the bottom and learns of ours only
    /// when it sees the pods, so these count down.
    fn take_addresses(&mut self, free: &mut FreeAddresses) -> Option<Vec<String>> {
        loop {
            let candidates = self
                .blocks
                .iter()
                .map(|block| from_the_top(block, self.tried));
            let candidates: Vec<IpAddr> = candidates
                .collect::<Option<_>>()
                .filter(|all: &Vec<_>| !all.is_empty())?;
            self.tried += 1;
            if candidates.iter().all(|&address| free.is_free(address)) {
                candidates.iter().for_each(|&address| free.take(address));
                return Some(candidates.iter().map(ToString::to_string).collect());
            }
        }
    }
}

fn from_the_top(block: &IpNet, skipped: u128) -> Option<IpAddr> {
    let host_bits = (block.max_prefix_len() - block.prefix_len()).min(16);
    let offset = (1u128 << host_bits)
        .checked_sub(2 + skipped)
        .filter(|&offset| offset > 0)?;
    Some(match block.network() {
        IpAddr::V4(network) => Ipv4Addr::from_bits(network.to_bits() + offset as u32).into(),
        IpAddr::V6(network) => Ipv6Addr::from_bits(network.to_bits() + offset).into(),
    })
}

fn start(pod: &mut Value, node_ips: &[String], addresses: &[String], now: Timestamp) {
    let input = kubelet::Input {
        pod,
        node: kubelet::NodeView {
            ips: node_ips,
            ..Default::default()
        },
        step: &KubeletStep::default(),
        now,
        hold_exit: false,
        stage_wrote_status: false,
        job_run_for: Wait::default(),
        memory: None,
    };
    if let Some(status) = kubelet::step(input, &mut || addresses.to_vec()).status {
        pod["status"] = status;
    }
}
