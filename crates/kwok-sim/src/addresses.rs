//! Pod addresses: unique across all blocks, whoever gave them out.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

#[derive(Debug, Default)]
pub(crate) struct Addresses {
    taken: HashMap<IpAddr, Taken>,
    pool_of_block: HashMap<IpNet, usize>,
    pools: Vec<Pool>,
}

#[derive(Debug, Default)]
struct Taken {
    /// Templates can give many pods one literal address.
    holders: u32,
    /// The pool that has counted past this address, and so must be told when it is free.
    pool: Option<usize>,
}

#[derive(Debug)]
struct Pool {
    /// The last address that was counted to.
    cursor: IpAddr,
    released: Vec<IpAddr>,
    overflowed: bool,
}

impl Addresses {
    /// Takes a free address: a released one, or the next after the block's address as written.
    pub(crate) fn allocate(&mut self, block: IpNet) -> IpAddr {
        let index = *self.pool_of_block.entry(block).or_insert_with(|| {
            self.pools.push(Pool {
                cursor: block.addr(),
                released: Vec::new(),
                overflowed: false,
            });
            self.pools.len() - 1
        });
        let pool = &mut self.pools[index];
        loop {
            let address = pool.released.pop().unwrap_or_else(|| {
                pool.cursor = successor(pool.cursor);
                pool.cursor
            });
            let inside = block.contains(&address);
            let taken = self.taken.entry(address).or_default();
            if inside || taken.pool.is_none() {
                taken.pool = Some(index);
            }
            if taken.holders > 0 {
                continue;
            }
            taken.holders = 1;
            if !inside && !std::mem::replace(&mut pool.overflowed, true) {
                tracing::warn!(
                    %block,
                    "The block of pod addresses is full, so further ones come from beyond it; \
                     give nodes a podCIDR each, or widen --cidr"
                );
            }
            return address;
        }
    }

    /// Notes an address that a pod already shows.
    pub(crate) fn hold(&mut self, address: IpAddr) {
        self.taken.entry(address).or_default().holders += 1;
    }

    pub(crate) fn release(&mut self, address: IpAddr) {
        let Some(taken) = self.taken.get_mut(&address) else {
            return;
        };
        taken.holders -= 1;
        if taken.holders == 0 {
            if let Some(pool) = taken.pool {
                self.pools[pool].released.push(address);
            }
            self.taken.remove(&address);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.taken.len()
    }
}

fn successor(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits().wrapping_add(1)).into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits().wrapping_add(1)).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(addresses: &mut Addresses, block: &str, count: usize) -> Vec<String> {
        (0..count)
            .map(|_| addresses.allocate(block.parse().unwrap()).to_string())
            .collect()
    }

    #[test]
    fn counting_starts_after_the_address_as_written() {
        let mut addresses = Addresses::default();
        assert_eq!(take(&mut addresses, "10.0.0.0/24", 1), ["10.0.0.1"]);
        assert_eq!(take(&mut addresses, "10.1.0.1/24", 1), ["10.1.0.2"]);
        assert_eq!(take(&mut addresses, "fd00::/64", 1), ["fd00::1"]);
    }

    #[test]
    fn learned_addresses_are_skipped_until_their_last_holder_goes() {
        let mut addresses = Addresses::default();
        let learned = "10.0.0.1".parse().unwrap();
        addresses.hold(learned);
        addresses.hold(learned);
        assert_eq!(take(&mut addresses, "10.0.0.0/24", 1), ["10.0.0.2"]);
        addresses.release(learned);
        assert_eq!(take(&mut addresses, "10.0.0.0/24", 1), ["10.0.0.3"]);
        addresses.release(learned);
        assert_eq!(
            take(&mut addresses, "10.0.0.0/24", 2),
            ["10.0.0.1", "10.0.0.4"]
        );
    }

    #[test]
    fn an_overflow_never_collides_with_the_next_block() {
        let mut addresses = Addresses::default();
        assert_eq!(
            take(&mut addresses, "10.0.0.0/30", 5),
            ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.0.5"]
        );
        assert_eq!(take(&mut addresses, "10.0.0.4/30", 1), ["10.0.0.6"]);
        assert_eq!(take(&mut addresses, "10.0.0.0/30", 1), ["10.0.0.7"]);
    }
}
