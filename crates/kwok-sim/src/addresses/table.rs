//! Which addresses are taken, and which is the next free one of each block.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ipnet::IpNet;
use kwok_api::addresses::spare_pod_block;

/// How many addresses of a block are drawn from by lot, once another simulator also uses it.
const LOT: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Table {
    taken: HashMap<IpAddr, Taken>,
    pool_of_block: HashMap<IpNet, usize>,
    pools: Vec<Pool>,
    /// Sorted.
    service_ranges: Vec<IpNet>,
    /// We may not list Services.
    pub services_are_hidden: bool,
    warned_of_service_range: bool,
    /// Addresses that at least one pod holds.
    pub held_by_pods: usize,
    /// Whether any address was ever contested.
    pub has_contests: bool,
    /// Blocks that other instances are known to draw on.
    pub rivalled: Vec<IpNet>,
}

#[derive(Debug, Default)]
struct Taken {
    /// Templates can give many pods one literal address.
    pods: u32,
    /// Nodes and Services.
    others: u32,
    /// The pool that has counted past this address, and so must be told when it is free.
    pool: Option<u32>,
    /// The pod that this process chose the address for.
    given_to: Option<Arc<str>>,
    /// Another simulator chose it too, at the same moment.
    contested: bool,
}

#[derive(Debug)]
struct Pool {
    block: IpNet,
    /// The last address that was counted to.
    cursor: IpAddr,
    /// Counted past, and probably free.
    unused: Vec<IpAddr>,
    overflowed: bool,
    /// Another simulator draws on this block, so counting would keep both on the same address.
    shared: bool,
}

impl Table {
    pub(super) fn set_service_ranges(&mut self, mut ranges: Vec<IpNet>) {
        ranges.sort();
        for pool in &mut self.pools {
            pool.unused.retain(|address| !covers(&ranges, address));
        }
        self.service_ranges = ranges;
    }

    /// Takes a free address: a released one, or the next after the block's address as written.
    pub(super) fn give_to_pod(&mut self, block: IpNet, pod: &Arc<str>) -> IpAddr {
        let index = self.pool_for(block);
        let pool = &mut self.pools[index];
        pool.shared |= self.rivalled.contains(&block);
        loop {
            let address = pool.next(&self.service_ranges, pod);
            if self.services_are_hidden && is_usual_for_the_apiserver(address) {
                continue;
            }
            let inside = pool.block.contains(&address);
            let taken = self.taken.entry(address).or_default();
            if inside || taken.pool.is_none() {
                taken.pool = Some(index as u32);
            }
            if taken.pods + taken.others > 0 {
                continue;
            }
            taken.pods = 1;
            taken.given_to = Some(pod.clone());
            self.held_by_pods += 1;
            if !inside && !std::mem::replace(&mut pool.overflowed, true) {
                tracing::warn!(
                    block = %pool.block,
                    "The block of pod addresses is full, so further ones come from beyond it; \
                     give nodes a podCIDR each, or widen --cidr"
                );
            }
            return address;
        }
    }

    fn pool_for(&mut self, mut block: IpNet) -> usize {
        // The apiserver knows nothing of pods, and may give a Service any address of its range.
        if let Some(range) = (self.service_ranges.iter()).find(|range| range.contains(&block)) {
            let spare = spare_pod_block(block.addr());
            if !std::mem::replace(&mut self.warned_of_service_range, true) {
                tracing::warn!(
                    "The pod block {block} is inside the Service range {range}, so new pods of \
                     such blocks get addresses from {spare}; move --cidr or the podCIDR out of it"
                );
            }
            block = spare;
        }
        *self.pool_of_block.entry(block).or_insert_with(|| {
            self.pools.push(Pool {
                block,
                cursor: block.addr(),
                unused: Vec::new(),
                overflowed: false,
                shared: false,
            });
            self.pools.len() - 1
        })
    }

    /// Takes the first free address from one that the node's name picks in `block`. Simulators
    /// that do not see each other's nodes thus differ, and a node made again gets what it had.
    pub(super) fn give_to_node(&mut self, block: IpNet, node: &str) -> IpAddr {
        let offset = hash(node);
        let mut address = match block {
            IpNet::V4(block) => {
                let host = offset as u32 & block.hostmask().to_bits();
                Ipv4Addr::from_bits(block.network().to_bits() | host).into()
            }
            IpNet::V6(block) => {
                let host = u128::from(offset) & block.hostmask().to_bits();
                Ipv6Addr::from_bits(block.network().to_bits() | host).into()
            }
        };
        loop {
            address = successor(address, &self.service_ranges);
            if !self.taken.contains_key(&address) {
                self.hold_for_other(address);
                return address;
            }
        }
    }

