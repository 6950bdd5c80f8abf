//! Keeps restored nodes, pods and Services off the addresses that the cluster's other objects have.
//!
//! An object that exists keeps the addresses that it has, so a second restore moves nothing.
//! Addresses that the file's own objects share stay as they were saved.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use kwok_api::{addresses, object};
use kwok_client::{Client, Resource};
use serde_json::Value;

use super::order::Index;
use super::prepare;
use crate::Error;
use crate::free_addresses::{FreeAddresses, each_object, unless_refused};
use crate::snapshot::archive::{Entry, Held};

/// How one object's addresses differ from the saved ones.
#[derive(Default)]
struct Move {
    addresses: Vec<(IpAddr, IpAddr)>,
    blocks: Vec<(IpNet, IpNet)>,
    /// For a pod whose node is not as it was saved, that node's addresses.
    hosts: Vec<IpAddr>,
    /// A Service whose address a pod or node has.
    is_released: bool,
    /// A Service that exists, and one of whose saved node ports another has.
    keeps_ports: bool,
    /// An address is new, rather than the one that the object has here.
    is_new: bool,
}

#[derive(Default)]
pub(super) struct Moves(HashMap<usize, Move>);

/// What the cluster's objects have.
#[derive(Default)]
struct InUse {
    by_object: HashMap<(&'static str, String), Held>,
    /// The kind of each holder.
    holders: HashMap<IpAddr, Vec<&'static str>>,
    blocks: FreeAddresses,
    node_ports: HashSet<u64>,
}

impl InUse {
    async fn list(client: &Client) -> Result<Self, Error> {
        let mut in_use = Self::default();
        for (kind, resource) in [
            ("Node", Resource::nodes()),
            ("Pod", Resource::pods()),
            ("Service", Resource::services()),
        ] {
            let add = |live: Value| in_use.add(kind, object::key(&live), Held::of(kind, &live));
            unless_refused(each_object(client, &resource, add).await)?;
        }
        Ok(in_use)
    }

    fn add(&mut self, kind: &'static str, key: String, held: Held) {
        for address in &held.addresses {
            self.holders.entry(*address).or_default().push(kind);
        }
        held.blocks
            .iter()
            .for_each(|&block| self.blocks.take(block));
        self.node_ports.extend(&held.node_ports);
        self.by_object.insert((kind, key), held);
    }

    fn is_taken(&self, kind: &str, address: IpAddr) -> bool {
        let holders = self.holders.get(&address).map_or(&[][..], Vec::as_slice);
        match kind {
            // Nodes that all show the address of their simulator share it on purpose.
            "Node"
                if address.is_loopback()
                    || holders.iter().filter(|&&it| it == "Node").count() > 1 =>
            {
                false
            }
            // Between Services, the apiserver decides.
            "Service" => holders.iter().any(|&it| it != "Service"),
            _ => !holders.is_empty(),
        }
    }
}

struct Planner<'a> {
    in_use: &'a InUse,
    /// What no pod, and what no node, can be given: the latter also has the nodes' blocks.
    for_pods: FreeAddresses,
    for_nodes: FreeAddresses,
}

impl Moves {
    pub(super) async fn plan(
        client: &Client,
        entries: &[&Entry],
        index: &Index<'_>,
    ) -> Result<Self, Error> {
        if entries.iter().all(|entry| entry.held == Held::default()) {
            return Ok(Self::default());
        }
        let in_use = InUse::list(client).await?;
        let free = FreeAddresses::beside_services(client).await?;
        Ok(Self::decide(&in_use, free, entries, index))
    }

    fn decide(
        in_use: &InUse,
        mut free: FreeAddresses,
        entries: &[&Entry],
        index: &Index<'_>,
    ) -> Self {
        let all = || {
            in_use
                .by_object
                .values()
                .chain(entries.iter().map(|entry| &entry.held))
        };
        all()
            .flat_map(|held| &held.addresses)
            .for_each(|&address| free.take(address));
        let mut planner = Planner {
            in_use,
            for_pods: free.clone(),
            for_nodes: free,
        };
        all()
            .flat_map(|held| &held.blocks)
            .for_each(|&block| planner.for_nodes.take(block));

        let mut moves = Self::default();
        for kind in ["Node", "Pod", "Service"] {
            for (at, entry) in entries
                .iter()
                .enumerate()
                .filter(|(_, it)| it.identity.is("", kind))
            {
                let name = entry.pod.as_ref().map_or("", |pod| &pod.node);
                let planned = match index.node(name) {
                    Some(node) => {
                        planner.plan(kind, entry, Some(&entries[node].held), moves.0.get(&node))
                    }
                    None => {
                        let node = in_use.by_object.get(&("Node", name.to_owned()));
                        let hosts = node.map(|node| node.addresses.clone()).unwrap_or_default();
                        Move {
                            hosts,
                            ..planner.plan(kind, entry, node, None)
                        }
                    }
                };
                if planned.is_released
                    || planned.keeps_ports
                    || planned.addresses.len() + planned.blocks.len() + planned.hosts.len() > 0
                {
                    moves.0.insert(at, planned);
                }
            }
        }
        moves
    }

