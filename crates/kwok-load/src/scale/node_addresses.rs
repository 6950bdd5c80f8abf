//! Every set counts its nodes from 0, so the addresses that its template gives may be taken.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;
use kwok_api::object::{self, text};
use kwok_api::progress::Reporter;
use kwok_api::{ErrorKind, addresses};
use kwok_client::{Client, Resource};
use serde_json::Value;

use super::blueprint::Blueprint;
use crate::Error;
use crate::free_addresses::{FreeAddresses, each_object, unless_refused};

pub(super) struct NodeAddresses {
    free: FreeAddresses,
    /// What the template gives to every node, as it does on purpose with a simulator's real address.
    shared: Vec<IpNet>,
    /// Hears of the first move, if the user chose the addresses.
    reporter: Option<Reporter>,
}

impl NodeAddresses {
    pub(super) async fn survey(
        client: &Client,
        blueprint: &Blueprint,
        serials: &[u64],
        reporter: &Reporter,
    ) -> Result<Self, Error> {
        let mut free = FreeAddresses::beside_services(client).await?;
        // A node that has one of our names is replaced.
        let ours: HashSet<_> = serials.iter().map(|&it| blueprint.name(it)).collect();
        let (mut taken, mut has_stray_pods) = (Vec::new(), false);
        each_object(client, &Resource::nodes(), |node| {
            let blocks: Vec<_> = addresses::pod_blocks(&node).collect();
            has_stray_pods |= blocks.is_empty() || !blocks.iter().all(|&it| free.is_free(it));
            if !ours.contains(object::name(&node)) {
                taken.extend(held_by(&node));
            }
        })
        .await?;
        taken.into_iter().for_each(|block| free.take(block));
        // Other pods are inside their nodes' blocks, and there can be very many.
        if has_stray_pods {
            let take = |pod: Value| addresses::of_pod(&pod).for_each(|it| free.take(it));
            unless_refused(each_object(client, &Resource::pods(), take).await)?;
        }
        let [mut shared, second] = [0, 1].map(|serial| {
            (blueprint.object(serial)).map_or_else(|_| Vec::new(), |node| held_by(&node).collect())
        });
        shared.retain(|block| second.contains(block));
        shared.iter().for_each(|&block| free.take(block));
        Ok(Self {
            free,
            shared,
            reporter: blueprint.has_chosen_addresses().then(|| reporter.clone()),
        })
    }

    /// Moves each pod block and address of a new node on to the next that is free.
    pub(super) fn move_to_free(&mut self, node: &mut Value) -> Result<(), Error> {
        let name = object::name(node).to_owned();
        let first = text(&node["spec"]["podCIDR"]).to_owned();
        let mut moved_first = None;
        for block in entries(node, "/spec/podCIDRs") {
            let is_first = *block == first;
            self.claim(&name, block, text(block).parse().ok())?;
            moved_first = moved_first.or(is_first.then(|| block.clone()));
        }
        if let Some(block) = node.pointer_mut("/spec/podCIDR") {
            match moved_first {
                Some(moved) => *block = moved,
                None => self.claim(&name, block, first.parse().ok())?,
            }
        }
        // One address may be both the InternalIP and the ExternalIP.
        let mut moves: Vec<(Value, Value)> = Vec::new();
        for entry in entries(node, "/status/addresses").filter(|it| it["type"] != "Hostname") {
            let Some(address) = entry.get_mut("address") else {
                continue;
            };
            let wanted = address.clone();
            match moves.iter().find(|(from, _)| *from == wanted) {
                Some((_, to)) => address.clone_from(to),
                None => {
                    let parsed = text(&wanted).parse::<IpAddr>().ok();
                    self.claim(&name, address, parsed.map(IpNet::from))?;
                    moves.push((wanted, address.clone()));
                }
            }
        }
        Ok(())
    }

    /// `field` holds `wanted`, as a block or as a bare address. The server refuses what is neither.
    fn claim(&mut self, node: &str, field: &mut Value, wanted: Option<IpNet>) -> Result<(), Error> {
        let Some(wanted) = wanted.filter(|wanted| !self.shared.contains(wanted)) else {
            return Ok(());
        };
        let given = self.free.claim(wanted).ok_or_else(|| {
            let message = format!("{} and all that follows it is taken", text(field));
            kwok_api::Error::of(ErrorKind::Input, message)
                .hint("choose other podCIDRs or nodeIPs with --param")
        })?;
        if given != wanted {
            let given = match text(field).contains('/') {
                true => given.to_string(),
                false => given.addr().to_string(),
            };
            if let Some(reporter) = self.reporter.take() {
                reporter.warn(format!(
                    "{} overlaps what another node, a pod or the Service range has, so {node} gets \
                     {given}; further nodes also get the next that is free",
                    text(field)
                ));
            }
            *field = given.into();
        }
        Ok(())
    }
}

fn held_by(node: &Value) -> impl Iterator<Item = IpNet> {
    addresses::pod_blocks(node).chain(addresses::of_node(node).map(IpNet::from))
}

fn entries<'a>(object: &'a mut Value, pointer: &str) -> std::slice::IterMut<'a, Value> {
    let list = object.pointer_mut(pointer).and_then(Value::as_array_mut);
    list.map(|list| list.iter_mut()).unwrap_or_default()
}
