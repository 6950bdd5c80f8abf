//! Which objects are the user's, and which belong to the cluster that held them.

use kwok_api::object::text;
use serde_json::Value;

use super::format::type_of;

/// Kinds that mean nothing in another cluster, or later in the same one.
pub(crate) fn is_transient(group: &str, kind: &str) -> bool {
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
pub fn calls_a_server(group: &str, kind: &str) -> bool {
    group == "apiregistration.k8s.io"
        || (group == "admissionregistration.k8s.io" && kind.ends_with("WebhookConfiguration"))
}

/// Kinds that change or refuse other objects, and so must come after them.
pub(crate) fn is_policy(group: &str, kind: &str) -> bool {
    matches!(
        group,
        "admissionregistration.k8s.io" | "apiregistration.k8s.io"
    ) || matches!((group, kind), ("", "LimitRange" | "ResourceQuota"))
}

/// Whether every cluster makes its own copy of this object.
pub fn belongs_to_the_cluster(object: &Value) -> bool {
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
