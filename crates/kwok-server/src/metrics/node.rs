//! A node and its pods, as a scrape reads them.

use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError};

use http::StatusCode;
use kwok_client::{Client, Request, Resource};
use kwok_engine::metrics::{Scrape, Totals};
use serde_json::Value;

use crate::metric_rules::View;
use crate::refusal::Refusal;
use crate::shared::Shared;

pub(super) struct Snapshot {
    node: Value,
    pods: Vec<Value>,
    view: View,
}

impl Snapshot {
    /// `None` if there is no such node.
    pub(super) async fn read(
        client: &Client,
        name: &str,
        view: View,
    ) -> Result<Option<Self>, Refusal> {
        let unavailable = |error| {
            Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("cannot read node {name} or its pods: {error}"),
            )
        };
        if !is_node_name(name) {
            return Ok(None);
        }
        let node = match client
            .send(Request::get(&Resource::nodes(), "", name))
            .await
        {
            Err(error) if error.is_not_found() => return Ok(None),
            node => node.map_err(unavailable)?,
        };
        let on_node = Request::list(&Resource::pods(), "")
            .query("fieldSelector", format!("spec.nodeName={name}"));
        // Any recent version will do, and the apiserver's cache has an index by node.
        let listed = client.send(on_node.query("resourceVersion", 0)).await;
        let mut listed = listed.map_err(unavailable)?;
        let pods = listed.get_mut("items").and_then(Value::as_array_mut);
        let mut pods = pods.map(std::mem::take).unwrap_or_default();
        pods.retain(|pod| view == View::Rules || pod["status"]["phase"] == "Running");
        Ok(Some(Self { node, pods, view }))
    }

    /// `measure` gives its result, and the failures to log.
    pub(super) async fn evaluate<T: Send + 'static>(
        self,
        shared: Arc<Shared>,
        measure: impl FnOnce(&Scrape<'_>, &mut Totals) -> (T, BTreeSet<String>) + Send + 'static,
    ) -> Result<T, Refusal> {
        super::evaluate(move || {
            let rules = &shared.rules.metrics;
            let totals = rules.totals_of(&self.node, self.view);
            let scrape = Scrape {
                node: &self.node,
                pods: &self.pods,
                rule_for: &|pod, container| rules.rule_in(self.view, pod, container),
                now: jiff::Timestamp::now(),
            };
            let mut totals = totals.lock().unwrap_or_else(PoisonError::into_inner);
            let (result, failures) = measure(&scrape, &mut totals);
            rules.log(&failures);
            result
        })
        .await
    }
}

/// The name goes into a path and a selector, so nothing else may pass.
pub(super) fn is_node_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
}
