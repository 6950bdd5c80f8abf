//! The objects that install the simulator in a cluster.

use kwok_api::config::Config;
use kwok_api::{Diagnostic, KwokConfiguration, KwokOptions, yaml};
use kwok_engine::builtin::{Named, Set};
use kwok_engine::{Selection, in_force};
use serde_json::{Value, json};

const CRD: &str = include_str!("../../../templates/manifests/crd.yaml");
const INSTALL: &str = include_str!("../../../templates/manifests/install.yaml");

/// Kind, plural, scope and purpose.
const KINDS: [(&str, &str, &str, &str); 12] = [
    (
        "Stage",
        "stages",
        "Cluster",
        "When an object looks like this, wait, then do these things.",
    ),
    (
        "Metric",
        "metrics",
        "Cluster",
        "Prometheus metrics to serve for simulated nodes, pods and containers.",
    ),
    (
        "Logs",
        "logs",
        "Namespaced",
        "The log files of the pod of the same name.",
    ),
    (
        "ClusterLogs",
        "clusterlogs",
        "Cluster",
        "The log files of the selected pods.",
    ),
    (
        "Exec",
        "execs",
        "Namespaced",
        "How commands run for the pod of the same name.",
    ),
    (
        "ClusterExec",
        "clusterexecs",
        "Cluster",
        "How commands run for the selected pods.",
    ),
    (
        "Attach",
        "attaches",
        "Namespaced",
        "What attaching to the pod of the same name shows.",
    ),
    (
        "ClusterAttach",
        "clusterattaches",
        "Cluster",
        "What attaching to the selected pods shows.",
    ),
    (
        "PortForward",
        "portforwards",
        "Namespaced",
        "Where the ports of the pod of the same name lead.",
    ),
    (
        "ClusterPortForward",
        "clusterportforwards",
        "Cluster",
        "Where the ports of the selected pods lead.",
    ),
    (
        "ResourceUsage",
        "resourceusages",
        "Namespaced",
        "The simulated load of the pod of the same name.",
    ),
    (
        "ClusterResourceUsage",
        "clusterresourceusages",
        "Cluster",
        "The simulated load of the selected pods.",
    ),
];

/// The CustomResourceDefinition of one of the `kwok.x-k8s.io` kinds.
pub fn crd(kind: &str) -> Option<Value> {
    let (kind, plural, scope, purpose) = KINDS.into_iter().find(|(known, ..)| *known == kind)?;
    let mut crd = yaml::parse(CRD).ok()?;
    crd["metadata"] = json!({
        "name": format!("{plural}.kwok.x-k8s.io"),
        "labels": {"app": "kwok-controller"},
    });
    let spec = &mut crd["spec"];
    spec["scope"] = scope.into();
    spec["names"] = json!({"kind": kind, "listKind": format!("{kind}List"), "plural": plural, "singular": kind.to_lowercase()});
    let version = &mut spec["versions"][0];
    version["schema"]["openAPIV3Schema"]["description"] = purpose.into();
    if kind == "Stage" {
        let column = |name, kind, path| json!({"name": name, "type": kind, "jsonPath": path});
        version["additionalPrinterColumns"] = json!([
            column("Kind", "string", ".spec.resourceRef.kind"),
            column(
                "Ready",
                "string",
                ".status.conditions[?(@.type==\"Ready\")].status"
            ),
            column(
                "Reason",
                "string",
                ".status.conditions[?(@.type==\"Ready\")].reason"
            ),
            column("Age", "date", ".metadata.creationTimestamp"),
        ]);
    }
    Some(crd)
}

/// Everything for `kubectl apply`: CRDs, RBAC, the Deployment of `image`, and `sets` as Stage objects.
/// With no sets the Deployment brings the default stages itself.
pub fn install(image: &str, sets: &[Set]) -> Result<Vec<Value>, Diagnostic> {
    let mut objects: Vec<_> = KINDS.iter().filter_map(|(kind, ..)| crd(kind)).collect();
    for document in yaml::read_documents(INSTALL.as_bytes(), "install.yaml")? {
        let mut object = document.value;
        if let Some(container) = object.pointer_mut("/spec/template/spec/containers/0") {
            container["image"] = image.into();
            if let Some(args) = container["args"].as_array_mut().filter(|_| sets.is_empty()) {
                args.push("--stages=node,kubelet".into());
            }
        }
        objects.push(object);
    }
    if sets.is_empty() {
        return Ok(objects);
    }
    for set in sets {
        objects.extend(set.objects()?.into_iter().map(|document| document.value));
    }
    // As objects, what the Deployment would play with these sets if it read no Stage objects.
    let mut options = installed_options(&objects)?;
    options.enable_crds.clear();
    let selection = Selection {
        sets: sets.to_vec(),
        ..Selection::of(&options)
    };
    objects.extend(
        in_force([], &selection)?
            .stages
            .iter()
            .map(|stage| stage.document().value.clone()),
    );
    Ok(objects)
}

/// As [`install`], for whatever `--stages` takes.
#[doc(hidden)]
pub fn install_named(image: &str, names: &[Named]) -> Result<Vec<Value>, Diagnostic> {
    let mut objects = install(image, &Named::sets(names))?;
    if names.contains(&Named::Cloud) {
        for object in &mut objects {
            let args = object.pointer_mut("/spec/template/spec/containers/0/args");
            if let Some(Value::Array(args)) = args {
                args.push("--stages=cloud".into());
            }
        }
        objects.extend(Named::Cloud.objects()?.into_iter().map(|it| it.value));
    }
    Ok(objects)
}

fn installed_options(objects: &[Value]) -> Result<KwokOptions, Diagnostic> {
    let text = objects
        .iter()
        .find_map(|object| object["data"]["kwok.yaml"].as_str());
    let documents = yaml::read_documents(text.unwrap_or_default().as_bytes(), "install.yaml")?;
    let config = Config::from_documents(documents)?;
    let (file, _) = config.decode_merged::<KwokConfiguration>("KwokConfiguration")?;
    Ok(file.options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_that_can_live_in_a_cluster_has_a_crd() {
        for kind in kwok_api::config::RESOURCE_KINDS {
            assert_eq!(crd(kind).unwrap()["spec"]["names"]["kind"], kind);
        }
    }
}