    /// Gives `object` its addresses here, and says if they are not the saved ones.
    pub(super) fn apply(&self, at: usize, object: &mut Value) -> Option<&'static str> {
        let planned = self.0.get(&at)?;
        if planned.is_released {
            prepare::release_address(object);
            return Some("its address is taken here, so it has a new one");
        }
        if planned.keeps_ports {
            prepare::release_node_ports(object);
            return Some("its node port is taken here, so it keeps the one that it has");
        }
        let host = |saved: IpAddr| {
            let of_family = planned
                .hosts
                .iter()
                .find(|it| it.is_ipv4() == saved.is_ipv4());
            of_family
                .copied()
                .filter(|_| !planned.hosts.contains(&saved))
        };
        let is_on_host = object["spec"]["hostNetwork"] == true;
        for field in ["hostIP", "hostIPs", "podIP", "podIPs", "addresses"] {
            let is_hosts = field.starts_with("host") || is_on_host;
            replace(object, "/status", field, &|saved| match is_hosts {
                true => host(saved),
                false => lookup(&planned.addresses, saved),
            });
        }
        for field in ["podCIDR", "podCIDRs"] {
            replace(object, "/spec", field, &|saved| {
                lookup(&planned.blocks, saved)
            });
        }
        match (
            planned.is_new,
            planned.addresses.len() + planned.blocks.len(),
        ) {
            (true, _) => Some("its address is taken here, so it has a new one"),
            (false, 0) => None,
            (false, _) => Some("it keeps the address that it has here"),
        }
    }
}

impl Planner<'_> {
    /// For a pod, `node` is what its node has, before `node_move`.
    fn plan(
        &mut self,
        kind: &'static str,
        entry: &Entry,
        node: Option<&Held>,
        node_move: Option<&Move>,
    ) -> Move {
        let namespace = if kind == "Node" {
            ""
        } else {
            entry.namespace()
        };
        let key = (kind, object::join_key(namespace, &entry.identity.name));
        let (saved, none) = (&entry.held, Held::default());
        let own = self.in_use.by_object.get(&key).unwrap_or(&none);
        let mut planned = Move::default();
        if kind == "Service" {
            let is_taken = |&address: &IpAddr| self.in_use.is_taken(kind, address);
            planned.is_released = own.addresses.is_empty() && saved.addresses.iter().any(is_taken);
            let is_anothers =
                |port| self.in_use.node_ports.contains(port) && !own.node_ports.contains(port);
            planned.keeps_ports =
                !own.node_ports.is_empty() && saved.node_ports.iter().any(is_anothers);
            return planned;
        }
        for &block in saved
            .blocks
            .iter()
            .filter(|block| !own.blocks.contains(block))
        {
            let kept = own
                .blocks
                .iter()
                .find(|it| it.addr().is_ipv4() == block.addr().is_ipv4());
            let is_new = kept.is_none() && !self.in_use.blocks.is_free(block);
            let now = if is_new {
                self.for_nodes.claim(block)
            } else {
                kept.copied()
            };
            planned.blocks.extend(now.map(|now| (block, now)));
            planned.is_new |= is_new;
        }
        let (node, moved_blocks) = (
            node.unwrap_or(&none),
            node_move.map_or(&[][..], |it| &it.blocks),
        );
        let mut spare: Vec<IpAddr> = own
            .addresses
            .iter()
            .copied()
            .filter(|it| !saved.addresses.contains(it))
            .collect();
        for &address in saved
            .addresses
            .iter()
            .filter(|it| !own.addresses.contains(it))
        {
            if let Some(at) = spare
                .iter()
                .position(|it| it.is_ipv4() == address.is_ipv4())
            {
                planned.addresses.push((address, spare.remove(at)));
            } else if self.in_use.is_taken(kind, address)
                || moved_blocks.iter().any(|(was, _)| was.contains(&address))
            {
                let blocks = node
                    .blocks
                    .iter()
                    .map(|&block| lookup(moved_blocks, block).unwrap_or(block));
                let now = match kind {
                    "Node" => self
                        .for_nodes
                        .claim(address.into())
                        .inspect(|&it| self.for_pods.take(it)),
                    _ => self.claim_for_pod(address, blocks),
                };
                planned
                    .addresses
                    .extend(now.map(|now| (address, now.addr())));
                planned.is_new = true;
            }
        }
        if let Some(moved) = node_move.filter(|it| !it.addresses.is_empty()) {
            let now = |&address: &IpAddr| lookup(&moved.addresses, address).unwrap_or(address);
            planned.hosts = node.addresses.iter().map(now).collect();
        }
        planned
    }

    fn claim_for_pod(
        &mut self,
        like: IpAddr,
        blocks: impl Iterator<Item = IpNet>,
    ) -> Option<IpNet> {
        let blocks = blocks.filter(|block| block.addr().is_ipv4() == like.is_ipv4());
        blocks
            .chain([addresses::spare_pod_block(like)])
            .find_map(|block| {
                let first = block.hosts().find(|&address| address != block.network())?;
                self.for_pods
                    .claim(first.into())
                    .filter(|it| block.contains(it))
            })
    }
}

fn lookup<T: Copy + PartialEq>(pairs: &[(T, T)], saved: T) -> Option<T> {
    pairs
        .iter()
        .find(|(was, _)| *was == saved)
        .map(|(_, now)| *now)
}

/// Rewrites each text at or below `parent/field` that parses, and for which `now` has a value.
fn replace<T: std::str::FromStr + ToString>(
    object: &mut Value,
    parent: &str,
    field: &str,
    now: &dyn Fn(T) -> Option<T>,
) {
    let mut stack = Vec::from_iter(object.pointer_mut(&format!("{parent}/{field}")));
    while let Some(value) = stack.pop() {
        match value {
            Value::Array(items) => stack.extend(items),
            Value::Object(fields) => stack.extend(fields.values_mut()),
            Value::String(text) => {
                if let Some(now) = text.parse().ok().and_then(now) {
                    *text = now.to_string();
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests;