    /// Notes an address that a pod already shows. Returns the pod that we gave it to, if any.
    pub(super) fn hold_for_pod(&mut self, address: IpAddr) -> Option<Arc<str>> {
        let taken = self.taken.entry(address).or_default();
        taken.pods += 1;
        self.held_by_pods += usize::from(taken.pods == 1);
        taken.given_to.clone()
    }

    /// Notes a node's or a Service's address. Returns how many things have it now.
    pub(super) fn hold_for_other(&mut self, address: IpAddr) -> u32 {
        let taken = self.taken.entry(address).or_default();
        taken.others += 1;
        taken.pods + taken.others
    }

    /// The pod that we gave this address to has to give it up.
    pub(super) fn contest(&mut self, address: IpAddr) {
        if let Some(taken) = self.taken.get_mut(&address) {
            taken.contested = true;
            self.has_contests = true;
            if let Some(pool) = taken.pool {
                self.pools[pool as usize].shared = true;
            }
        }
    }

    pub(super) fn is_contested(&self, address: IpAddr) -> bool {
        self.has_contests && self.taken.get(&address).is_some_and(|it| it.contested)
    }

    /// If `pod` has to give up this address, the block that it came from.
    pub(super) fn lost_from(&self, address: IpAddr, pod: &str) -> Option<IpNet> {
        let taken = self.taken.get(&address).filter(|taken| taken.contested)?;
        let pool = taken
            .pool
            .filter(|_| taken.given_to.as_deref() == Some(pod))?;
        Some(self.pools[pool as usize].block)
    }

    pub(super) fn release_for_pod(&mut self, address: IpAddr, pod: &str) {
        if let Some(taken) = self.taken.get_mut(&address) {
            taken.pods -= 1;
            taken.given_to.take_if(|given_to| **given_to == *pod);
            self.held_by_pods -= usize::from(taken.pods == 0);
            self.free_if_unheld(address);
        }
    }

    pub(super) fn release_for_other(&mut self, address: IpAddr) {
        if let Some(taken) = self.taken.get_mut(&address) {
            taken.others -= 1;
            self.free_if_unheld(address);
        }
    }

    fn free_if_unheld(&mut self, address: IpAddr) {
        let is_unheld = |taken: &Taken| taken.pods + taken.others == 0;
        if self.taken.get(&address).is_some_and(is_unheld)
            && let Some(pool) = self.taken.remove(&address).and_then(|taken| taken.pool)
            && !covers(&self.service_ranges, &address)
        {
            self.pools[pool as usize].unused.push(address);
        }
    }
}

impl Pool {
    fn next(&mut self, service_ranges: &[IpNet], pod: &str) -> IpAddr {
        if !self.shared {
            return self.unused.pop().unwrap_or_else(|| {
                self.cursor = successor(self.cursor, service_ranges);
                self.cursor
            });
        }
        let may_overflow = self.unused.is_empty() && !self.has_more(service_ranges);
        while self.unused.len() < LOT && (may_overflow || self.has_more(service_ranges)) {
            self.cursor = successor(self.cursor, service_ranges);
            self.unused.push(self.cursor);
        }
        let lot = hash((pod, self.unused.len())) % self.unused.len() as u64;
        self.unused.swap_remove(lot as usize)
    }

