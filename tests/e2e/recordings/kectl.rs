//! `kwokctl kectl` and `kwokctl hack`.

use kwok_api::object;
use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

use super::{CACTI, CACTUS, PODS};

#[test]
fn kectl_reads_and_writes_etcd() {
    let cluster = Cluster::create("--nodes 2 --heartbeats off --etcd-prefix /other");
    let kectl = |line: &str| cluster.kwokctl("kectl").words(line);
    let output = kectl("get no --chunk-size 1").run().success();
    assert_eq!(
        output.stdout,
        "/other/minions/node-000000\n/other/minions/node-000001\n"
    );
    assert_eq!(output.stderr, "get 2 keys\n");
    assert_eq!(
        kectl("get no absent").run().success().stderr,
        "get 0 keys\n"
    );
    assert_eq!(kectl("get no --prefix /registry").ok(), "");
    assert_eq!(
        kectl("get Service").ok(),
        "/other/services/specs/default/kubernetes\n"
    );
    assert!(
        kectl("get ns -o raw")
            .ok()
            .starts_with("/other/namespaces/default\nk8s\0")
    );
    let everything = kectl("get -o yaml").run().success();
    assert!(everything.stdout.contains("\nkind: ClusterRole\n"));
    assert!(
        everything
            .stderr
            .lines()
            .all(|line| line.contains("/other/masterleases/")
                || line.contains("/other/ranges/")
                || line.contains("/other/peerserverleases/")),
        "{}",
        everything.stderr
    );

    // No controller writes to a ConfigMap, so its text is certain to stay.
    cluster
        .kubectl("create configmap web --from-literal a=1")
        .ok();
    let mut watch = kectl("get cm web -w -o yaml").spawn();
    watch.wait_for_output("a: \"1\"");
    let saved = cluster.kwokctl("hack get cm web").ok();
    assert!(saved.starts_with("---\n# /other/configmaps/default/web | application/vnd.kubernetes.protobuf\napiVersion: v1\n"), "{saved}");
    assert!(saved.ends_with("\n\n") && !saved.contains("resourceVersion"));
    assert_eq!(
        cluster.kwokctl("hack delete cm web").ok(),
        "/other/configmaps/default/web\n"
    );
    cluster.wait_gone("/api/v1/namespaces/default/configmaps/web");
    kectl("put cm web --path -").stdin(&saved).ok();
    assert_eq!(kectl("get cm web -o yaml").ok(), saved);
    cluster
        .kubectl("label configmap web seen=by-the-watch")
        .ok();
    watch.wait_for_output("seen: by-the-watch");
    assert!(
        watch.stdout().starts_with(&saved.repeat(3)),
        "{}",
        watch.stdout()
    );

    // Another object of the same name is a deletion, which the garbage collector sees.
    let maps = "/api/v1/namespaces/default/configmaps";
    let owner = cluster.get(&format!("{maps}/web")).unwrap();
    let uid = object::uid(&owner);
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "web", "uid": uid}]);
    cluster.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "owned", "ownerReferences": owners}}));
    kectl("put --path -")
        .stdin(saved.replace(uid, "another"))
        .ok();
    cluster.wait_gone(&format!("{maps}/owned"));
    assert_eq!(kectl("get cm owned").ok(), "");

    let node: Value = serde_json::from_str(&kectl("get node node-000001 -o json").ok()).unwrap();
    assert_eq!(
        kectl("del no node-000001").ok(),
        "/other/minions/node-000001\n"
    );
    cluster.wait_gone("/api/v1/nodes/node-000001");
    kectl("put --path -").stdin(node.to_string()).ok();
    cluster.wait_for("/api/v1/nodes/node-000001", "itself", |it| {
        object::uid(it) == object::uid(&node)
    });

    // With no defaults or status, as load tests write them.
    let pod = |name: &str, more: &str| {
        format!(
            "--- {{apiVersion: v1, kind: Pod, metadata: {{name: {name}, {more}}}, spec: {{nodeName: node-000000, containers: [{{name: a, image: a}}]}}}}\n"
        )
    };
    let cactus =
        "--- {apiVersion: example.com/v1, kind: Cactus, metadata: {name: web}, spines: 3}\n";
    let file = [
        CACTI,
        cactus,
        &pod("a", "uid: u1"),
        &pod("b", "namespace: kube-system"),
    ]
    .concat();
    assert_eq!(
        kectl("put pods --path -").stdin(&file).ok(),
        "/other/pods/default/a\n"
    );
    cluster.wait_phase("default", "a", "Running");
    assert_eq!(
        kectl("put --path -").stdin(&file).run().success().stderr,
        "put 4 keys\n"
    );
    assert_eq!(cluster.get(CACTUS).unwrap()["spines"], 3);
    assert!(
        kectl("get cacti.example.com -o yaml")
            .ok()
            .contains("# /other/example.com/cacti/default/web | application/json\n")
    );
    assert_eq!(kectl("get po b -A").ok(), "/other/pods/kube-system/b\n");
    kectl("put --path -")
        .stdin(pod(
            "a",
            "uid: u1, deletionTimestamp: '2020-01-01T00:00:00Z'",
        ))
        .ok();
    eventually("the pod to go", || cluster.list(PODS).is_empty());

    let bad = pod("c", "generation: one") + &pod("../../minions/x", "");
    let error = kectl("put --path -").stdin(bad).fails();
    assert!(
        error.contains("2 objects were not written") && error.contains("<stdin>:1: Pod c: "),
        "{error}"
    );
    assert!(cluster.list(PODS).is_empty());
    for (line, words) in [
        ("get podz", "no resource \"podz\""),
        ("delete no ''", "is empty"),
        ("list", "no command \"list\""),
    ] {
        let error = kectl(line).fails();
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(
        cluster.kwokctl("--dry-run kectl delete no").ok(),
        "# In etcd: delete no\n"
    );
    assert_eq!(cluster.list("/api/v1/nodes").len(), 2);

    cluster.write("old.yaml", "to be replaced");
    kectl("snapshot record --snapshot=true --path old.yaml").ok();
    assert_eq!(kectl("delete cacti -o none").ok(), "");
    cluster.wait_gone(CACTUS);
    kectl("snapshot replay --snapshot=true --path old.yaml").ok();
    assert!(cluster.get(CACTUS).is_some());
}
