//! Whether a restore can do without the programs that serve the cluster's webhooks.

use kwok_api::object::{items, text};
use kwok_client::{Client, Request, Resource};
use serde_json::Value;

use crate::snapshot::archive::{Archive, Entry};

impl Archive {
    /// Admission judges plain manifests, and only a webhook can store some kinds in another version.
    #[doc(hidden)]
    pub async fn needs_webhooks(&self, client: &Client) -> Result<bool, kwok_api::Error> {
        if !self.entries.iter().all(Entry::was_admitted) {
            return Ok(true);
        }
        let definitions = client.list(Request::list(&Resource::crds(), "")).await?;
        let converts = |definition: &Value| {
            let spec = &definition["spec"];
            let (group, kind) = (text(&spec["group"]), text(&spec["names"]["kind"]));
            let mut versions = items(&spec["versions"]).iter();
            let stored = versions.find(|it| it["storage"] == true);
            let stored = format!("{group}/{}", stored.map_or("", |it| text(&it["name"])));
            let is_other = |it: &Entry| it.identity.is(group, kind) && it.api_version != stored;
            spec["conversion"]["strategy"] == "Webhook" && self.entries.iter().any(is_other)
        };
        Ok(definitions.iter().any(converts))
    }
}