    fn has_more(&self, service_ranges: &[IpNet]) -> bool {
        self.block.contains(&successor(self.cursor, service_ranges))
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn covers(ranges: &[IpNet], address: &IpAddr) -> bool {
    ranges.iter().any(|range| range.contains(address))
}

/// The `kubernetes` Service has the first address of its range, such as 10.0.0.1 or 10.96.0.1.
fn is_usual_for_the_apiserver(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if address.octets()[2..] == [0, 1])
}

/// The next address outside the sorted `ranges`.
fn successor(address: IpAddr, ranges: &[IpNet]) -> IpAddr {
    let step = |address| match address {
        IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits().wrapping_add(1)).into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits().wrapping_add(1)).into(),
    };
    ranges.iter().fold(step(address), |next: IpAddr, range| {
        if range.contains(&next) {
            step(range.broadcast())
        } else {
            next
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(table: &mut Table, block: &str, count: usize) -> Vec<String> {
        let mut give = || table.give_to_pod(block.parse().unwrap(), &"pod".into());
        (0..count).map(|_| give().to_string()).collect()
    }

    #[test]
    fn counting_starts_after_the_address_as_written() {
        let mut table = Table::default();
        assert_eq!(take(&mut table, "10.0.0.0/24", 1), ["10.0.0.1"]);
        assert_eq!(take(&mut table, "10.1.0.1/24", 1), ["10.1.0.2"]);
        assert_eq!(take(&mut table, "fd00::/64", 1), ["fd00::1"]);
    }

    #[test]
    fn learned_addresses_are_skipped_until_their_last_holder_goes() {
        let mut table = Table::default();
        let learned = "10.0.0.1".parse().unwrap();
        table.hold_for_pod(learned);
        table.hold_for_other(learned);
        assert_eq!(take(&mut table, "10.0.0.0/24", 1), ["10.0.0.2"]);
        table.release_for_pod(learned, "other");
        assert_eq!(take(&mut table, "10.0.0.0/24", 1), ["10.0.0.3"]);
        table.release_for_other(learned);
        assert_eq!(take(&mut table, "10.0.0.0/24", 2), ["10.0.0.1", "10.0.0.4"]);
        assert_eq!(table.held_by_pods, 4);
    }

    #[test]
    fn an_overflow_never_collides_with_the_next_block() {
        let mut table = Table::default();
        assert_eq!(
            take(&mut table, "10.0.0.0/30", 5),
            ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.0.5"]
        );
        assert_eq!(take(&mut table, "10.0.0.4/30", 1), ["10.0.0.6"]);
        assert_eq!(take(&mut table, "10.0.0.0/30", 1), ["10.0.0.7"]);
    }

    #[test]
    fn no_pod_gets_an_address_that_a_service_could() {
        let mut table = Table::default();
        let earlier = take(&mut table, "10.0.0.0/8", 1)[0].parse().unwrap();
        let ranges = ["fd00::/48", "10.1.0.0/16", "10.0.0.0/16"];
        table.set_service_ranges(ranges.map(|range| range.parse().unwrap()).into());
        table.release_for_pod(earlier, "pod");
        assert_eq!(take(&mut table, "10.0.0.0/8", 1), ["10.2.0.0"]);
        assert_eq!(take(&mut table, "10.0.0.0/24", 1), ["100.64.0.1"]);
        assert_eq!(take(&mut table, "10.0.1.0/24", 1), ["100.64.0.2"]);
        assert_eq!(take(&mut table, "fd00::/64", 1), ["fd64::1"]);
        assert_eq!(take(&mut table, "9.255.255.255/32", 1), ["10.2.0.1"]);

        let mut table = Table {
            services_are_hidden: true,
            ..Table::default()
        };
        assert_eq!(take(&mut table, "10.0.0.0/24", 1), ["10.0.0.2"]);
    }

    #[test]
    fn a_shared_block_is_used_up_before_it_overflows() {
        let mut table = Table::default();
        let block: IpNet = "10.0.0.0/28".parse().unwrap();
        let first = table.give_to_pod(block, &"pod".into());
        table.contest(first);
        let mut rest: Vec<_> = (0..15)
            .map(|pod| table.give_to_pod(block, &pod.to_string().into()))
            .collect();
        assert!(!block.contains(&rest.pop().unwrap()));
        assert!(rest.iter().all(|address| block.contains(address)));
        assert!(!rest.is_sorted());
    }

    #[test]
    fn a_node_gets_the_same_address_everywhere_unless_it_is_taken() {
        let block: IpNet = "240.0.0.0/5".parse().unwrap();
        let (mut table, mut other) = (Table::default(), Table::default());
        let address = table.give_to_node(block, "a");
        assert!(block.contains(&address));
        assert_ne!(other.give_to_node(block, "b"), address);
        assert_eq!(other.give_to_node(block, "a"), address);
        assert_ne!(table.give_to_node(block, "a"), address);
    }
}
