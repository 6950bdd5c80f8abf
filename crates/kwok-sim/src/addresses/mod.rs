//! Gives pods and nodes addresses that no pod, node or Service has.

mod table;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ipnet::IpNet;
use kwok_api::addresses;
use serde_json::Value;

use self::table::Table;

/// Reserved ranges, so that a node's made-up address is never a real neighbour's.
const NODES_V4: IpNet = IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(240, 0, 0, 0)), 5);
const NODES_V6: IpNet = IpNet::new_assert(
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 1, 0, 0, 0, 0, 0)),
    64,
);
const MOST_WARNINGS: u32 = 10;

#[derive(Debug)]
pub(crate) struct Addresses {
    table: Mutex<Table>,
    /// `--node-ip`, which nodes share on purpose.
    kubelet: Option<IpAddr>,
    warnings: AtomicU32,
}

/// Those in a pod's status first, then any that we gave it and it does not show yet.
#[derive(Debug, Default)]
pub(crate) struct PodAddresses(Vec<Held>);

#[derive(Clone, Copy, Debug)]
struct Held {
    address: IpAddr,
    was_shown: bool,
}

impl PodAddresses {
    fn push(&mut self, address: IpAddr, was_shown: bool) {
        // There is one of these for every pod, and a Vec would grow to four.
        self.0.reserve_exact(1);
        self.0.push(Held { address, was_shown });
    }
}

impl Addresses {
    pub(crate) fn new(kubelet: Option<IpAddr>) -> Self {
        let mut table = Table::default();
        kubelet.map(|address| table.hold_for_other(address));
        Self {
            table: Mutex::new(table),
            kubelet,
            warnings: AtomicU32::new(0),
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn set_service_ranges(&self, ranges: Vec<IpNet>) {
        self.table().set_service_ranges(ranges);
    }

    pub(crate) fn do_without_services(&self) {
        self.table().services_are_hidden = true;
    }

    /// Other instances draw on these blocks too.
    pub(crate) fn expect_rivals(&self, blocks: &[IpNet]) {
        self.table().rivalled = blocks.to_vec();
    }

    /// A node or a Service that had `before` now has `after`.
    pub(crate) fn replace(&self, (kind, name): (&str, &str), before: &[IpAddr], after: &[IpAddr]) {
        let mut table = self.table();
        for &address in before.iter().filter(|address| !after.contains(address)) {
            table.release_for_other(address);
        }
        for &address in after.iter().filter(|address| !before.contains(address)) {
            if table.hold_for_other(address) == 2
                && self.kubelet != Some(address)
                && self.warnings.fetch_add(1, Ordering::Relaxed) < MOST_WARNINGS
            {
                tracing::warn!("{kind} {name} came with {address}, which something else has too");
            }
        }
    }

    /// An address of the family of `like`, held until [`Self::replace`] takes it away.
    pub(crate) fn give_to_node(&self, name: &str, like: IpAddr) -> IpAddr {
        let block = if like.is_ipv4() { NODES_V4 } else { NODES_V6 };
        self.table().give_to_node(block, name)
    }

    /// Notes what a pod shows. Returns the pods of ours that lose their address to it, which
    /// happens where two simulators draw on one block at the same moment.
    pub(crate) fn observe_pod(
        &self,
        key: &str,
        held: &mut PodAddresses,
        pod: &Value,
        is_anothers: impl Fn() -> bool,
    ) -> Vec<Arc<str>> {
        let mut losers = Vec::new();
        for address in addresses::of_pod(pod) {
            if let Some(known) = held.0.iter_mut().find(|known| known.address == address) {
                known.was_shown = true;
                continue;
            }
            held.push(address, true);
            held.0.rotate_right(1);
            let given_to = self.table().hold_for_pod(address);
            if let Some(ours) = given_to.filter(|_| is_anothers()) {
                self.table().contest(address);
                losers.push(ours);
            }
        }
        let mut table = self.table();
        held.0.retain(|&Held { address, was_shown }| {
            let is_given_up = was_shown
                && table.is_contested(address)
                && addresses::of_pod(pod).all(|shown| shown != address);
            if is_given_up {
                table.release_for_pod(address, key);
            }
            !is_given_up
        });
        losers
    }

    pub(crate) fn forget_pod(&self, key: &str, held: PodAddresses) {
        let mut table = self.table();
        for Held { address, .. } in held.0 {
            table.release_for_pod(address, key);
        }
    }

    /// The pod's address in the family of `block`, the same every time.
    pub(crate) fn for_pod(&self, key: &Arc<str>, held: &mut PodAddresses, block: IpNet) -> IpAddr {
        let mut table = self.table();
        let known = held.0.iter().map(|known| known.address).find(|&address| {
            address.is_ipv4() == block.addr().is_ipv4() && table.lost_from(address, key).is_none()
        });
        known.unwrap_or_else(|| {
            let address = table.give_to_pod(block, key);
            held.push(address, false);
            address
        })
    }

    /// If the pod shows an address that it has lost, its status with a new one.
    pub(crate) fn corrected_status(
        &self,
        key: &Arc<str>,
        held: &mut PodAddresses,
        pod: &Value,
    ) -> Option<Value> {
        if !self.table().has_contests {
            return None;
        }
        let correct = |address| {
            let lost_from = self.table().lost_from(address, key);
            lost_from.map_or(address, |block| self.for_pod(key, held, block))
        };
        let correct: Vec<_> = addresses::of_pod(pod).map(correct).collect();
        addresses::of_pod(pod).ne(correct.iter().copied()).then(|| {
            let mut status = pod["status"].clone();
            addresses::set_in_status(&mut status, "podIP", &correct);
            status
        })
    }

    pub(crate) fn held_by_pods(&self) -> usize {
        self.table().held_by_pods
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_gives_way_only_to_another_simulators() {
        let addresses = Addresses::new(Some("10.0.0.1".parse().unwrap()));
        let (key, mut held) = ("ours".into(), PodAddresses::default());
        let block = "10.0.0.0/24".parse().unwrap();
        let given = addresses.for_pod(&key, &mut held, block).to_string();
        assert_eq!(given, "10.0.0.2");
        let pod = json!({"status": {"phase": "Running", "podIP": given}});

        assert!(
            addresses
                .observe_pod(&key, &mut held, &pod, || false)
                .is_empty()
        );
        let observe = |is_anothers| {
            addresses.observe_pod("other", &mut PodAddresses::default(), &pod, || is_anothers)
        };
        assert!(observe(false).is_empty());
        assert_eq!(addresses.corrected_status(&key, &mut held, &pod), None);

        assert_eq!(observe(true), std::slice::from_ref(&key));
        let status = addresses.corrected_status(&key, &mut held, &pod).unwrap();
        assert_ne!(status["podIP"], given);
        assert_eq!(status["podIPs"], json!([{"ip": status["podIP"]}]));
        assert_eq!(status["phase"], "Running");
        let corrected = json!({"status": status});
        assert_eq!(
            addresses.corrected_status(&key, &mut held, &corrected),
            None
        );
        addresses.observe_pod(&key, &mut held, &corrected, || false);
        assert_eq!(held.0.len(), 1);
    }
}
