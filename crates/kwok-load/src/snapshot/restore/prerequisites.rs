//! What has to be in place before a wave of objects can be created.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use kwok_api::object::text;
use kwok_client::set_aside::LAG;
use kwok_client::{Request, Resource, wait_for};
use serde_json::{Value, json};

use super::state::{Outcome, Restore};
use crate::{Error, FIELD_MANAGER};

const DEFINITION_POLL: Duration = Duration::from_millis(100);
const DEFINITION_WAIT: Duration = Duration::from_secs(30);

/// Waits until the kinds of `wave` that the snapshot has defined are served.
pub(super) async fn wait_for_definitions(
    restore: &mut Restore<'_>,
    wave: &[usize],
) -> Result<(), Error> {
    let mut awaited = HashSet::new();
    for &at in wave.iter().filter(|&&at| restore.resource(at).is_err()) {
        let entry = restore.entries[at];
        let definition = restore.index.definition(entry);
        if definition.is_some_and(|at| !restore.state().slots[at].outcome.is_failure()) {
            awaited.insert((entry.api_version.as_str(), entry.identity.kind.as_str()));
        }
    }
    if awaited.is_empty() {
        return Ok(());
    }
    let (client, awaited) = (restore.client, &awaited);
    let served = wait_for(DEFINITION_WAIT, DEFINITION_POLL, || async move {
        let discovery = client.discover().await.map_err(drop)?;
        let is_whole = awaited
            .iter()
            .all(|(version, kind)| discovery.by_kind(version, kind).is_some());
        is_whole.then_some(discovery).ok_or(())
    });
    restore.discovery = match served.await {
        Ok(discovery) => discovery,
        // The objects of a kind that is still not served fail one by one.
        Err(_) => client.discover().await?,
    };
    Ok(())
}

/// In the order in which they are made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Need {
    Namespace,
    ServiceAccount,
    Node,
    PriorityClass,
    RuntimeClass,
}

impl Need {
    fn resource(self) -> Resource {
        match self {
            Self::Namespace => Resource::cluster_scoped("v1", "Namespace", "namespaces"),
            Self::ServiceAccount => Resource::namespaced("v1", "ServiceAccount", "serviceaccounts"),
            Self::Node => Resource::nodes(),
            Self::PriorityClass => {
                Resource::cluster_scoped("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
            }
            Self::RuntimeClass => {
                Resource::cluster_scoped("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")
            }
        }
    }

    /// A pod needs its classes only to be admitted.
    fn is_temporary(self) -> bool {
        matches!(self, Self::PriorityClass | Self::RuntimeClass)
    }

    /// `needer` is the first object that needs it.
    fn object(self, name: &str, needer: &Value) -> Value {
        let spec = &needer["spec"];
        let mut object = match self {
            Self::Namespace | Self::ServiceAccount => json!({}),
            // Without it, the pod garbage collector would delete the pods. It takes no others.
            Self::Node => json!({
                "metadata": {"annotations": {"kwok.x-k8s.io/node": "fake"}},
                "spec": {"unschedulable": true},
            }),
            Self::PriorityClass => {
                json!({"value": spec["priority"], "preemptionPolicy": spec["preemptionPolicy"]})
            }
            Self::RuntimeClass => json!({
                "handler": "stand-in",
                "overhead": spec.get("overhead").map(|fixed| json!({"podFixed": fixed})),
            }),
        };
        object["metadata"]["name"] = name.into();
        object
    }
}

/// An object that is needed, and that neither the file nor the cluster has.
pub(super) struct Missing {
    pub(super) resource: Resource,
    pub(super) namespace: String,
    pub(super) object: Value,
    pub(super) is_temporary: bool,
}

type Key<'a> = (Need, &'a str, &'a str);

#[derive(Default)]
pub(super) struct Prerequisites<'a> {
    looked_for: HashSet<Key<'a>>,
}

