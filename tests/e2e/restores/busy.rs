//! Restores onto a cluster that has moved on since the save.

use kwok_api::object::{condition, has_condition, is_deleting, items, name, text, uid};
use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

use super::{delete, patch, restore, save, versions};

const NAMESPACES: &str = "/api/v1/namespaces";
const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const PODS: &str = "/api/v1/namespaces/default/pods";
const SERVICES: &str = "/api/v1/namespaces/default/services";
const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const NODES: &str = "/api/v1/nodes";

#[test]
fn a_restore_onto_a_busy_cluster_loses_nothing_and_can_be_repeated() {
    let cluster = Cluster::create("--nodes 1");
    addresses_stay_apart(&cluster);
    nothing_is_deleted_indirectly(&cluster);
    a_namespace_that_is_being_deleted_comes_back(&cluster);
    what_cannot_be_rewound_is_replaced_on_request(&cluster);
    finished_jobs_of_any_version_restore(&cluster);
}

fn addresses_stay_apart(cluster: &Cluster) {
    let populate = |set: &str| {
        cluster
            .kwokctl(&format!("scale node {set} --replicas 1 --wait 2m"))
            .ok();
        for serial in 0..3 {
            cluster.apply(format!(
                "{{apiVersion: v1, kind: Pod, metadata: {{name: {set}-{serial}}}, spec: {{nodeName: {set}-000000, containers: [{{name: a, image: a}}]}}}}"
            ));
            cluster.wait_phase("default", &format!("{set}-{serial}"), "Running");
        }
        cluster
            .kubectl(&format!(
                "create service nodeport {set} --tcp 80 --node-port 30080"
            ))
            .ok();
    };
    populate("saved");
    save(cluster, "addresses.yaml");
    let saved_node = cluster.get(&format!("{NODES}/saved-000000")).unwrap();
    cluster.kubectl("delete --force pods --all").ok();
    cluster
        .kubectl("delete service/saved node/saved-000000")
        .ok();
    populate("later");
    let later_node = cluster.get(&format!("{NODES}/later-000000")).unwrap();
    assert_eq!(
        later_node["spec"]["podCIDR"], saved_node["spec"]["podCIDR"],
        "the clash is there"
    );

    let lists = [NODES, PODS, SERVICES];
    for flags in ["--direct", ""] {
        let warnings = restore(cluster, "addresses.yaml")
            .words(flags)
            .run()
            .success()
            .stderr;
        assert!(warnings.contains("so it has a new one"), "{warnings}");
        let objects: Vec<Value> = lists.iter().flat_map(|list| cluster.list(list)).collect();
        assert_eq!(objects.len(), 3 + 6 + 3);
        let mut addresses: Vec<String> = objects.iter().flat_map(super::world::addresses).collect();
        addresses.sort();
        assert!(
            addresses.windows(2).all(|pair| pair[0] != pair[1]),
            "{addresses:?}"
        );
        let node = cluster.wait_for(&format!("{NODES}/saved-000000"), "untainted", |it| {
            it["spec"]["taints"].is_null()
        });
        let pod = cluster.get(&format!("{PODS}/saved-0")).unwrap();
        assert_eq!(
            pod["status"]["hostIP"].as_str(),
            kwok_api::addresses::internal_ip(&node)
        );

        let before = versions(cluster, &lists);
        restore(cluster, "addresses.yaml").ok();
        assert_eq!(versions(cluster, &lists), before);
        cluster.kubectl("delete --force service/saved node/saved-000000 pod/saved-0 pod/saved-1 pod/saved-2").ok();
    }

    // Without its node, the pod garbage collector would take the pod.
    restore(cluster, "addresses.yaml")
        .words("--filter pods")
        .ok();
    let node = cluster.get(&format!("{NODES}/saved-000000")).unwrap();
    assert_eq!(node["spec"]["unschedulable"], true);
    cluster.kubectl("delete --force pods --all").ok();
    cluster
        .kubectl("delete node saved-000000 later-000000")
        .ok();
}

