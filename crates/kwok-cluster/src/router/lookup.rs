//! What the cluster says of a name or an address. A simulated address may be a real neighbour's, so none
//! is ever the answer. The errors are for the user.

use std::net::IpAddr;

use kwok_api::addresses;
use kwok_api::object::{self, items, label, name, namespace, text};
use kwok_client::{Client, Request, Resource};
use serde_json::Value;

use super::table;

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

fn slices() -> Resource {
    Resource::namespaced("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
}

fn unrouted(namespace: &str, name: &str) -> String {
    format!(
        "the Service {namespace}/{name} has no route; give it one with: \
         kwokctl route service/{name} -n {namespace} --to PORT"
    )
}

async fn list(client: &Client, request: Request) -> Result<Vec<Value>, String> {
    let listed = client.list(request).await;
    listed.map_err(|error| format!("the router cannot read the cluster: {error}"))
}

/// The namespace and name of the Service that has this address, as its own or as an endpoint's.
pub(super) async fn service_at(
    client: &Client,
    address: IpAddr,
) -> Result<Option<(String, String)>, String> {
    let has_it = |addresses: &Value| {
        items(addresses)
            .iter()
            .any(|it| text(it).parse() == Ok(address))
    };
    let services = list(client, Request::list(&Resource::services(), "")).await?;
    if let Some(service) = services.iter().find(|it| has_it(&it["spec"]["clusterIPs"])) {
        return Ok(Some((
            namespace(service).to_owned(),
            name(service).to_owned(),
        )));
    }
    // With `--enable-aggregator-routing`, the apiserver picks an endpoint itself.
    let slices = list(client, Request::list(&slices(), "")).await?;
    let is_pod = |it: &Value| it["targetRef"].is_object() && has_it(&it["addresses"]);
    let slice = slices
        .iter()
        .find(|it| items(&it["endpoints"]).iter().any(is_pod));
    Ok(slice.and_then(|it| {
        Some((
            namespace(it).to_owned(),
            label(it, SERVICE_LABEL)?.to_owned(),
        ))
    }))
}

/// Refuses the address of a pod or a node, and one from the range of Services.
pub(super) async fn check_is_real(client: &Client, host: &str) -> Result<(), String> {
    let Some(address) = host.parse::<IpAddr>().ok().filter(|it| !it.is_loopback()) else {
        return Ok(());
    };
    let pods = Request::list(&Resource::pods(), "")
        .query("fieldSelector", format!("status.podIP={address}"));
    let mut owners = list(client, pods).await?;
    let nodes = list(client, Request::list(&Resource::nodes(), "")).await?;
    owners.extend(
        nodes
            .into_iter()
            .filter(|it| addresses::of_node(it).any(|own| own == address)),
    );
    let is_of_services = matches!(address, IpAddr::V4(it) if it.octets().starts_with(&[10, 96]));
    match owners.first() {
        Some(owner) => Err(format!(
            "{address} is the simulated address of {}",
            object::key(owner)
        )),
        None if is_of_services => Err(format!("no Service has the address {address}")),
        None => Ok(()),
    }
}

/// Where a Service without a route leads, if that is anything but simulated pods.
pub(super) async fn resolve(
    client: &Client,
    (namespace, name): (&str, &str),
    port: u16,
) -> Result<(String, u16), String> {
    let unrouted = || unrouted(namespace, name);
    table::check_names(namespace, name).map_err(|error| error.to_string())?;
    let named = Request::list(&Resource::services(), namespace)
        .query("fieldSelector", format!("metadata.name={name}"));
    let service = list(client, named).await?.pop().ok_or_else(unrouted)?;
    let spec = &service["spec"];
    if spec["type"] == "ExternalName" {
        let external = Some(text(&spec["externalName"])).filter(|it| !it.ends_with(".svc"));
        return Ok((external.ok_or_else(unrouted)?.to_owned(), port));
    }
    if spec["selector"].is_object() {
        return Err(unrouted());
    }
    let own = Request::list(&slices(), namespace)
        .query("labelSelector", format!("{SERVICE_LABEL}={name}"));
    let own_port = items(&spec["ports"]).iter().find(|it| it["port"] == port);
    let endpoint = |slice: &Value| {
        let address = slice["endpoints"][0]["addresses"][0].as_str()?;
        let is_meant =
            |it: &&Value| own_port.is_none_or(|own| text(&own["name"]) == text(&it["name"]));
        let target = items(&slice["ports"]).iter().find(is_meant)?;
        Some((
            address.to_owned(),
            target["port"].as_u64()?.try_into().ok()?,
        ))
    };
    let endpoint = list(client, own).await?.iter().find_map(endpoint);
    endpoint.ok_or_else(unrouted)
}
