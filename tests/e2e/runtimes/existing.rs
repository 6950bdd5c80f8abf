//! The simulator beside a control plane that a second cluster owns.

use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

use super::uids;

const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/namespaces/default/pods";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// It has no simulator, so whatever happens to its nodes and pods is the guest's doing. Like kind's and
/// k3d's, its controller manager hands out pod blocks.
fn owner() -> Cluster {
    let manager = "--extra-args kube-controller-manager";
    let owner = Cluster::create(&format!(
        "--disable kwok-controller {manager}=allocate-node-cidrs=true {manager}=cluster-cidr=10.244.0.0/16"
    ));
    // They have the names and the labels that `scale` gives its first objects.
    let set = |name| json!({"kwok.x-k8s.io/kwokctl-scale": name});
    owner.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-000000", "labels": set("node")}}));
    owner.apply(json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod-000000", "labels": set("pod")},
        "spec": {"nodeName": "node-000000", "containers": [{"name": "app", "image": "app"}]},
    }));
    owner
}

fn names(cluster: &Cluster, path: &str) -> Vec<String> {
    let name = |object: Value| object["metadata"]["name"].as_str().unwrap().to_owned();
    cluster.list(path).into_iter().map(name).collect()
}

fn assert_untouched(owner: &Cluster) {
    for path in [format!("{NODES}/node-000000"), format!("{PODS}/pod-000000")] {
        let object = owner.get(&path).expect("it is still there");
        for writer in object["metadata"]["managedFields"].as_array().unwrap() {
            assert!(
                writer["manager"].as_str().unwrap().starts_with("kube"),
                "{object}"
            );
        }
    }
}

#[test]
fn a_guest_plays_only_simulated_nodes_and_takes_back_only_its_own() {
    let (owner, guest) = (owner(), Cluster::unborn());
    let before = [NODES, PODS].map(|path| uids(&owner, path));
    let stages_crd = owner.get(&format!("{CRDS}/stages.kwok.x-k8s.io")).unwrap();
    guest.write("theirs", std::fs::read(owner.kubeconfig()).unwrap());
    let create = "create cluster --runtime existing --from-kubeconfig theirs --wait 5m --nodes 2 \
                  --enable-crds Logs,Exec --extra-args kwok-controller=manage-nodes-with-annotation-selector=";
    let created = guest.kwokctl(create).run().success();
    assert!(created.stderr.contains("real nodes (1)"), "{created}");
    assert!(
        guest
            .kwokctl(create)
            .run()
            .success()
            .stderr
            .contains("already exists")
    );
    assert_eq!(guest.kwokctl("get components").ok(), "kwok-controller\n");
    assert_eq!(
        names(&owner, NODES),
        ["node-000000", "node-000001", "node-000002"]
    );

    // Both kubeconfigs that it gives out lead there.
    guest.write("printed", guest.kwokctl("get kubeconfig").ok());
    for file in [guest.path("printed"), guest.user_kubeconfig()] {
        let nodes = guest
            .kubectl("get nodes -o name")
            .env("KUBECONFIG", file)
            .ok();
        assert_eq!(nodes.lines().count(), 3);
    }
    guest.kwokctl("scale pod --replicas 2 --wait 3m").ok();
    guest.kwokctl("scale pod --replicas 1 --wait 3m").ok();
    guest.kwokctl("scale node --replicas 3 --wait 3m").ok();
    assert_eq!(names(&owner, PODS).len(), 2);
    let taken = guest
        .kwokctl("scale node node-000000 --serial-length 0 --replicas 1")
        .fails();
    assert!(taken.contains("someone else's"), "{taken}");
    guest.kwokctl("fail node node-000003").ok();
    guest.kwokctl("heal node node-000003").ok();
    assert!(
        guest
            .kwokctl("fail node node-000000")
            .fails()
            .contains("not simulated")
    );
    assert!(
        guest
            .kwokctl("stage explain node/node-000001")
            .ok()
            .starts_with("Managed: ")
    );
    guest
        .kwokctl("snapshot save --format k8s --filter node --path nodes.yaml")
        .ok();
    assert!(guest.read("nodes.yaml").contains("node-000003"));
    assert!(!guest.kwokctl("logs kwok-controller").ok().is_empty());
    guest.kwokctl("export logs exported").ok();
    guest
        .kwokctl("port-forward kwok-controller 0:http")
        .spawn()
        .wait_for_output("Forwarding");

    for line in [
        "etcdctl version",
        "snapshot save --path etcd.db",
        "snapshot restore --path etcd.db",
        "snapshot restore --format k8s --path nodes.yaml",
        "scale node --replicas 4 --direct",
        "logs kube-apiserver",
        "logs audit",
        "port-forward etcd 0:http",
        "time advance 1m",
        "start cluster --etcd-quota-backend-size 1Gi",
        "get kubeconfig --user alice",
    ] {
        let error = guest.kwokctl(line).fails();
        assert!(error.contains("someone else's"), "{line}: {error}");
    }

    // A simulated node of the owner's waits for the simulator, and outlasts it.
    guest.kwokctl("stop cluster").ok();
    owner.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "by-hand", "annotations": {"kwok.x-k8s.io/node": "fake"}}}));
    owner.apply(json!({"apiVersion": "kwok.x-k8s.io/v1alpha1", "kind": "Exec", "metadata": {"name": "theirs"}, "spec": {}}));
    guest.kwokctl("start cluster").ok();
    owner.wait_for(
        &format!("{NODES}/by-hand"),
        "Ready",
        kwok_api::object::is_ready,
    );

    // While the owner is away nothing is lost, and its controller manager starts again over our nodes.
    owner.kwokctl("stop cluster").ok();
    assert!(
        guest
            .kwokctl("get clusters -o wide")
            .ok()
            .contains("NotReady")
    );
    assert!(guest.kwokctl("delete cluster").fails().contains("--force"));
    owner.kwokctl("start cluster --wait 5m").ok();
    owner.wait_for(
        &format!("{NODES}/node-000001"),
        "the owner's block",
        |node| kwok_api::object::text(&node["spec"]["podCIDR"]).starts_with("10.244."),
    );

    assert_untouched(&owner);
    let deleted = guest.kwokctl("delete cluster").run().success();
    assert!(
        deleted.stderr.contains("execs.kwok.x-k8s.io stays"),
        "{deleted}"
    );
    assert_eq!(names(&owner, LEASES), [""; 0]);
    owner.kubectl("delete node by-hand").ok();
    assert_eq!([NODES, PODS].map(|path| uids(&owner, path)), before);
    eventually("only the unused CRD of ours to go", || {
        names(&owner, CRDS) == ["execs.kwok.x-k8s.io", "stages.kwok.x-k8s.io"]
    });
    assert_eq!(
        owner.get(&format!("{CRDS}/stages.kwok.x-k8s.io")).unwrap(),
        stages_crd
    );
    assert!(!guest.dir().exists());
    assert!(!guest.read(guest.user_kubeconfig()).contains(guest.name()));
}

