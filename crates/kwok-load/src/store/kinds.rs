//! Where in etcd the apiserver keeps each kind.

use std::collections::HashSet;

use kwok_api::Error;
use kwok_api::object;
use kwok_client::{Client, Discovery, Request, Resource};

use crate::snapshot::fetch::qualified_name;

pub(crate) struct Kinds {
    pub(crate) discovery: Discovery,
    /// The names of the cluster's definitions.
    defined: HashSet<String>,
    /// API versions that another server serves, named as their APIServices are.
    aggregated: HashSet<String>,
}

impl Kinds {
    pub(super) async fn read(client: &Client) -> Result<Self, Error> {
        let services =
            Resource::cluster_scoped("apiregistration.k8s.io/v1", "APIService", "apiservices");
        let services = client.list(Request::list(&services, "")).await?;
        let definitions = Request::list(&Resource::crds(), "").metadata_only();
        let definitions = client.list(definitions).await?;
        let aggregated = (services.iter()).filter(|it| !it["spec"]["service"].is_null());
        let aggregated = aggregated.map(|it| object::name(it).to_owned()).collect();
        Ok(Self {
            discovery: client.discover().await?,
            defined: (definitions.iter().map(|it| object::name(it).to_owned())).collect(),
            aggregated,
        })
    }

    pub(crate) fn is_custom(&self, resource: &Resource) -> bool {
        self.defined.contains(&qualified_name(resource))
    }

    pub(super) fn has_definition_in(&self, group: &str) -> bool {
        let mut names = self.defined.iter().filter_map(|name| name.split_once('.'));
        names.any(|(_, defined)| defined == group)
    }

    /// Below the prefix. `None` for a kind that is not stored there.
    pub(crate) fn directory(&self, resource: &Resource) -> Option<String> {
        let (group, plural) = (resource.group(), resource.plural.as_str());
        let version = resource.api_version.rsplit('/').next().unwrap_or_default();
        if self.aggregated.contains(&format!("{version}.{group}"))
            || !self.discovery.allows(resource, "watch")
        {
            return None;
        }
        if self.is_custom(resource) {
            return Some(format!("{group}/{plural}"));
        }
        Some(match (group, plural) {
            ("", "nodes") => "minions".to_owned(),
            ("", "services") => "services/specs".to_owned(),
            ("", "endpoints") => "services/endpoints".to_owned(),
            ("", "replicationcontrollers") => "controllers".to_owned(),
            ("networking.k8s.io", "ingresses") => "ingress".to_owned(),
            ("apiextensions.k8s.io" | "apiregistration.k8s.io", _) => format!("{group}/{plural}"),
            _ => plural.to_owned(),
        })
    }
}
