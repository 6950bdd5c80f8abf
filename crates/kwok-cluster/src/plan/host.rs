//! What the plan needs to know about this machine.

use std::net::IpAddr;

use sysinfo::{MemoryRefreshKind, Networks, System};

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

fn memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let limit = system.cgroup_limits().map(|limits| limits.total_memory);
    Some(limit.unwrap_or(system.total_memory())).filter(|&bytes| bytes > 0)
}

fn addresses() -> Vec<IpAddr> {
    let networks = Networks::new_with_refreshed_list().ok();
    let interfaces = networks.iter().flat_map(|networks| networks.values());
    interfaces
        .flat_map(|interface| interface.ip_networks())
        .map(|network| network.addr)
        .collect()
}
