//! Where a new volume lies.

use std::collections::BTreeSet;

use kwok_api::object::{self, items, text};
use kwok_client::{Error, Request, Resource};
use kwok_engine::machine::{self, ZONE};
use serde_json::{Value, json};

use crate::context::Context;

/// Enough nodes to show a cluster's zones.
const SAMPLE: u32 = 200;

/// The terms of the volume's node affinity; none if every node reaches it. `node` is the one that
/// the scheduler chose for the claim's first pod.
pub(super) async fn terms(
    context: &Context,
    claim: &Value,
    class: &Value,
    node: Option<&Value>,
) -> Result<Vec<Value>, Error> {
    let is_shared = |mode: &Value| text(mode).ends_with("Many");
    // Without the cloud's labels on nodes there are no zones, and a file share spans them.
    if !context.settings.cloud.whole || items(&claim["spec"]["accessModes"]).iter().any(is_shared) {
        return Ok(Vec::new());
    }
    if let Some(node) = node {
        return Ok(vec![in_zone(machine::zone(node))]);
    }
    // Without a class nobody says when to bind, so its pod may need any node.
    if class.is_null() {
        return Ok(Vec::new());
    }
    let list = Request::list(&Resource::nodes(), "").metadata_only();
    let page = context
        .client
        .pages(list.query("limit", SAMPLE))
        .next()
        .await?;
    let nodes = page
        .into_iter()
        .flat_map(|page| page.into_readable().flatten());
    let nodes: Vec<_> = nodes
        .filter(|node| context.settings.selection.selects(node))
        .collect();
    Ok(before_any_pod(
        claim,
        items(&class["allowedTopologies"]),
        &nodes,
    ))
}

fn before_any_pod(claim: &Value, allowed: &[Value], nodes: &[Value]) -> Vec<Value> {
    let holds = |rule: &Value, node: &Value| {
        items(&rule["values"]).contains(&node["metadata"]["labels"][text(&rule["key"])])
    };
    let is_allowed = |node: &&Value| {
        allowed.is_empty()
            || (allowed.iter()).any(|term| rules(term).iter().all(|rule| holds(rule, node)))
    };
    let zones: BTreeSet<_> = nodes.iter().filter(is_allowed).map(machine::zone).collect();
    // By number and not by name, so that the claims of one StatefulSet pod lie together.
    let turn = machine::ordinal(object::name(claim)).unwrap_or(0);
    if let Some(zone) = zones
        .iter()
        .nth((turn % zones.len().max(1) as u64) as usize)
    {
        return vec![in_zone(zone)];
    }
    let requirement =
        |rule: &Value| json!({"key": rule["key"], "operator": "In", "values": rule["values"]});
    let term =
        |term| json!({"matchExpressions": rules(term).iter().map(requirement).collect::<Value>()});
    allowed.iter().map(term).collect()
}

fn rules(term: &Value) -> &[Value] {
    items(&term["matchLabelExpressions"])
}

fn in_zone(zone: &str) -> Value {
    json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_take_the_allowed_zones_in_turn() {
        let node = |zone| json!({"metadata": {"labels": {ZONE: zone}}});
        let nodes = ["b", "a", "c", "a"].map(node);
        let place = |name: &str, allowed: &[&str], nodes: &[Value]| {
            let term = json!({"matchLabelExpressions": [{"key": ZONE, "values": allowed}]});
            let terms = Vec::from_iter((!allowed.is_empty()).then_some(term));
            before_any_pod(&json!({"metadata": {"name": name}}), &terms, nodes)
        };
        assert_eq!(place("data", &[], &nodes), [in_zone("a")]);
        assert_eq!(place("data-db-4", &[], &nodes), [in_zone("b")]);
        assert_eq!(place("logs-db-4", &[], &nodes), [in_zone("b")]);
        assert_eq!(place("data-db-1", &["b", "c"], &nodes), [in_zone("c")]);
        assert_eq!(place("data", &["z"], &nodes), [in_zone("z")]);
        assert!(place("data", &[], &[]).is_empty());
    }
}
