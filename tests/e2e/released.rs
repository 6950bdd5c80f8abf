//! What was made with the release, or written against it, works today.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use kwok_api::object;
use kwok_tests::{Cluster, Cmd, eventually, released};
use serde_json::Value;

const OBJECTS: &str = include_str!("released_objects.yaml");
const KINDS: &str = "nodes,namespaces,pods,deployments,replicasets,statefulsets,jobs,services,configmaps,\
                     secrets,serviceaccounts,persistentvolumes,persistentvolumeclaims,gadgets,stages";

fn old_kwokctl(cluster: &Cluster, line: &str) -> Cmd {
    cluster.kwokctl_at(&released::programs().join("kwokctl"), line)
}

/// Every object by kind and key, with what a user would miss if it changed.
fn inventory(cluster: &Cluster) -> BTreeMap<String, Value> {
    let list = cluster.kubectl(&format!("get {KINDS} -A -o json")).ok();
    let list: Value = serde_json::from_str(&list).unwrap();
    // Each cluster makes its own of these.
    let is_own = |item: &&Value| {
        object::namespace(item).starts_with("kube-")
            || ["kubernetes", "kube-root-ca.crt"].contains(&object::name(item))
    };
    let kept = [
        "/data",
        "/spec/replicas",
        "/spec/nodeName",
        "/spec/podCIDR",
        "/spec/size",
        "/status/phase",
        "/status/podIP",
        "/status/succeeded",
    ];
    let items = object::items(&list["items"]).iter();
    items
        .filter(|item| !is_own(item))
        .map(|item| {
            let fields = kept.map(|field| item.pointer(field).cloned().unwrap_or_default());
            let kind = object::text(&item["kind"]);
            (format!("{kind} {}", object::key(item)), fields.into())
        })
        .collect()
}

#[track_caller]
fn assert_holds(cluster: &Cluster, saved: &BTreeMap<String, Value>) {
    eventually("every saved object", || {
        let now = inventory(cluster);
        let differs = |(name, fields): &(&String, &Value)| now.get(*name) != Some(fields);
        match saved.iter().find(differs) {
            Some((name, fields)) => Err(format!("{name}: {fields} is now {:?}", now.get(name))),
            None => Ok(()),
        }
    });
}

fn run_a_pod(cluster: &Cluster, name: &str) {
    cluster.kubectl(&format!("run {name} --image app")).ok();
    cluster.wait_phase("default", name, "Running");
}

/// The released kwokctl makes and fills a cluster, saves it both ways and stops it.
fn made_by_the_release(flags: &str) -> (Cluster, BTreeMap<String, Value>) {
    let cluster = Cluster::unborn();
    // The cluster remembers the program, and an upgrade replaces that program.
    let installed = cluster.path("kwokctl");
    std::fs::copy(released::programs().join("kwokctl"), &installed).unwrap();
    let create = cluster.command(&installed).args(["--name", cluster.name()]);
    create
        .words(&format!("create cluster --wait 5m --nodes 2 {flags}"))
        .ok();
    let (definition, objects) = OBJECTS.split_once("---\n").unwrap();
    cluster.apply(definition);
    cluster
        .kubectl("wait --for condition=Established crd --all")
        .ok();
    cluster.apply(objects);
    for condition in [
        "condition=Available deployment/web",
        "condition=Complete job/once",
        "jsonpath={.status.readyReplicas}=1 statefulset/db",
        "jsonpath={.status.phase}=Bound pvc/disk",
    ] {
        let wait = format!("-n shop wait --timeout 3m --for {condition}");
        cluster.kubectl(&wait).ok();
    }
    let saved = inventory(&cluster);
    assert!(saved.contains_key("Gadget shop/one") && saved.contains_key("Pod shop/db-0"));
    old_kwokctl(&cluster, "snapshot save --path saved.db").ok();
    old_kwokctl(&cluster, "snapshot save --format k8s --path saved.yaml").ok();
    old_kwokctl(&cluster, "stop cluster").ok();
    std::fs::remove_file(installed).unwrap();
    (cluster, saved)
}

