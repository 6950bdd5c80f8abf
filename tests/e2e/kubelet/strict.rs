//! `--strict`: of a whole cluster, offline, and of `kwok` as it is given more and more rights.

use kwok_tests::{Cluster, Sandbox, eventually};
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

#[test]
fn a_strict_cluster_rejects_and_waits_however_the_pod_arrives() {
    let cluster = Cluster::create("--strict --nodes 1");
    let scene = Scene::new(&cluster, "strict");
    let create = |name: &str, mut spec: Value| {
        spec["nodeName"] = "node-000000".into();
        scene.create(&json!({"metadata": {"name": name}, "spec": spec}));
    };
    let app = json!({"name": "app", "image": "app"});
    create(
        "windows",
        json!({"os": {"name": "windows"}, "containers": [app]}),
    );
    scene.first("windows", "its rejection", |seen| {
        seen.pod["status"]["reason"] == "PodOSNotSupported"
    });

    let from = json!([{"configMapRef": {"name": "late"}}]);
    create(
        "lacking",
        json!({"containers": [{"name": "app", "image": "app", "envFrom": from}]}),
    );
    let is_blocked = |pod: &Value| {
        pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"]
            == "CreateContainerConfigError"
    };
    scene.first("lacking", "its obstacle", |seen| is_blocked(&seen.pod));
    let explained = scene.explain("lacking");
    assert!(
        explained.contains(r#"the configuration of container app: configmap "late" not found"#),
        "{explained}"
    );
    scene.kubectl("create configmap late").ok();
    scene.first("lacking", "Ready", |seen| is_ready(&seen.pod));

    let loaded = format!(
        "scale pod loaded --replicas 1 --direct --spread -n {}",
        scene.namespace
    );
    cluster.kwokctl(&loaded).ok();
    let first = scene.first("loaded-000000", "any version", |_| true);
    assert_eq!(first.pod["status"]["phase"], "Pending");
    scene.first("loaded-000000", "Ready", |seen| is_ready(&seen.pod));
}

#[test]
fn a_strict_trial_waits_for_probes_but_not_for_a_node_or_an_object() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "pod.yaml",
        "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {nodeSelector: {disk: ssd}, containers: [
          {name: app, image: app, envFrom: [{secretRef: {name: s}}], readinessProbe: {initialDelaySeconds: 47}}]}}",
    );
    let trial = |flags: &str| {
        sandbox
            .kwokctl(&format!("stage test pod.yaml --seed 1 {flags}"))
            .ok()
    };
    let (strict, usual) = (trial("--strict"), trial(""));
    assert!(
        strict.contains("47s") && strict.contains("Running"),
        "{strict}"
    );
    assert!(!usual.contains("47s"), "{usual}");
}
