//! What the plan needs to know about this machine.

use std::net::{IpAddr, Ipv6Addr};

#[derive(Clone, Debug, Default)]
pub(crate) struct Host {
    /// Go's name for it.
    pub(crate) architecture: String,
    /// The memory that our processes may use, in bytes.
    pub(crate) memory: Option<u64>,
    /// The user's own `GOGC` and `GOMEMLIMIT`, which beat ours.
    pub(crate) go_gc: Option<String>,
    pub(crate) go_memory_limit: Option<String>,
    /// The names and addresses under which other machines know this one.
    pub(crate) names: Vec<String>,
}

impl Host {
    pub(crate) fn detect() -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let host_name = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        let addresses = addresses()
            .into_iter()
            .filter(|address| !address.is_loopback());
        Self {
            architecture: crate::artifacts::go_arch().to_owned(),
            memory: memory(),
            go_gc: variable("GOGC"),
            go_memory_limit: variable("GOMEMLIMIT"),
            names: addresses
                .map(|address| address.to_string())
                .chain(Some(host_name).filter(|name| name.is_ascii() && !name.is_empty()))
                .collect(),
        }
    }
}

/// Empty where there is no such file, as on macOS.
fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

fn memory() -> Option<u64> {
    let kibibytes: u64 = read("/proc/meminfo")
        .strip_prefix("MemTotal:")?
        .split_whitespace()
        .next()?
        .parse()
        .ok()?;
    [
        "/sys/fs/cgroup/memory.max",
        "/sys/fs/cgroup/memory/memory.limit_in_bytes",
    ]
    .into_iter()
    .filter_map(|path| read(path).trim().parse().ok())
    .chain([kibibytes << 10])
    .min()
}

fn addresses() -> Vec<IpAddr> {
    let routes = read("/proc/net/fib_trie");
    let v4 = (routes.lines().zip(routes.lines().skip(1)))
        .filter(|(_, kind)| kind.ends_with("host LOCAL"))
        .filter_map(|(address, _)| address.rsplit(' ').next()?.parse().ok());
    let interfaces = read("/proc/net/if_inet6");
    let v6 = (interfaces.lines())
        .filter_map(|line| u128::from_str_radix(line.split(' ').next()?, 16).ok())
        .map(|bits| IpAddr::V6(Ipv6Addr::from(bits)));
    v4.chain(v6).collect()
}
