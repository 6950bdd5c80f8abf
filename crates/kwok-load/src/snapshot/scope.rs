//! Which objects are the user's, and which belong to the cluster that held them.

use std::collections::HashSet;

use kwok_client::Discovery;
use serde_json::Value;

use super::archive::{Archive, Entry};
use super::type_of;
use crate::{Progress, items, text};

/// Kinds that mean nothing in another cluster, or later in the same one.
pub(super) fn is_transient(group: &str, kind: &str) -> bool {
    matches!(
        (group, kind),
        ("" | "events.k8s.io", "Event")
            | ("coordination.k8s.io", _)
            | ("networking.k8s.io", "IPAddress")
            | (
                "certificates.k8s.io",
                "CertificateSigningRequest" | "PodCertificateRequest"
            )
            | ("internal.apiserver.k8s.io", _)
    )
}

/// Kinds that make the apiserver call a server, which a simulated cluster does not run.
pub(super) fn calls_a_server(group: &str, kind: &str) -> bool {
    group == "apiregistration.k8s.io"
        || (group == "admissionregistration.k8s.io" && kind.ends_with("WebhookConfiguration"))
}

/// Kinds that change or refuse other objects, and so must come after them.
pub(super) fn is_policy(group: &str, kind: &str) -> bool {
    matches!(
        group,
        "admissionregistration.k8s.io" | "apiregistration.k8s.io"
    ) || matches!((group, kind), ("", "LimitRange" | "ResourceQuota"))
}

/// Whether every cluster makes its own copy of this object.
pub(super) fn belongs_to_the_cluster(object: &Value) -> bool {
    let (group, kind) = type_of(object);
    let metadata = &object["metadata"];
    let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
    let label = |key: &str| text(&metadata["labels"][key]);
    match (group, kind) {
        ("", "ConfigMap") => matches!(
            (namespace, name),
            (_, "kube-root-ca.crt")
                | ("kube-public", "cluster-info")
                | ("kube-system", "extension-apiserver-authentication")
                | (
                    "kube-system",
                    "kube-apiserver-legacy-service-account-token-tracking"
                )
        ),
        ("", "Service" | "Endpoints") | ("discovery.k8s.io", "EndpointSlice") => {
            (namespace, name) == ("default", "kubernetes")
        }
        ("networking.k8s.io", "ServiceCIDR") => name == "kubernetes",
        ("scheduling.k8s.io", "PriorityClass") => name.starts_with("system-"),
        ("rbac.authorization.k8s.io", _) => label("kubernetes.io/bootstrapping") == "rbac-defaults",
        ("flowcontrol.apiserver.k8s.io", _) => {
            metadata["annotations"]["apf.kubernetes.io/autoupdate-spec"] == "true"
                || matches!(name, "exempt" | "catch-all")
        }
        ("apiregistration.k8s.io", _) => {
            !label("kube-aggregator.kubernetes.io/automanaged").is_empty()
                || name == "v1beta1.metrics.k8s.io"
        }
        _ => is_transient(group, kind),
    }
}

/// The entries of the resources that `filter` names, or all of them.
pub(super) fn select<'a>(
    archive: &'a Archive,
    discovery: &Discovery,
    filter: &[String],
    progress: &dyn Progress,
) -> Vec<&'a Entry> {
    let definitions: Vec<&Value> = archive
        .entries
        .iter()
        .filter_map(|entry| entry.defines.as_deref())
        .collect();
    let mut kinds = HashSet::new();
    for name in filter {
        let (short, group) = name.split_once('.').unwrap_or((name, ""));
        let defined = definitions.iter().find(|names| {
            let spellings = [&names["plural"], &names["singular"], &names["kind"]];
            let mut spellings = spellings.into_iter().chain(items(&names["shortNames"]));
            (group.is_empty() || names["group"] == group)
                && spellings.any(|s| text(s).eq_ignore_ascii_case(short))
        });
        let served = discovery
            .by_name(name)
            .map(|resource| (resource.group(), resource.kind.as_str()));
        match served.or(defined.map(|names| (text(&names["group"]), text(&names["kind"])))) {
            Some(kind) => drop(kinds.insert(kind)),
            None => progress.warn(&format!(
                "--filter {name}: neither the cluster nor the snapshot has such a resource"
            )),
        }
    }
    let wanted = |entry: &&Entry| {
        filter.is_empty() || kinds.contains(&(&*entry.identity.group, &*entry.identity.kind))
    };
    archive.entries.iter().filter(wanted).collect()
}
