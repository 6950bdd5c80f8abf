//! Finds the objects that a failure or a healing is about.

use std::collections::{HashMap, HashSet};

use kwok_api::object::{self, annotation, label, text};
use kwok_api::progress::Reporter;
use kwok_api::{Error, ErrorKind};
use kwok_client::{Client, Request, Resource};
use kwok_engine::failure::{self, FAIL, FAIL_ID, FAILING, FailureKind, Record};
use kwok_engine::{kubelet, machine};
use kwok_load::scale::SET_LABEL;
use kwok_sim::Configuration;
use serde_json::Value;

use super::request::{Failure, Heal, Hit, Scope};
use crate::Result;

const POOL: &str = "kwok.sim/pool";
/// The first of these that a node has names its pool.
pub(crate) const POOL_LABELS: [&str; 2] = [POOL, SET_LABEL];

/// Tells simulated nodes from real ones.
pub(super) enum Simulated<'a> {
    By(&'a Configuration),
    /// Only the marks that a simulator leaves can tell. These nodes have its leases.
    Marked(HashSet<String>),
}

impl Simulated<'_> {
    pub(super) async fn find_out(client: &Client) -> Result<Self> {
        let leases = list_if_allowed(
            client,
            Request::list(&Resource::leases(), "kube-node-lease"),
        );
        // A kubelet holds its lease under the node's own name.
        let of_simulator = |lease: &Value| {
            let (name, holder) = (object::name(lease), text(&lease["spec"]["holderIdentity"]));
            (!holder.is_empty() && holder != name).then(|| name.to_owned())
        };
        Ok(Self::Marked(
            leases.await?.iter().filter_map(of_simulator).collect(),
        ))
    }

    fn includes(&self, node: &Value) -> bool {
        match self {
            Self::By(configuration) => configuration.selects(node),
            Self::Marked(leased) => {
                annotation(node, "kwok.x-k8s.io/node") == Some("fake")
                    || kubelet::written_by_stage(node)
                    || leased.contains(object::name(node))
            }
        }
    }
}

/// What the selectors of a [`Failure`] match.
struct Selection {
    /// Sorted by name.
    objects: Vec<Value>,
    /// For pods, the metadata of every node.
    nodes: HashMap<String, Value>,
}

impl Selection {
    async fn read(client: &Client, failure: &Failure) -> Result<Self> {
        let resource = if failure.of_nodes {
            Resource::nodes()
        } else {
            Resource::pods()
        };
        let selector = failure.labels.join(",");
        let mut objects = Vec::new();
        for name in &failure.names {
            objects.push(
                client
                    .send(Request::get(&resource, failure.scope(), name))
                    .await?,
            );
        }
        if failure.names.is_empty() {
            let mut pages = client
                .pages(Request::list(&resource, failure.scope()).query("labelSelector", &selector));
            while let Some(page) = pages.next().await? {
                objects.extend(page.into_readable().flatten().map(slim));
            }
        } else if let Ok(selector) = selector.parse::<kwok_api::LabelSelector>() {
            objects.retain(|object| selector.matches(&object["metadata"]["labels"]));
        }
        let mut selection = Self {
            objects: Vec::new(),
            nodes: HashMap::new(),
        };
        if !failure.of_nodes && !objects.is_empty() {
            let nodes = client
                .list(Request::list(&Resource::nodes(), "").metadata_only())
                .await?;
            let named = |node: Value| (object::name(&node).to_owned(), node);
            selection.nodes = nodes.into_iter().map(named).collect();
        }
        objects.retain(|object| {
            let node = selection.node_of(object);
            let has = |key, value: &str| label(node, key) == Some(value);
            (failure.zone.as_deref()).is_none_or(|zone| has(machine::ZONE, zone))
                && (failure.pool.as_deref())
                    .is_none_or(|pool| has(POOL, pool) || has(SET_LABEL, pool))
        });
        objects.sort_by_cached_key(object::key);
        objects.dedup_by_key(|object| object::key(object));
        Ok(Self {
            objects,
            ..selection
        })
    }

    /// A node itself, or a pod's; null if it has none.
    fn node_of<'a>(&'a self, object: &'a Value) -> &'a Value {
        match object::namespace(object) {
            "" => object,
            _ => (self.nodes.get(text(&object["spec"]["nodeName"]))).unwrap_or(&Value::Null),
        }
    }
}

/// Only what selecting reads, since a cluster may have very many pods.
fn slim(mut object: Value) -> Value {
    for (parent, kept) in [
        ("spec", ["nodeName", ""]),
        ("status", ["phase", "capacity"]),
    ] {
        if let Some(Value::Object(fields)) = object.get_mut(parent) {
            fields.retain(|key, _| kept.contains(&key.as_str()));
        }
    }
    if !object::namespace(&object).is_empty() {
        object::remove(&mut object, "/metadata", "managedFields");
    }
    object
}

