//! What is special about some kinds. Keys are those of etcd, without the prefix: `pods/default/web`.

use kwok_client::etcd::Entry;
use kwok_client::etcd::protobuf::bytes;

use super::stored::{self, MANAGED_FIELDS, METADATA};

pub(super) const DEFINITIONS: &str = "apiextensions.k8s.io/customresourcedefinitions/";
const NODES: &str = "minions/";
const NODE_LEASES: &str = "leases/kube-node-lease/";
/// The namespace and name in an IPAddress's `parentRef`, as protobuf.
const OWN_SERVICE: &[u8] = b"\x1a\x07default\x22\x0akubernetes";
const STATUS: u64 = 3;
const HEARTBEAT_TIMES: &[u64] = &[STATUS, 4, 3];
const FINALIZERS: &[u64] = &[METADATA, 14];
const RULES: u64 = 2;
const AGGREGATION_RULE: u64 = 3;

/// The beginnings of keys that the control plane keeps for itself.
const BOOKKEEPING: [&str; 6] = [
    "leases/kube-system/apiserver-",
    "leases/kube-system/kube-apiserver-",
    "leases/kube-system/kube-controller-manager",
    "leases/kube-system/kube-scheduler",
    "configmaps/kube-system/extension-apiserver-authentication",
    "configmaps/kube-system/kube-apiserver-",
];

/// A reset neither removes it nor brings it back.
pub(super) fn is_left_alone(key: &str, entry: &Entry) -> bool {
    // It follows a definition by itself.
    let label = br#""kube-aggregator.kubernetes.io/automanaged":"true""#;
    let is_automatic = key.starts_with("apiregistration.k8s.io/")
        && entry.value.windows(label.len()).any(|it| it == label);
    is_automatic
        || (entry.expires && !is_event(key))
        || BOOKKEEPING.iter().any(|start| key.starts_with(start))
}

pub(super) fn is_event(key: &str) -> bool {
    key.starts_with("events/")
}

pub(super) fn is_lease(key: &str) -> bool {
    key.starts_with("leases/")
}

pub(super) fn is_pod(key: &str) -> bool {
    key.starts_with("pods/")
}

/// Events expire, and the simulator makes a node's lease.
pub(super) fn comes_back(key: &str) -> bool {
    !is_event(key) && !key.starts_with(NODE_LEASES)
}

/// Whether users would count it. The allocators' bitmaps are no objects at all.
pub(super) fn is_counted(key: &str) -> bool {
    comes_back(key) && !key.starts_with("ranges/")
}

/// For an object that the control plane makes by itself, the key of the one that it is made for.
/// A mark may be older than such an object, as that of a new cluster often is.
pub(super) fn made_for(key: &str, entry: &Entry) -> Option<String> {
    if let Some(node) = key.strip_prefix(NODE_LEASES) {
        return Some(format!("{NODES}{node}"));
    }
    match key.split('/').collect::<Vec<_>>()[..] {
        ["serviceaccounts", namespace, "default"]
        | ["configmaps", namespace, "kube-root-ca.crt"]
            if entry.version == 1 =>
        {
            Some(format!("namespaces/{namespace}"))
        }
        // The apiserver makes its own Service only once it is ready.
        ["services", _, "default", "kubernetes"]
        | ["endpointslices", "default", "kubernetes"]
        | ["servicecidrs", "kubernetes"] => Some("namespaces/default".to_owned()),
        ["ipaddresses", _]
            if (entry.value.windows(OWN_SERVICE.len())).any(|it| it == OWN_SERVICE) =>
        {
            Some("namespaces/default".to_owned())
        }
        _ => None,
    }
}

/// Whether the two differ only in what the control plane keeps up to date by itself.
pub(super) fn are_alike(key: &str, marked: &[u8], live: &[u8]) -> bool {
    let is_aggregated =
        || stored::message(marked).is_some_and(|it| bytes(it, AGGREGATION_RULE).next().is_some());
    let ignored: &[&[u64]] = match key.split('/').next().unwrap_or_default() {
        // An older renewal would unseat its holder.
        "leases" | "events" => return true,
        "minions" => &[MANAGED_FIELDS, HEARTBEAT_TIMES],
        "flowschemas" | "prioritylevelconfigurations" => &[MANAGED_FIELDS, &[STATUS]],
        "servicecidrs" => &[MANAGED_FIELDS, FINALIZERS, &[STATUS]],
        "apiregistration.k8s.io" => return stored::equal_but_for_status(marked, live),
        "clusterroles" if is_aggregated() => &[MANAGED_FIELDS, &[RULES]],
        _ => return marked == live,
    };
    stored::equal_but_for(marked, live, ignored)
}

/// Whether controllers can follow this change in place. The scheduler exits if a pod changes nodes, a
/// pod's or Job's course only goes forward, and a slice of a lower generation is taken for a stale cache.
pub(super) fn can_go_back(key: &str, marked: &[u8], live: &[u8]) -> bool {
    match key.split('/').next().unwrap_or_default() {
        "pods" | "jobs" => stored::equal_but_for(marked, live, &[&[METADATA]]),
        "endpointslices" => false,
        _ => true,
    }
}

/// It goes after the others: watches of a kind end with its definition, and the rest would be made again.
pub(super) fn goes_last(key: &str) -> bool {
    [DEFINITIONS, "ipaddresses/", NODE_LEASES, "events/"]
        .iter()
        .any(|start| key.starts_with(start))
}
