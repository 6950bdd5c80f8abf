//! Where a connection of the apiserver's really goes. No simulated address is ever the answer.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use kwok_api::addresses;
use kwok_api::object::{self, items, text};
use kwok_client::{Client, Request, Resource};
use serde_json::Value;

/// What the apiserver asks for when a node names no port.
const KUBELET_PORT: u64 = 10250;
/// Reserved, and the source of the addresses that the simulator makes up for nodes.
const RESERVED: IpNet = IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(240, 0, 0, 0)), 4);

pub(super) struct Destinations {
    pub client: Client,
    pub simulator: SocketAddr,
    pub service_ranges: Vec<IpNet>,
}

impl Destinations {
    /// The `host:port` to dial for `wanted`, or why there is none.
    pub(super) async fn find(&self, wanted: &str) -> Result<String, String> {
        let address = wanted.parse::<SocketAddr>().ok();
        let Some(address) = address.filter(|it| !it.ip().to_canonical().is_loopback()) else {
            return Ok(wanted.to_owned());
        };
        let ip = address.ip().to_canonical();
        if address.port() == self.simulator.port() {
            return Ok(self.simulator.to_string());
        } else if self.service_ranges.iter().any(|range| range.contains(&ip)) {
            return Err(format!(
                "{ip} is a Service's address, which leads nowhere on a simulated cluster; give the Service the type ExternalName"
            ));
        }
        let pods = Request::list(&Resource::pods(), "");
        let (nodes, pods) = tokio::try_join!(
            self.client.list(Request::list(&Resource::nodes(), "")),
            (self.client).list(pods.query("fieldSelector", format!("status.podIP={ip}"))),
        )
        .map_err(|error| format!("cannot tell whether {ip} is simulated: {error}"))?;
        by_owner(SocketAddr::new(ip, address.port()), &nodes, &pods)
    }
}

/// `pods` are those that have the address.
fn by_owner(address: SocketAddr, nodes: &[Value], pods: &[Value]) -> Result<String, String> {
    let (ip, port) = (address.ip(), address.port());
    let owners = nodes
        .iter()
        .filter(|node| addresses::of_node(node).any(|shown| shown == ip));
    // As without the relay: a kubelet, or another simulator, is found by its node's Hostname.
    let hostname = owners.clone().find_map(|node| {
        let status = &node["status"];
        let kubelet = status["daemonEndpoints"]["kubeletEndpoint"]["Port"].as_u64();
        let kubelet = kubelet.filter(|port| *port != 0).unwrap_or(KUBELET_PORT);
        let entry = (items(&status["addresses"]).iter()).find(|it| it["type"] == "Hostname")?;
        (kubelet == u64::from(port)).then(|| text(&entry["address"]))
    });
    match (hostname, owners.chain(pods).next()) {
        (Some(host), _) if host.contains(':') => Ok(format!("[{host}]:{port}")),
        (Some(host), _) => Ok(format!("{host}:{port}")),
        (None, Some(owner)) => Err(format!(
            "{ip} is the simulated address of {}, where nothing listens on port {port}",
            object::key(owner)
        )),
        (None, None) if RESERVED.contains(&ip) => Err(format!("{ip} is a simulated address")),
        (None, None) => Ok(address.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_address_of_a_node_or_a_pod_is_never_the_destination() {
        let node = |ip: &str, hostname: Option<&str>, port: u16| {
            let named = hostname.map(|name| json!({"type": "Hostname", "address": name}));
            let addresses = [json!({"type": "InternalIP", "address": ip})].into_iter();
            let status = json!({"addresses": addresses.chain(named).collect::<Value>(), "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}});
            json!({"metadata": {"name": "n"}, "status": status})
        };
        let nodes = [
            node("198.51.100.1", Some("first"), 7000),
            node("198.51.100.1", Some("::1"), 0),
            node("198.51.100.2", None, 7000),
        ];
        let find = |address: &str, pods| by_owner(address.parse().unwrap(), &nodes, pods).ok();
        assert_eq!(find("198.51.100.1:7000", &[]).unwrap(), "first:7000");
        assert_eq!(find("198.51.100.1:10250", &[]).unwrap(), "[::1]:10250");
        assert_eq!(find("198.51.100.3:443", &[]).unwrap(), "198.51.100.3:443");
        for simulated in ["198.51.100.1:9100", "198.51.100.2:7000", "240.1.2.3:7000"] {
            assert_eq!(find(simulated, &[]), None, "{simulated}");
        }
        let pods = [json!({"metadata": {"name": "p"}})];
        assert_eq!(find("198.51.100.3:443", &pods), None);
    }
}
