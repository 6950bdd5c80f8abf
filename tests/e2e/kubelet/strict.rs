//! `kwok --strict`, as it is given more and more rights.

use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

use super::{Scene, is_ready, plain_node};
use crate::simulator::standalone::{start, stop, use_service_account};

fn grant(cluster: &Cluster, name: &str, verbs: &str) {
    let resources = "configmaps,secrets,persistentvolumeclaims";
    cluster
        .kubectl(&format!(
            "create clusterrole {name} --verb {verbs} --resource {resources}"
        ))
        .ok();
    let account = "--serviceaccount kube-system:kwok-controller";
    cluster
        .kubectl(&format!(
            "create clusterrolebinding {name} --clusterrole {name} {account}"
        ))
        .ok();
    let question = format!(
        "auth can-i {verbs} secrets --as system:serviceaccount:kube-system:kwok-controller"
    );
    eventually("the right to take effect", || {
        cluster.kubectl(&question).run().stdout.starts_with("yes")
    });
}

/// The watches that are open on a resource in all namespaces.
fn watches(cluster: &Cluster, resource: &str) -> u32 {
    let metrics = cluster.kubectl("get --raw /metrics").ok();
    let labels = [
        &format!("resource={resource:?}"),
        r#"scope="cluster""#,
        r#"verb="WATCH""#,
    ];
    let lines = metrics
        .lines()
        .filter(|line| line.starts_with("apiserver_longrunning_requests"));
    let lines = lines.filter(|line| labels.iter().all(|label| line.contains(label)));
    lines
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap())
        .sum()
}

#[test]
fn pods_wait_for_what_they_lack_as_far_as_it_may_be_read() {
    let cluster = Cluster::create("--disable kwok-controller,kube-scheduler");
    cluster.apply(cluster.kwokctl("get manifests").ok());
    use_service_account(&cluster);
    let kwok = start(&cluster, "--manage-all-nodes --strict");
    super::add_node(&cluster, "strict", plain_node("strict"));
    let scene = Scene::new(&cluster, "strict");
    let mounting = |name: &str, mut volume: Value| {
        volume["name"] = "data".into();
        let app = json!({"name": "app", "image": "app", "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
        let spec = json!({"nodeName": "strict", "containers": [app], "volumes": [volume]});
        scene.create(&json!({"metadata": {"name": name}, "spec": spec}));
    };
    let lacks = |name: &str, cause: &str| {
        let path = format!(
            "/api/v1/events?fieldSelector=involvedObject.name%3D{name},reason%3DFailedMount"
        );
        eventually(cause, || {
            cluster
                .list(&path)
                .iter()
                .any(|it| it["message"].as_str().unwrap().ends_with(cause))
        });
        assert!(
            scene
                .history(name)
                .iter()
                .all(|seen| seen.pod["status"]["phase"] == "Pending")
        );
    };
    let starts = |name| scene.first(name, "Ready", |seen| is_ready(&seen.pod));

    for name in ["unread-1", "unread-2"] {
        mounting(name, json!({"configMap": {"name": "absent"}}));
        starts(name);
    }

    grant(&cluster, "lister", "list");
    mounting(
        "polled",
        json!({"secret": {"secretName": "late", "items": [{"key": "k", "path": "k"}]}}),
    );
    lacks("polled", r#"secret "late" not found"#);
    scene
        .kubectl("create secret generic late --from-literal k=v")
        .ok();
    starts("polled");

    grant(&cluster, "getter", "get");
    grant(&cluster, "watcher", "watch");
    let usual = watches(&cluster, "persistentvolumeclaims");
    mounting(
        "watched",
        json!({"persistentVolumeClaim": {"claimName": "data"}}),
    );
    lacks("watched", r#"persistentvolumeclaims "data" not found"#);
    eventually("a watch to open", || {
        watches(&cluster, "persistentvolumeclaims") > usual
    });
    let spec = json!({"storageClassName": "", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    scene.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}).to_string());
    lacks("watched", "PVC is not bound");
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}, "claimRef": {"namespace": scene.namespace, "name": "data"}},
    }));
    starts("watched");
    eventually("the watch to close", || {
        watches(&cluster, "persistentvolumeclaims") <= usual
    });

    let log = stop(kwok);
    assert_eq!(
        log.matches("resources: [configmaps], verbs: [list, watch]")
            .count(),
        1,
        "{log}"
    );
}
