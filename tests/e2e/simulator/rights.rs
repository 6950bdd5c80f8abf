//! `kwok` under RBAC that allows only what upstream KWOK needs for the same stages.

use super::standalone::{run_a_pod, start, stop, use_service_account};
use super::*;

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";

/// No `get` at all, no `patch` on volumes, and nothing on Stage status.
const LEAST_RIGHTS: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: least}
rules:
- {apiGroups: [''], resources: [nodes, pods, persistentvolumes, persistentvolumeclaims, configmaps], verbs: [list, watch]}
- {apiGroups: [''], resources: [nodes/status, pods/status, persistentvolumes/status, persistentvolumeclaims/status], verbs: [patch]}
- {apiGroups: [''], resources: [pods], verbs: [patch, delete]}
- {apiGroups: [''], resources: [persistentvolumeclaims], verbs: [patch]}
- {apiGroups: [''], resources: [persistentvolumes], verbs: [create, delete]}
- {apiGroups: [''], resources: [events], verbs: [create, patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, update]}
- {apiGroups: [kwok.x-k8s.io], resources: [stages], verbs: [list, watch]}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: kwok-volume}
provisioner: kwok.x-k8s.io/volume
";

const MARK_CONFIG_MAPS: &str = "
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: mark}
spec:
  resourceRef: {kind: ConfigMap}
  selector: {matchLabels: {marked: 'no'}}
  steps: [{patch: {template: 'metadata: {labels: {marked: done}}'}}]
";

pub(super) fn claims_bind_and_go(cluster: &Cluster) {
    let claim = |index| {
        let spec = json!({"storageClassName": "kwok-volume", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": format!("c{index}")}, "spec": spec})
    };
    let claims: Vec<_> = (0..20).map(claim).collect();
    cluster.apply(json!({"apiVersion": "v1", "kind": "List", "items": claims}));
    for path in [CLAIMS, "/api/v1/persistentvolumes"] {
        eventually(&format!("20 of {path} to be Bound"), || {
            let listed = cluster.list(path);
            let bound = |object: &&Value| object["status"]["phase"] == "Bound";
            listed.iter().filter(bound).count() == 20
        });
    }
    cluster.kubectl("delete pvc --all --wait=false").ok();
    eventually("the volumes to go", || {
        cluster.list("/api/v1/persistentvolumes").is_empty()
    });
}

fn grant(cluster: &Cluster, role: &str) {
    let account = "--serviceaccount kube-system:kwok-controller";
    let line = format!("create clusterrolebinding {role} --clusterrole {role} {account}");
    cluster.kubectl(&line).ok();
}

#[test]
fn the_least_rights_are_enough_and_a_missing_one_is_named_once() {
    let cluster = Cluster::create("--disable kwok-controller,kube-scheduler");
    let manifests = cluster.kwokctl("get manifests").ok();
    cluster.apply(manifests);
    cluster
        .kubectl("delete clusterrolebinding kwok-controller")
        .ok();
    cluster
        .kubectl("wait --for condition=Established crd --all")
        .ok();
    cluster.apply(LEAST_RIGHTS);
    cluster.apply(MARK_CONFIG_MAPS);
    grant(&cluster, "least");
    use_service_account(&cluster);
    let flags = "--manage-all-nodes --node-lease-duration-seconds 40 --enable-crds Stage";
    let kwok = start(&cluster, &format!("{flags} --stages node,fast,volume"));

    create_node(&cluster, "plain", &json!({}));
    run_a_pod(&cluster, "plain");
    claims_bind_and_go(&cluster);

    let maps = ["a", "b", "c"];
    for name in maps {
        let metadata = json!({"name": name, "labels": {"marked": "no"}});
        cluster.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    }
    let rule = "{apiGroups: [''], resources: [configmaps], verbs: [patch]}";
    for name in maps {
        let event = wait_event(&cluster, name, "StageFailed");
        assert!(
            event["message"].as_str().unwrap().ends_with(rule),
            "{event}"
        );
    }
    cluster.apply(format!(
        "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {{name: more}}\nrules: [{rule}]"
    ));
    grant(&cluster, "more");
    for name in maps {
        let path = format!("/api/v1/namespaces/default/configmaps/{name}");
        cluster.wait_for(&path, "to be marked", |map| {
            map["metadata"]["labels"]["marked"] == "done"
        });
    }

    let log = stop(kwok);
    let named: Vec<_> = log
        .lines()
        .filter(|line| line.contains("forbidden"))
        .collect();
    let has = |rule| named.iter().any(|line| line.contains(rule));
    assert!(
        named.len() == 2 && has(rule) && has("resources: [stages/status], verbs: [patch]"),
        "{log}"
    );
}
