//! The apiserver's way to the simulator, where both run on the host.
//!
//! Its node proxy refuses loopback. So it is told to ask for a node's InternalIP, and to make its
//! connections into the cluster through a relay, which leads that address to the simulator. The
//! relay starts and stops with the apiserver, since webhooks are called while the simulator is paused.

mod destination;
mod relay;

use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use kwok_api::kwokctl::{Component, Env};
use serde_json::json;

pub use self::relay::relay;
use crate::Layout;
use crate::names::{APISERVER, SIMULATOR};

/// The first argument that makes the launcher call [`relay`].
pub const RELAY_COMMAND: &str = "relay-egress";
const RELAY: &str = "kube-apiserver-egress";
const CONFIG: &str = "egress.yaml";
/// Relative to the working directory of both, since a socket's path must be short.
const SOCKET: &str = "egress.sock";
const BY_HOSTNAME: &str = "--kubelet-preferred-address-types=Hostname";
/// The user's choice of one of these rules the relay out.
const RIVAL_FLAGS: [&str; 3] = [
    "egress-selector-config-file",
    "kubelet-preferred-address-types",
    "kubelet-certificate-authority",
];

fn config_flag(layout: &Layout) -> String {
    let file = layout.join(CONFIG);
    format!("--egress-selector-config-file={}", file.display())
}

/// The simulator, if it is the launcher and runs on the host.
fn own_simulator(components: &[Component]) -> Option<&Component> {
    components.iter().find(|it| {
        it.name == SIMULATOR
            && it.image.is_none()
            && it.args.first().is_some_and(|first| first == SIMULATOR)
    })
}

/// Points the apiserver at the relay, where there can be one. Returns the file that it then needs.
pub(crate) fn plan<'a>(
    components: &mut [Component],
    layout: &Layout,
    mut extra_flags: impl Iterator<Item = &'a str>,
) -> Option<(PathBuf, String)> {
    own_simulator(components)?;
    let server = components.iter_mut().find(|it| it.name == APISERVER)?;
    if server.image.is_some() || extra_flags.any(|flag| RIVAL_FLAGS.contains(&flag)) {
        return None;
    }
    let position = server.args.iter().position(|arg| arg == BY_HOSTNAME)?;
    server.args[position] = "--kubelet-preferred-address-types=InternalIP,Hostname".to_owned();
    server.args.insert(position + 1, config_flag(layout));
    let connection =
        json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": SOCKET}}});
    let config = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    });
    Some((layout.join(CONFIG), kwok_api::yaml::to_string(&config)))
}

fn flag<'a>(component: &'a Component, prefix: &str) -> &'a str {
    let mut args = component.args.iter().rev();
    args.find_map(|arg| arg.strip_prefix(prefix))
        .unwrap_or_default()
}

fn service_ranges(server: &Component) -> &str {
    flag(server, "--service-cluster-ip-range=")
}

/// The relay's process, if this component is an apiserver that has one.
pub(crate) fn relay_of(
    server: &Component,
    all: &[Component],
    layout: &Layout,
) -> Option<Component> {
    server.args.contains(&config_flag(layout)).then_some(())?;
    let simulator = own_simulator(all)?;
    let args = [
        RELAY_COMMAND,
        &layout.kubeconfig().display().to_string(),
        flag(simulator, "--server-address="),
        service_ranges(server),
    ]
    .map(str::to_owned);
    Some(Component {
        name: RELAY.to_owned(),
        binary: simulator.binary.clone(),
        args: args.into(),
        work_dir: server.work_dir.clone(),
        ..Component::default()
    })
}

/// The apiserver as it is started. With an HTTP proxy, it would ask that for the nodes' addresses.
pub(crate) fn past_proxies(server: &Component) -> Component {
    // Go takes the first of the two spellings that is not empty.
    let variable = |name: &str| {
        [name.to_owned(), name.to_lowercase()]
            .iter()
            .find_map(|name| {
                let own = server.envs.iter().rfind(|env| env.name == *name);
                let value = own
                    .map(|env| env.value.clone())
                    .or_else(|| std::env::var(name).ok());
                value.filter(|value| !value.is_empty())
            })
    };
    let mut started = server.clone();
    if variable("HTTPS_PROXY")
        .or_else(|| variable("HTTP_PROXY"))
        .is_some()
    {
        let ranges = service_ranges(server).split(',');
        let ranges: Vec<IpNet> = ranges.filter_map(|range| range.parse().ok()).collect();
        let direct = all_but(&ranges).into_iter().map(|block| block.to_string());
        let entries: Vec<_> = variable("NO_PROXY").into_iter().chain(direct).collect();
        started.envs.push(Env {
            name: "NO_PROXY".to_owned(),
            value: entries.join(","),
        });
    }
    started
}

/// Blocks that cover every address outside `ranges`, of which each family has at most one.
fn all_but(ranges: &[IpNet]) -> Vec<IpNet> {
    let mut blocks = Vec::new();
    for family in [IpAddr::from([0u8; 4]), IpAddr::from([0u16; 8])] {
        let range = (ranges.iter()).find(|range| range.addr().is_ipv4() == family.is_ipv4());
        let Some(mut inner) = range.map(IpNet::trunc) else {
            blocks.push(IpNet::new_assert(family, 0));
            continue;
        };
        while let Some(outer) = inner.supernet() {
            let halves = outer.subnets(inner.prefix_len()).into_iter().flatten();
            blocks.extend(halves.filter(|half| *half != inner));
            inner = outer;
        }
    }
    blocks
}