fn nothing_is_deleted_indirectly(cluster: &Cluster) {
    cluster.apply(
        "{apiVersion: v1, kind: Namespace, metadata: {name: again}}\n---\n\
         {apiVersion: v1, kind: ConfigMap, metadata: {name: heir}}\n---\n\
         {apiVersion: v1, kind: ConfigMap, metadata: {name: ring}}\n---\n\
         {apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: token, annotations: {kubernetes.io/service-account.name: default}}}\n---\n\
         {apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], nfs: {server: s, path: /}}}\n---\n\
         {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: disk}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
    );
    let (volume, token) = (
        "/api/v1/persistentvolumes/disk",
        "/api/v1/namespaces/default/secrets/token",
    );
    let mut saved_volume = cluster.wait_for(volume, "bound", |it| it["status"]["phase"] == "Bound");
    let claim = std::mem::replace(&mut saved_volume["spec"]["claimRef"]["uid"], json!("gone"));
    let live_token = cluster.wait_for(token, "filled", |it| it["data"]["token"].is_string());
    let mut saved_token = live_token.clone();
    saved_token["metadata"]["annotations"]["kubernetes.io/service-account.uid"] = json!("gone");

    let map = |name: &str, owner: &str| {
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": owner, "uid": owner});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "uid": name, "ownerReferences": [owner]}})
    };
    let leaving = |kind: &str, name: &str| {
        let metadata = json!({"name": name, "uid": name, "deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": ["example.com/x"]});
        json!({"apiVersion": "v1", "kind": kind, "metadata": metadata})
    };
    let objects = [
        leaving("Namespace", "again"),
        leaving("ConfigMap", "leaving"),
        map("heir", "leaving"),
        // A cycle whose other half is refused, in either order.
        map("Bad_Name", "ring"),
        map("ring", "Bad_Name"),
        saved_volume,
        saved_token,
    ];
    cluster.write("traps.json", objects.map(|it| it.to_string()).concat());
    let error = restore(cluster, "traps.json").fails();
    assert!(error.contains("Bad_Name"), "{error}");
    assert!(!is_deleting(
        &cluster.get(&format!("{NAMESPACES}/again")).unwrap()
    ));
    assert!(is_deleting(
        &cluster.get(&format!("{MAPS}/leaving")).unwrap()
    ));
    for survivor in ["heir", "ring"] {
        let map = cluster.get(&format!("{MAPS}/{survivor}")).unwrap();
        assert_eq!(
            items(&map["metadata"]["ownerReferences"]),
            [] as [Value; 0],
            "{survivor}"
        );
    }
    assert_eq!(
        cluster.get(volume).unwrap()["spec"]["claimRef"]["uid"],
        claim
    );
    assert_eq!(cluster.get(token).unwrap(), live_token);

    // A copy under another name must not share its UID.
    let mut copy = cluster.get(&format!("{MAPS}/heir")).unwrap();
    copy["metadata"]["name"] = json!("copy");
    cluster.write("copy.json", copy.to_string());
    restore(cluster, "copy.json").arg("--direct").ok();
    assert_ne!(
        uid(&cluster.get(&format!("{MAPS}/copy")).unwrap()),
        uid(&copy)
    );
}

fn a_namespace_that_is_being_deleted_comes_back(cluster: &Cluster) {
    let (namespace, map) = (
        format!("{NAMESPACES}/again"),
        format!("{NAMESPACES}/again/configmaps/kept"),
    );
    cluster.kubectl("-n again create configmap kept").ok();
    cluster
        .kwokctl("snapshot save --format k8s --filter ns,cm --path again.yaml")
        .ok();
    cluster.send(delete(&namespace)).unwrap();
    restore(cluster, "again.yaml").ok();
    assert!(!is_deleting(&cluster.get(&namespace).unwrap()) && cluster.get(&map).is_some());

    cluster
        .send(patch(
            &map,
            &json!({"metadata": {"finalizers": ["example.com/x"]}}),
        ))
        .unwrap();
    cluster.send(delete(&namespace)).unwrap();
    cluster.wait_for(&map, "is being deleted", is_deleting);
    let error = restore(cluster, "again.yaml").words("--wait 1s").fails();
    assert!(
        error.contains("Namespace again: it is being deleted") && error.contains("--replace"),
        "{error}"
    );
    restore(cluster, "again.yaml")
        .words("--wait 1s --replace")
        .ok();
    assert!(
        [namespace, map]
            .iter()
            .all(|path| !is_deleting(&cluster.get(path).unwrap()))
    );
}