/// The objects that are to fail, sorted by name; never none.
pub(super) async fn victims(
    client: &Client,
    failure: &Failure,
    simulated: &Simulated<'_>,
    reporter: &Reporter,
) -> Result<Vec<Value>> {
    let selection = Selection::read(client, failure).await?;
    let noun = if failure.of_nodes { "node" } else { "pod" };
    let loses_devices = failure.order.kind == FailureKind::DeviceLoss;
    let mut with_slices = HashSet::new();
    if loses_devices {
        let slices = Request::list(&Resource::resource_slices(), "");
        let slices = list_if_allowed(client, slices).await?;
        with_slices.extend(
            slices
                .iter()
                .map(|slice| text(&slice["spec"]["nodeName"]).to_owned()),
        );
    }
    let obstacle = |object: &Value| {
        let node = selection.node_of(object);
        let has_devices = || {
            failure::devices(node, "capacity").next().is_some()
                || with_slices.contains(object::name(node))
        };
        Some(if node.is_null() {
            "on no node"
        } else if !simulated.includes(node) {
            if failure.of_nodes {
                "not simulated"
            } else {
                "not on a simulated node"
            }
        } else if matches!(object::phase(object), "Succeeded" | "Failed") {
            "no longer running"
        } else if loses_devices && !has_devices() {
            "without devices"
        } else {
            return None;
        })
    };
    let (mut victims, mut spared) = (Vec::new(), std::collections::BTreeMap::<_, usize>::new());
    let is_drawn = failure.share.is_some() || failure.count.is_some();
    for object in &selection.objects {
        match obstacle(object) {
            Some(reason) if !failure.names.is_empty() => {
                let message = format!(
                    "the {noun} {} is {reason}, so it cannot fail",
                    object::name(object)
                );
                return Err(Error::of(ErrorKind::Unsupported, message));
            }
            Some(reason) => *spared.entry(reason).or_default() += 1,
            None if is_drawn && annotation(object, FAIL).is_some() => {
                *spared.entry("failing already").or_default() += 1;
            }
            None => victims.push(object.clone()),
        }
    }
    let spared: Vec<_> = spared
        .iter()
        .map(|(reason, count)| format!("{count} {reason}"))
        .collect();
    match (victims.is_empty(), spared.join(", ")) {
        (true, spared) if spared.is_empty() => return Err(nothing_matches(failure, noun)),
        (true, spared) => {
            let message = format!("no {noun} that is selected can fail: {spared}");
            return Err(Error::of(ErrorKind::NotFound, message));
        }
        (false, spared) if spared.is_empty() => {}
        (false, spared) => reporter.note(format_args!("Passed over: {spared}")),
    }
    Ok(draw(victims, failure))
}

fn nothing_matches(failure: &Failure, noun: &str) -> Error {
    let place = match failure.scope() {
        "" => String::new(),
        namespace => format!(" in the namespace {namespace}"),
    };
    let error = Error::of(ErrorKind::NotFound, format!("no {noun}{place} is selected"));
    match (&failure.zone, &failure.pool) {
        (None, None) => error,
        _ => error.hint(format!(
            "see `kubectl get nodes -L {},{POOL},{SET_LABEL}`",
            machine::ZONE
        )),
    }
}

/// Each object has its own lot, so one more or less in the cluster does not change the others' order.
fn draw(mut objects: Vec<Value>, failure: &Failure) -> Vec<Value> {
    // Less a little, since 0.07 × 100 is just above 7.
    let of_share = |share: f64| (share * objects.len() as f64 - 1e-9).ceil().max(1.0) as usize;
    if let Some(count) = failure.share.map(of_share).or(failure.count) {
        let seed = failure.seed.to_string();
        objects.sort_by_cached_key(|object| machine::lot(&[&seed, &object::key(object)]));
        objects.truncate(count);
        objects.sort_by_cached_key(object::key);
    }
    objects
}

/// The failures that are to end.
pub(super) async fn patients(client: &Client, heal: &Heal) -> Result<Vec<Hit>> {
    let selections = match &heal.scope {
        Scope::Hits(hits) => return Ok(hits.clone()),
        Scope::Selected(selections) => selections,
    };
    let failure_of = |object: &Value| {
        let ordered = annotation(object, FAIL).or(annotation(object, FAILING))?;
        let kind = (ordered.parse().ok()).or_else(|| Record::read(object)?.kind())?;
        Some(Hit::new(
            object,
            kind,
            annotation(object, FAIL_ID).unwrap_or_default(),
        ))
    };
    let mut hits = Vec::new();
    for selectors in selections {
        let selection = Selection::read(client, selectors).await?;
        hits.extend(selection.objects.iter().filter_map(failure_of));
    }
    Ok(hits)
}

/// Nothing if the kind is not served, or may not be listed.
async fn list_if_allowed(client: &Client, list: Request) -> Result<Vec<Value>> {
    match client.list(list).await {
        Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(Vec::new()),
        objects => Ok(objects?),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_share_is_rounded_up_and_follows_the_seed_evenly() {
        let nodes: Vec<_> = (0..100)
            .map(|index| json!({"metadata": {"name": format!("node-{index:06}")}}))
            .collect();
        let drawn = |share, seed| draw(nodes.clone(), &Failure::nodes().share(share).seed(seed));
        assert_eq!(
            [0.07, 0.071, 1e-12, 1.0].map(|share| drawn(share, 0).len()),
            [7, 8, 1, 100]
        );
        assert_ne!(drawn(0.1, 1), drawn(0.1, 2));
        let mut reversed = nodes.clone();
        reversed.reverse();
        assert_eq!(
            draw(reversed, &Failure::nodes().count(10).seed(1)),
            drawn(0.1, 1)
        );

        let mut times = HashMap::<_, u32>::new();
        for node in (0..500).flat_map(|seed| drawn(0.1, seed)) {
            *times.entry(object::key(&node)).or_default() += 1;
        }
        assert!(
            times.len() == 100 && times.values().all(|times| (25..=75).contains(times)),
            "{times:?}"
        );
    }
}