#[test]
fn a_guest_needs_few_rights_and_leaves_its_source_alone() {
    let (owner, guest) = (owner(), Cluster::unborn());
    let as_user = |user: &str| {
        owner
            .kwokctl("get kubeconfig --group guests --user")
            .arg(user)
            .ok()
    };
    let source = guest.write(
        guest.user_kubeconfig(),
        format!("\u{feff}{}", as_user("alice").replace('\n', "\r\n")),
    );
    let saved = guest.read(&source);
    let create = || {
        guest
            .kwokctl("create cluster --wait 5m --nodes 1 --from-kubeconfig")
            .arg(&source)
            .env_remove("KWOK_RUNTIME")
    };

    let error = create().fails();
    assert!(error.contains("resources: [nodes]"), "{error}");
    assert!(!guest.dir().exists());

    let resources = "nodes,nodes/status,pods,pods/status,events,leases.coordination.k8s.io";
    owner
        .kubectl("create clusterrole guests --verb=* --resource")
        .arg(resources)
        .ok();
    owner
        .kubectl("create clusterrolebinding guests --clusterrole guests --group guests")
        .ok();
    eventually("the rights", || {
        guest
            .kubectl("get nodes")
            .env("KUBECONFIG", &source)
            .run()
            .code
            == Some(0)
    });
    let created = create().run().success();
    assert!(
        created.stderr.contains("Stage objects work only if"),
        "{created}"
    );
    guest.kwokctl("scale pod --replicas 1 --wait 3m").ok();
    assert_eq!(guest.read(&source), saved);

    guest.write(&source, as_user("bob"));
    create().ok();
    assert!(guest.kwokctl("kubectl auth whoami").ok().contains("bob"));
    guest.kwokctl("delete cluster").ok();
    assert_eq!(
        [names(&owner, NODES), names(&owner, PODS)],
        [["node-000000"], ["pod-000000"]]
    );
    assert_untouched(&owner);

    // Without its control plane it goes only by force.
    create().ok();
    owner.kwokctl("stop cluster").ok();
    let forced = guest.kwokctl("delete cluster --force").run().success();
    assert!(forced.stderr.contains("kwok.sim/added-by="), "{forced}");
    assert!(
        create()
            .fails()
            .contains("cannot use the cluster at https://127.0.0.1")
    );
    assert!(!guest.dir().exists());
}

#[test]
fn what_cannot_work_beside_another_control_plane_is_refused() {
    let guest = Cluster::unborn();
    let server = format!("https://127.0.0.1:{}", kwok_tests::free_port());
    let context = json!({"name": "one", "context": {"cluster": "c"}});
    guest.write(
        "theirs",
        json!({"contexts": [context], "clusters": [{"name": "c", "cluster": {"server": server}}]})
            .to_string(),
    );
    let given = "--from-kubeconfig theirs --from-context one";
    for (flags, reason) in [
        (String::new(), "needs --from-kubeconfig"),
        (
            "--from-kubeconfig absent".to_owned(),
            "absent cannot be read",
        ),
        ("--from-kubeconfig theirs".to_owned(), "--from-context: one"),
        (
            format!("{given} --runtime binary"),
            "pass --runtime existing",
        ),
        (format!("{given} --clock virtual"), "real clock"),
        (format!("{given} --heartbeats off"), "find the nodes dead"),
        (format!("{given} --stages cloud"), "real claims"),
        (
            format!("{given} --enable metrics-server"),
            "metrics-server cannot be used",
        ),
        (
            format!("{given} --disable kube-scheduler"),
            "only its owner",
        ),
    ] {
        let error = guest
            .kwokctl("create cluster")
            .words(&flags)
            .env("KWOK_RUNTIME", "existing")
            .fails();
        assert!(error.contains(reason), "{flags}: {error}");
    }
    let dry = guest
        .kwokctl("create cluster --dry-run --runtime existing --etcd-prefix /x")
        .words(given)
        .run()
        .success();
    assert!(
        dry.stderr.contains("etcdPrefix has no effect") && dry.stdout.contains(&server),
        "{dry}"
    );
    assert!(!guest.dir().exists());
}