fn what_cannot_be_rewound_is_replaced_on_request(cluster: &Cluster) {
    let fixed = |value: &str| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: fixed}}, immutable: true, data: {{a: {value}}}}}"
        )
    };
    cluster.apply(fixed("saved"));
    cluster.apply(
        "{apiVersion: batch/v1, kind: Job, metadata: {name: long}, spec: {backoffLimit: 0, template: \
         {metadata: {annotations: {kwok.sim/run-for: 1h}}, spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}",
    );
    let (job, map) = (format!("{JOBS}/long"), format!("{MAPS}/fixed"));
    cluster.wait_for(&job, "runs", |job| job["status"]["ready"] == 1);
    let pod = format!("{PODS}/{}", name(&cluster.list(PODS)[0]));
    save(cluster, "running.yaml");
    cluster
        .send(patch(&pod, &json!({"spec": {"activeDeadlineSeconds": 1}})))
        .unwrap();
    cluster.wait_for(&job, "has failed", |job| has_condition(job, "Failed"));
    cluster.send(delete(&map)).unwrap();
    cluster.apply(fixed("later"));

    let before = versions(cluster, &[JOBS, PODS, MAPS]);
    let error = restore(cluster, "running.yaml").fails();
    assert!(
        error.contains("has finished since") && error.contains("add --replace"),
        "{error}"
    );
    assert_eq!(versions(cluster, &[JOBS, PODS, MAPS]), before);

    // What could not be made anew is not deleted.
    cluster.write("invalid.yaml", fixed("x").replace("{a:", "{'no/key':"));
    restore(cluster, "invalid.yaml").arg("--replace").fails();
    assert_eq!(cluster.get(&map).unwrap()["data"]["a"], "later");

    restore(cluster, "running.yaml").arg("--replace").ok();
    assert_eq!(cluster.get(&map).unwrap()["data"]["a"], "saved");
    let (job, pods) = (cluster.get(&job).unwrap(), cluster.list(PODS));
    assert!(
        job["status"]["active"] == 1 && condition(&job, "Failed").is_null(),
        "{job}"
    );
    assert_eq!(pods.len(), 1);
    assert_eq!(pods[0]["status"]["phase"], "Running");
    assert_eq!(
        text(&pods[0]["metadata"]["ownerReferences"][0]["uid"]),
        uid(&job)
    );
    let again = restore(cluster, "running.yaml")
        .arg("--replace")
        .run()
        .success()
        .stderr;
    assert!(!again.contains("replaced"), "{again}");
}

/// Each Kubernetes from 1.30 on refuses one of the two ways to have finished.
fn finished_jobs_of_any_version_restore(cluster: &Cluster) {
    cluster.kubectl("create job done --image a").ok();
    let done = cluster.wait_for(&format!("{JOBS}/done"), "complete", |job| {
        has_condition(job, "Complete")
    });
    let finished = |name: &str, kinds: &[&str]| {
        let mut job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "uid": name}, "status": done["status"]});
        job["spec"] = json!({"template": {"spec": done["spec"]["template"]["spec"]}});
        let of_kind = |kind: &&str| {
            let mut condition = condition(&done, "Complete").clone();
            condition["type"] = json!(kind);
            condition
        };
        job["status"]["conditions"] = kinds.iter().map(of_kind).collect();
        job.to_string()
    };
    cluster.write(
        "jobs.json",
        finished("old", &["Complete"]) + &finished("new", &["SuccessCriteriaMet", "Complete"]),
    );
    restore(cluster, "jobs.json").ok();
    eventually("both are complete", || {
        ["old", "new"]
            .iter()
            .all(|name| has_condition(&cluster.get(&format!("{JOBS}/{name}")).unwrap(), "Complete"))
    });
}
