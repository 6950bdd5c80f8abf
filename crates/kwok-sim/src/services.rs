//! Follows Services, so that no pod or node is given an address that one has, or may get.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use futures::StreamExt;
use ipnet::IpNet;
use kwok_api::{addresses, object};
use kwok_client::{Client, Mirror, Request, Resource, Update};
use serde_json::Value;

use crate::nodes::{Nodes, Startup};
use crate::stats::Stats;

/// After this many failed lists, pods no longer wait for the first one.
const PATIENCE: u32 = 6;

struct Services {
    client: Client,
    nodes: Arc<Nodes>,
    stats: Arc<Stats>,
    addresses: HashMap<String, Vec<IpAddr>>,
    /// `None` once the cluster has declined to tell.
    ranges: Option<Vec<IpNet>>,
}

/// Ends only if Services may not be listed, as under upstream's role.
pub(crate) async fn follow(client: Client, nodes: Arc<Nodes>, stats: Arc<Stats>) {
    nodes.reached(Startup::NodesListed).await;
    let mut updates = client.updates::<Value>(Request::list(&Resource::services(), ""));
    let mut services = Services {
        client,
        nodes: nodes.clone(),
        stats: stats.clone(),
        addresses: HashMap::new(),
        ranges: None,
    };
    let (mut mirror, mut failures) = (Mirror::default(), 0);
    while let Some(update) = updates.next().await {
        for update in mirror.apply(update, services.addresses.keys()) {
            match update {
                Update::ListStarted => {}
                Update::Unreadable(service) => tracing::warn!("{service}; it is skipped"),
                Update::Applied(service) => {
                    let shown: Vec<_> = addresses::of_service(&service).collect();
                    let has_new_range = services.outside_the_ranges(&shown);
                    services.set(object::key(&service), shown);
                    if has_new_range && !mirror.is_listing() {
                        services.read_ranges().await;
                    }
                }
                Update::Deleted(service) => services.set(object::key(&service), Vec::new()),
                Update::Gone(key) => services.set(key, Vec::new()),
                Update::ListEnded => {
                    services.read_ranges().await;
                    nodes.services_are_known();
                }
                // An apiserver that is starting again refuses everyone for a moment.
                Update::Failed(error)
                    if matches!(error.code(), Some(403 | 404)) && !mirror.has_listed() =>
                {
                    tracing::info!(
                        "Services may not be listed, so a pod may get the address of one. Keep pod \
                         blocks out of the Service range, or add this rule and restart: \
                         {{apiGroups: [\"\", networking.k8s.io], resources: [services, servicecidrs], verbs: [list, watch]}}"
                    );
                    nodes.addresses.do_without_services();
                    return nodes.services_are_known();
                }
                Update::Failed(error) => {
                    stats.warn_retrying("Cannot watch Services", &error);
                    failures += 1;
                    if failures == PATIENCE {
                        nodes.services_are_known();
                    }
                }
            }
        }
    }
}

impl Services {
    fn set(&mut self, key: String, after: Vec<IpAddr>) {
        let before = self.addresses.remove(&key).unwrap_or_default();
        (self.nodes.addresses).replace(("Service", &key), &before, &after);
        if !after.is_empty() {
            self.addresses.insert(key, after);
        }
    }

    fn outside_the_ranges(&self, shown: &[IpAddr]) -> bool {
        self.ranges.as_ref().is_some_and(|ranges| {
            let is_inside = |address| ranges.iter().any(|range| range.contains(address));
            !shown.iter().all(is_inside)
        })
    }

    async fn read_ranges(&mut self) {
        match self.client.service_ranges().await {
            // A new cluster has neither yet.
            Ok(ranges) if ranges.is_empty() && !self.addresses.is_empty() => self.ranges = None,
            Ok(ranges) => {
                self.nodes.addresses.set_service_ranges(ranges.clone());
                self.ranges = Some(ranges);
            }
            Err(error) => {
                self.stats
                    .warn_retrying("Cannot read the Service range", &error);
                self.ranges.get_or_insert_default();
            }
        }
    }
}
