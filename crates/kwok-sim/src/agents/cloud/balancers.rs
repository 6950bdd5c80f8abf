//! Gives LoadBalancer Services and Ingresses addresses that are reserved for documentation.

use std::collections::BTreeMap;
use std::net::IpAddr;

use kwok_api::object::{self, items, text};
use kwok_engine::machine;
use serde_json::{Value, json};

use crate::agents::agent::{Agent, Intent, Look};
use crate::agents::requests::patch_status;

/// The hosts of a /24.
const SLOTS: std::ops::RangeInclusive<u8> = 1..=254;

pub(in crate::agents) struct Balancers {
    /// The first three bytes of its IPv4 addresses.
    block: [u8; 3],
    of_services: bool,
    /// The key of the object that shows, or is about to show, each last byte.
    holders: BTreeMap<u8, String>,
}

impl Balancers {
    pub(in crate::agents) fn of_services() -> Self {
        Self {
            block: [203, 0, 113],
            of_services: true,
            holders: BTreeMap::new(),
        }
    }

    pub(in crate::agents) fn of_ingresses() -> Self {
        Self {
            block: [198, 51, 100],
            of_services: false,
            holders: BTreeMap::new(),
        }
    }

    fn needs_address(&self, object: &Value) -> bool {
        !self.of_services || object["spec"]["type"] == "LoadBalancer"
    }

    fn address(&self, slot: u8, is_ipv6: bool) -> IpAddr {
        let [a, b, c] = self.block;
        match is_ipv6 {
            true => [0x2001, 0xdb8, 2, 0, 0, 0, 0, u16::from(slot)].into(),
            false => [a, b, c, slot].into(),
        }
    }

    fn slot_of(&self, address: &Value) -> Option<u8> {
        let address: IpAddr = text(address).parse().ok()?;
        let slot = match address {
            IpAddr::V4(address) => address.octets()[3],
            IpAddr::V6(address) => address.octets()[15],
        };
        (SLOTS.contains(&slot) && self.address(slot, address.is_ipv6()) == address).then_some(slot)
    }

    /// The search starts at a place that follows from the name, so an object that is made again
    /// usually gets the address that it had.
    fn reserve(&mut self, key: &str, object: &Value) -> Option<u8> {
        if let Some((slot, _)) = self.holders.iter().find(|(_, holder)| *holder == key) {
            return Some(*slot);
        }
        let wished = self.slot_of(&object["spec"]["loadBalancerIP"]);
        let start = (machine::lot(&[key]) % SLOTS.len() as u64) as usize;
        let in_turn = SLOTS.cycle().skip(start).take(SLOTS.len());
        let mut candidates = wished.into_iter().chain(in_turn);
        let slot = candidates.find(|slot| !self.holders.contains_key(slot))?;
        self.holders.insert(slot, key.to_owned());
        Some(slot)
    }

    fn entries(&mut self, key: &str, object: &Value) -> Value {
        let Some(slot) = self.reserve(key, object) else {
            let hostname = format!(
                "lb-{:016x}.kwok.example",
                machine::lot(&[object::uid(object)])
            );
            return json!([{"hostname": hostname}]);
        };
        let entry = |is_ipv6| json!({"ip": self.address(slot, is_ipv6)});
        match items(&object["spec"]["ipFamilies"]) {
            [] => json!([entry(false)]),
            families => families
                .iter()
                .map(|family| entry(family == "IPv6"))
                .collect(),
        }
    }
}

fn shown(object: &Value) -> &[Value] {
    items(&object["status"]["loadBalancer"]["ingress"])
}

impl Agent for Balancers {
    fn intent(&mut self, &Look { key, object, .. }: &Look<'_>) -> Option<Intent> {
        if !self.needs_address(object) || !shown(object).is_empty() || object::is_deleting(object) {
            return None;
        }
        let status = json!({"status": {"loadBalancer": {"ingress": self.entries(key, object)}}});
        Some(Intent::act("its address", vec![patch_status(status)]))
    }

    fn observe(&mut self, key: &str, object: &Value) {
        if !self.needs_address(object) || !shown(object).is_empty() {
            self.forget(key);
        }
        for entry in shown(object) {
            if let Some(slot) = self.slot_of(&entry["ip"]) {
                self.holders.insert(slot, key.to_owned());
            }
        }
    }

    fn forget(&mut self, key: &str) {
        self.holders.retain(|_, holder| holder != key);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_address_is_given_twice_and_names_follow_when_they_run_out() {
        let mut balancers = Balancers::of_services();
        let spec = json!({"type": "LoadBalancer"});
        let service = json!({"spec": spec});
        // A list can bring the holder of an address after someone was promised it.
        let promised = balancers.entries("early", &service);
        let holder = json!({"spec": spec, "status": {"loadBalancer": {"ingress": promised}}});
        balancers.observe("late", &holder);

        let mut given = HashSet::from([promised.to_string()]);
        for key in (2..254)
            .map(|index| index.to_string())
            .chain(["early".into()])
        {
            let entries = balancers.entries(&key, &service);
            assert_eq!(entries, balancers.entries(&key, &service));
            assert!(text(&entries[0]["ip"]).starts_with("203.0.113."));
            assert!(given.insert(entries.to_string()), "{entries}");
        }
        let overflow = balancers.entries("more", &service);
        assert!(text(&overflow[0]["hostname"]).ends_with(".example"));
        balancers.observe("late", &json!({"spec": {"type": "ClusterIP"}}));
        assert_eq!(balancers.entries("more", &service), promised);
    }

    #[test]
    fn a_service_gets_the_address_that_it_asks_for_in_each_family() {
        let spec = json!({"loadBalancerIP": "203.0.113.9", "ipFamilies": ["IPv6", "IPv4"]});
        assert_eq!(
            Balancers::of_services().entries("a", &json!({"spec": spec})),
            json!([{"ip": "2001:db8:2::9"}, {"ip": "203.0.113.9"}])
        );
    }
}
