//! Finds the ranges from which the apiserver gives Services their addresses.

use ipnet::IpNet;
use kwok_api::object::{items, text};
use serde_json::json;

use crate::{Client, Error, Request, Resource};

/// Reserved for documentation, and so in nobody's Service range.
const OUTSIDERS: [(&str, &str); 2] = [("IPv4", "203.0.113.1"), ("IPv6", "3fff::1")];

impl Client {
    /// The cluster's Service ranges; none if it does not tell us.
    #[doc(hidden)]
    pub async fn service_ranges(&self) -> Result<Vec<IpNet>, Error> {
        let cidrs = Resource::cluster_scoped("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs");
        match self.list(Request::list(&cidrs, "")).await {
            Ok(objects) => Ok(objects
                .iter()
                .flat_map(|object| items(&object["spec"]["cidrs"]))
                .filter_map(|range| text(range).parse().ok())
                .collect()),
            Err(error) if !error.is_refusal() => Err(error),
            Err(error) if error.is_not_found() => {
                let refusals = OUTSIDERS.map(|outsider| self.range_in_refusal(outsider));
                let ranges = futures::future::try_join_all(refusals).await?;
                Ok(ranges.into_iter().flatten().collect())
            }
            Err(_) => Ok(Vec::new()),
        }
    }

    /// Before Kubernetes 1.33 no object holds the range, but the refusal of an address outside it does.
    async fn range_in_refusal(
        &self,
        (family, address): (&str, &str),
    ) -> Result<Option<IpNet>, Error> {
        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "kwok-service-range"},
            "spec": {"clusterIP": address, "ipFamilies": [family], "ports": [{"port": 80}]},
        });
        let request = Request::create(&Resource::services(), "default", &service);
        match self.send_retrying(request.query("dryRun", "All")).await {
            Ok(_) => Ok(None),
            Err(error) if !error.is_refusal() => Err(error),
            Err(error) => Ok(error
                .to_string()
                .split_once("The range of valid IPs is ")
                .and_then(|(_, range)| range.parse().ok())),
        }
    }
}
