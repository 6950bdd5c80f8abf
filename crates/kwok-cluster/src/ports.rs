//! Host ports: checking those that were asked for, and picking the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::net::{IpAddr, TcpListener};

use crate::record::Record;
use crate::{Error, Layout, Result};

/// Above the ports that people choose, and below those that the kernel gives to outgoing connections.
const LOWEST: u16 = 21_000;
pub(crate) const HIGHEST: u16 = 32_766;

/// The ports of the work directory's other clusters, running or not, and whose they are.
pub(crate) fn reserved(layout: &Layout) -> Result<BTreeMap<u16, String>> {
    let mut reserved = BTreeMap::new();
    for other in layout
        .work_dir()
        .list()?
        .iter()
        .filter(|other| other.name() != layout.name())
    {
        let ports = Record::read(other)
            .ok()
            .flatten()
            .map(|record| record.ports)
            .unwrap_or_default();
        reserved.extend(
            ports
                .into_iter()
                .map(|port| (port, other.name().to_string())),
        );
    }
    Ok(reserved)
}

pub(crate) fn check_free(address: IpAddr, port: u16, component: &str) -> Result<()> {
    TcpListener::bind((address, port))
        .map(drop)
        .map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => Error::of(
                kwok_api::ErrorKind::AlreadyExists,
                format!("port {port}, for {component}, is already in use"),
            )
            .hint("stop whatever listens there, or create the cluster with another port or none"),
            _ => Error::of(
                kwok_api::ErrorKind::Input,
                format!("{component} cannot listen on {address} port {port}: {error}"),
            )
            .hint("choose an address of this machine and a port above 1023"),
        })
}

/// Free ports, downward from a random one: clusters of other work directories, which we cannot see,
/// may be starting or stopped.
pub(crate) fn free(address: IpAddr, taken: BTreeSet<u16>) -> impl Iterator<Item = u16> {
    let random = RandomState::new().hash_one(std::process::id());
    let first = LOWEST + (random % u64::from(HIGHEST - LOWEST)) as u16;
    let candidates = (LOWEST..=first).rev().chain((first + 1..=HIGHEST).rev());
    candidates
        .filter(move |port| !taken.contains(port) && TcpListener::bind((address, *port)).is_ok())
}
