//! The addresses of a cluster that nothing has, and no Service may get.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::IpNet;
use kwok_api::addresses;
use kwok_client::{Client, Error, Lean, Request, Resource};
use rangemap::RangeInclusiveSet;
use serde_json::Value;

#[derive(Clone, Default)]
pub(crate) struct FreeAddresses {
    /// IPv4 addresses are mapped into IPv6.
    taken: RangeInclusiveSet<u128>,
}

impl FreeAddresses {
    /// Everything but the cluster's Service ranges, or its Services' addresses if it tells only those.
    pub(crate) async fn beside_services(client: &Client) -> Result<Self, Error> {
        let mut free = Self::default();
        let ranges = client.service_ranges().await?;
        ranges.iter().for_each(|&range| free.take(range));
        if ranges.is_empty() {
            let take =
                |service: Value| addresses::of_service(&service).for_each(|it| free.take(it));
            unless_refused(each_object(client, &Resource::services(), take).await)?;
        }
        Ok(free)
    }

    pub(crate) fn take(&mut self, block: impl Into<IpNet>) {
        self.taken.insert(span(block.into()));
    }

    pub(crate) fn is_free(&self, block: impl Into<IpNet>) -> bool {
        !self.taken.overlaps(&span(block.into()))
    }

    /// Takes `wanted`, or else the first free block of its size after it.
    pub(crate) fn claim(&mut self, wanted: IpNet) -> Option<IpNet> {
        let (first, last) = span(wanted).into_inner();
        let host_mask = last - first;
        let family = span(IpNet::new(wanted.addr(), 0).ok()?);
        let start = self.taken.gaps(&(first..=*family.end())).find_map(|gap| {
            let start = gap.start().checked_add(host_mask)? & !host_mask;
            (start | host_mask <= *gap.end()).then_some(start)
        })?;
        let address = match wanted {
            _ if start == first => wanted.addr(),
            IpNet::V4(_) => Ipv4Addr::from_bits(start as u32).into(),
            IpNet::V6(_) => Ipv6Addr::from_bits(start).into(),
        };
        let block = IpNet::new(address, wanted.prefix_len()).ok()?;
        self.take(block);
        Some(block)
    }
}

fn span(block: IpNet) -> RangeInclusive<u128> {
    let bits = |address| match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    };
    bits(block.network())..=bits(block.broadcast())
}

/// Visits every object of a kind that can be read.
pub(crate) async fn each_object(
    client: &Client,
    resource: &Resource,
    mut visit: impl FnMut(Value),
) -> Result<(), Error> {
    let mut pages = client.pages(Request::list(resource, ""));
    while let Some(page) = pages.next().await? {
        let objects = page.raw_items().flat_map(serde_json::from_str::<Lean>);
        objects.for_each(|object| visit(object.into()));
    }
    Ok(())
}

/// For a list that the caller's rights need not cover.
pub(crate) fn unless_refused(listed: Result<(), Error>) -> Result<(), Error> {
    match listed {
        Err(error) if error.is_refusal() => Ok(()),
        listed => listed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_takes_the_first_whole_block_that_is_free() {
        let mut free = FreeAddresses::default();
        for taken in ["10.0.0.0/16", "10.1.0.7/32", "10.1.2.0/25", "fd00::/64"] {
            free.take(taken.parse::<IpNet>().unwrap());
        }
        for (wanted, expected) in [
            ("10.0.5.0/24", Some("10.1.1.0/24")),
            ("10.0.5.0/24", Some("10.1.3.0/24")),
            ("10.1.0.7/32", Some("10.1.0.8/32")),
            ("10.9.0.1/24", Some("10.9.0.1/24")),
            ("fd00::/64", Some("fd00:0:0:1::/64")),
            ("255.255.255.0/24", Some("255.255.255.0/24")),
            ("255.255.255.0/24", None),
        ] {
            let claimed = free.claim(wanted.parse().unwrap());
            assert_eq!(claimed.map(|block| block.to_string()).as_deref(), expected);
        }
    }
}