impl<'a> Prerequisites<'a> {
    pub(super) async fn missing(
        &mut self,
        restore: &Restore<'a>,
        wave: &[usize],
    ) -> Result<Vec<Missing>, Error> {
        let mut wanted: BTreeMap<Key<'a>, usize> = BTreeMap::new();
        for &at in wave {
            for key in needs(restore, at) {
                if key.0.is_temporary() || self.looked_for.insert(key) {
                    wanted.entry(key).or_insert(at);
                }
            }
        }
        let mut missing = Vec::new();
        for ((need, namespace, name), at) in wanted {
            let resource = need.resource();
            let get = Request::get(&resource, namespace, name).metadata_only();
            let found = restore.client.send_retrying(get).await;
            if found.is_err_and(|error| error.is_not_found()) {
                missing.push(Missing {
                    resource,
                    namespace: namespace.to_owned(),
                    object: need.object(name, &restore.archive.object(restore.entries[at])?),
                    is_temporary: need.is_temporary(),
                });
            }
        }
        Ok(missing)
    }
}

/// What an object needs, less what the file is known to bring.
fn needs<'a>(restore: &Restore<'a>, at: usize) -> Vec<Key<'a>> {
    let (entry, index) = (restore.entries[at], &restore.index);
    let (namespace, mut needs) = (entry.namespace(), Vec::new());
    if restore.resource(at).is_ok_and(|it| it.namespaced) && index.namespace(namespace).is_none() {
        needs.push((Need::Namespace, "", namespace));
    }
    if let Some(account) = entry
        .service_account
        .as_deref()
        .filter(|_| index.account(entry).is_none())
    {
        needs.push((Need::ServiceAccount, namespace, account));
    }
    let is_made = !restore.exists(at) || restore.choices.replace;
    if let Some(pod) = entry
        .pod
        .as_deref()
        .filter(|_| is_made && entry.was_admitted())
    {
        let node = if index.node(&pod.node).is_none() {
            &*pod.node
        } else {
            ""
        };
        let named = [
            (Need::Node, node),
            (Need::PriorityClass, &pod.priority_class),
            (Need::RuntimeClass, &pod.runtime_class),
        ];
        needs.extend(
            named
                .into_iter()
                .filter(|(_, name)| !name.is_empty())
                .map(|(need, name)| (need, "", name)),
        );
    }
    needs
}

/// Fails a new pod whose node could not be made, since Kubernetes would delete it.
pub(super) fn check_node(restore: &Restore<'_>, at: usize) -> bool {
    let node = (restore.entries[at].pod.as_deref()).and_then(|pod| restore.index.node(&pod.node));
    let is_lost = |node: &usize| {
        let slot = &restore.state().slots[*node];
        slot.outcome.is_failure() && slot.live.is_none()
    };
    let Some(node) = node.filter(is_lost).filter(|_| !restore.exists(at)) else {
        return true;
    };
    let name = &restore.entries[node].identity.name;
    restore.settle(
        at,
        Outcome::Failed(format!("its node {name} was not restored")),
    );
    false
}

/// Creates what is to stay, through the refusals of rules that were just set aside.
pub(super) async fn create(restore: &Restore<'_>, missing: &Missing, is_early: bool) {
    let (kind, name) = (
        &missing.resource.kind,
        text(&missing.object["metadata"]["name"]),
    );
    let create = || async move {
        let request = Request::create(&missing.resource, &missing.namespace, &missing.object);
        match restore
            .client
            .send_retrying(request.field_manager(FIELD_MANAGER))
            .await
        {
            Err(error) if !error.is_already_exists() => Err(error),
            _ => Ok(()),
        }
    };
    let is_made = is_early && wait_for(LAG, LAG / 20, create).await.is_ok();
    match if is_made { Ok(()) } else { create().await } {
        Ok(()) if kind == "ServiceAccount" && name == "default" => {}
        Ok(()) => restore.reporter.warn(format_args!(
            "created the {kind} {name}, which the snapshot lacks"
        )),
        Err(error) => {
            restore.reporter.warn(format_args!(
                "cannot create the {kind} {name}, which the snapshot lacks: {error}"
            ));
        }
    }
}