fn starts_and_restores(cluster: &Cluster, saved: &BTreeMap<String, Value>) {
    cluster.kwokctl("start cluster --wait 5m").ok();
    assert_holds(cluster, saved);
    run_a_pod(cluster, "after-start");
    cluster.kwokctl("scale node --replicas 3 --wait 3m").ok();
    cluster.kubectl("-n shop delete gadget one").ok();
    cluster.kwokctl("snapshot restore --path saved.db").ok();
    assert_eq!(&inventory(cluster), saved);
    run_a_pod(cluster, "after-restore");
}

fn restored_into_a_new_cluster(format: &str, file: &Path) -> Cluster {
    let cluster = Cluster::create("");
    let restore = cluster.kwokctl(&format!("snapshot restore --format {format} --path"));
    restore.arg(file).ok();
    cluster
}

#[test]
fn the_releases_cluster_and_snapshots_open_whole() {
    let (cluster, saved) = made_by_the_release("--enable metrics-server");
    starts_and_restores(&cluster, &saved);
    let refusal = cluster.kwokctl("reset").fails();
    assert!(refusal.contains("has no mark"), "{refusal}");
    eventually("metrics", || {
        cluster.kubectl("top pod after-restore").run().code == Some(0)
    });
    cluster.kwokctl("delete cluster").ok();
    assert!(!cluster.dir().exists());

    for (format, file) in [("etcd", "saved.db"), ("k8s", "saved.yaml")] {
        let new = restored_into_a_new_cluster(format, &cluster.path(file));
        assert_holds(&new, &saved);
        run_a_pod(&new, "in-new");
        // The release had another range for Services than a new cluster has.
        new.kubectl("expose pod in-new --port 80").ok();
    }
}

#[test]
fn the_releases_docker_cluster_opens_whole() {
    let (cluster, saved) = made_by_the_release("--runtime docker");
    starts_and_restores(&cluster, &saved);
}

/// The path and type of every field. Items of a list share a path.
fn fields(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(map) => {
            map.iter()
                .for_each(|(key, value)| fields(value, &format!("{path}.{key}"), found));
            "object"
        }
        Value::Array(items) => {
            items
                .iter()
                .for_each(|item| fields(item, &format!("{path}[]"), found));
            "list"
        }
        Value::String(_) => "text",
        Value::Number(_) => "number",
        Value::Bool(_) => "switch",
        Value::Null => "null",
    };
    found.insert(format!("{path}: {kind}"));
}

fn fields_printed_by(command: Cmd) -> BTreeSet<String> {
    let output = command.words("-o json").run();
    let mut found = BTreeSet::new();
    for document in serde_json::Deserializer::from_str(&output.stdout).into_iter() {
        fields(&document.expect("JSON"), "", &mut found);
    }
    assert!(found.len() > 1, "{output}");
    found
}

#[test]
fn no_field_of_the_releases_json_output_has_gone() {
    let (old, new) = (Cluster::unborn(), Cluster::unborn());
    old_kwokctl(&old, "create cluster --wait 5m --nodes 1").ok();
    new.kwokctl("create cluster --wait 5m --nodes 1").ok();
    let stage = "{apiVersion: kwok.x-k8s.io/v1alpha1, kind: Stage, metadata: {name: s}, spec: {resourceRef: {kind: Pod}, \
                 selector: {matchLabels: {a: b}}, delay: {durationMilliseconds: 3600000}, nxt: {}}}";
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: p, labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}";
    for cluster in [&old, &new] {
        cluster.write("stage.yaml", stage);
        cluster.write("pod.yaml", pod);
        run_a_pod(cluster, "plain");
    }
    for line in [
        "get clusters",
        "get components",
        "get kubeconfig",
        "get artifacts",
        "get manifests",
        "stage list",
        "stage lint stage.yaml",
        "stage test pod.yaml",
        "stage test pod.yaml stage.yaml",
        "stage test pod.yaml stage.yaml --once",
        "stage explain pod/plain",
        "stage explain node/node-000000",
    ] {
        let released = fields_printed_by(old_kwokctl(&old, line));
        let today = fields_printed_by(new.kwokctl(line));
        let gone: Vec<_> = released.difference(&today).collect();
        assert!(gone.is_empty(), "`{line}` no longer prints {gone:#?}");
    }
}
