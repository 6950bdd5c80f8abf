use kwok_api::object::{self, label, text};
use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

use super::ZONE;

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";

fn claim_path(name: &str) -> String {
    format!("/api/v1/namespaces/default/persistentvolumeclaims/{name}")
}

fn add_claim(cluster: &Cluster, name: &str, class: Option<&str>, mode: &str) {
    let spec = json!({"storageClassName": class, "accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}});
    cluster.apply(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}));
}

/// The path of the claim's volume, and the volume.
fn bound(cluster: &Cluster, claim: &str) -> (String, Value) {
    let claim = cluster.wait_for(&claim_path(claim), "Bound", |claim| {
        object::phase(claim) == "Bound"
    });
    let path = format!(
        "/api/v1/persistentvolumes/{}",
        text(&claim["spec"]["volumeName"])
    );
    let volume = cluster.get(&path).unwrap();
    (path, volume)
}

fn zone_of(volume: &Value) -> Option<&str> {
    let term = &volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0];
    term["matchExpressions"][0]["values"][0].as_str()
}

pub(crate) fn a_class_that_waits_for_its_pod_binds(cluster: &Cluster) {
    cluster.apply(include_str!("storageclass-wffc.yaml"));
    cluster.wait_phase("default", "gp3", "Running");
    let (path, _) = bound(cluster, "gp3");
    cluster.kubectl("delete pod/gp3 pvc/gp3").ok();
    cluster.wait_gone(&path);
}

pub(super) fn every_class_binds_and_keeps_its_policy(cluster: &Cluster) {
    cluster.apply(format!(
        "{{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {{name: kept}}, provisioner: ebs.csi.aws.com, reclaimPolicy: Retain,
           allowedTopologies: [{{matchLabelExpressions: [{{key: {ZONE}, values: [b]}}]}}]}}\n---\n\
         {{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {{name: in-tree}}, provisioner: kubernetes.io/glusterfs}}\n---\n\
         {{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {{name: by-hand}}, provisioner: kubernetes.io/no-provisioner}}"
    ));
    add_claim(cluster, "static", Some("by-hand"), "ReadWriteOnce");
    add_claim(cluster, "unused", None, "ReadWriteOnce");
    add_claim(cluster, "kept", Some("kept"), "ReadWriteOnce");
    add_claim(cluster, "shared", Some("in-tree"), "ReadWriteMany");
    add_claim(cluster, "classless", Some("not-there"), "ReadWriteOnce");
    a_class_that_waits_for_its_pod_binds(cluster);

    let [(kept, volume), (shared, share), (classless, _)] =
        ["kept", "shared", "classless"].map(|name| bound(cluster, name));
    assert_eq!((zone_of(&volume), zone_of(&share)), (Some("b"), None));
    assert_eq!(volume["spec"]["csi"]["driver"], "ebs.csi.aws.com");
    // These are older than one that has had to wait, so they have had their turn.
    for name in ["static", "unused"] {
        assert_eq!(
            object::phase(&cluster.get(&claim_path(name)).unwrap()),
            "Pending"
        );
    }
    let explained = cluster.kwokctl("stage explain pvc/unused").ok();
    assert!(
        explained.contains("waits for a pod that uses it"),
        "{explained}"
    );

    cluster.kubectl("delete pvc --all").ok();
    cluster.wait_for(&kept, "Released", |volume| {
        object::phase(volume) == "Released"
    });
    cluster.wait_gone(&shared);
    cluster.wait_gone(&classless);
    assert_eq!(cluster.list("/api/v1/persistentvolumes").len(), 1);
}

pub(crate) fn a_claim_follows_its_pod_and_is_attached_grown_and_reclaimed(cluster: &Cluster) {
    add_claim(cluster, "data", None, "ReadWriteOnce");
    let spec = json!({
        "nodeSelector": {ZONE: "c"},
        "containers": [{"name": "db", "image": "db"}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    });
    cluster.apply(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "db"}, "spec": spec}),
    );
    let pod = cluster.wait_phase("default", "db", "Running");
    let (path, volume) = bound(cluster, "data");
    let node = format!("/api/v1/nodes/{}", text(&pod["spec"]["nodeName"]));
    let node = cluster.wait_for(&node, "the volume to be attached", |node| {
        node["status"]["volumesAttached"]
            .to_string()
            .contains(object::name(&volume))
    });
    assert_eq!(zone_of(&volume), label(&node, ZONE));

    for size in ["2Gi", "5Gi"] {
        let grow = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        cluster
            .kubectl("patch pvc data -p")
            .arg(grow.to_string())
            .ok();
        cluster.wait_for(&claim_path("data"), size, |claim| {
            claim["status"]["capacity"]["storage"] == size
        });
        assert_eq!(
            cluster.get(&path).unwrap()["spec"]["capacity"]["storage"],
            size
        );
    }

    cluster.kubectl("delete pod/db pvc/data").ok();
    cluster.wait_gone(&path);
    eventually("the volume to be detached", || {
        cluster.list(ATTACHMENTS).is_empty()
    });
}

pub(super) fn a_strict_pod_waits_for_its_claim_and_its_attachment(cluster: &Cluster) {
    let add_pod = |name: &str, node: &str, claim: &str| {
        let spec = json!({
            "nodeName": node,
            "containers": [{"name": "c", "image": "db", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
        });
        cluster.apply(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}),
        );
    };
    let waits = |pod: &str, words: &str| {
        eventually(&format!("{pod} to wait for {words}"), || {
            let explained = cluster.kwokctl(&format!("stage explain pod/{pod}")).ok();
            explained.contains(words).then_some(()).ok_or(explained)
        });
        cluster.wait_phase("default", pod, "Pending");
    };
    cluster
        .kubectl("annotate node --all kwok.sim/strict=true")
        .ok();
    cluster.apply(
        "{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: nfs.example}, spec: {attachRequired: false}}\n---\n\
         {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: nfs}, provisioner: nfs.example}\n---\n\
         {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: disk}, provisioner: disk.example}",
    );
    add_pod("holder", "node-000000", "disk");
    waits("holder", "persistentvolumeclaims \"disk\" not found");
    add_claim(cluster, "disk", Some("disk"), "ReadWriteOnce");
    add_claim(cluster, "nfs", Some("nfs"), "ReadWriteMany");
    add_pod("unattached", "node-000000", "nfs");
    for pod in ["holder", "unattached"] {
        cluster.wait_phase("default", pod, "Running");
    }
    assert_eq!(cluster.list(ATTACHMENTS).len(), 1);

    add_pod("rival", "node-000001", "disk");
    waits("rival", "volume data to be attached");
    cluster.kubectl("delete pod holder").ok();
    cluster.wait_phase("default", "rival", "Running");
    cluster
        .kubectl("delete pod/rival pod/unattached pvc/disk pvc/nfs --wait=false")
        .ok();
    cluster.kubectl("annotate node --all kwok.sim/strict-").ok();
}
