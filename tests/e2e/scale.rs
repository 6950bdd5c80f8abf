//! `kwokctl scale`, through the API and straight to etcd.

use std::collections::BTreeSet;

use kwok_tests::{Cluster, Sandbox, eventually, repository};
use serde_json::Value;

const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/namespaces/default/pods";

fn names(objects: &[Value]) -> Vec<&str> {
    objects
        .iter()
        .filter_map(|object| object["metadata"]["name"].as_str())
        .collect()
}

fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn managers(object: &Value) -> Vec<&str> {
    let entries = object["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten();
    entries
        .filter_map(|entry| entry["manager"].as_str())
        .collect()
}

#[test]
fn sets_grow_shrink_and_load_directly() {
    let cluster = Cluster::create("");
    nodes_arrive_ready_and_the_oldest_stay(&cluster);
    pods_are_waited_for(&cluster);
    failures_exit_non_zero(&cluster);
    any_kind_on_any_cluster(&cluster);
    loaded_objects_are_ordinary(&cluster);
    a_users_node_stage_is_not_bypassed(&cluster);
}

fn nodes_arrive_ready_and_the_oldest_stay(cluster: &Cluster) {
    let output = cluster
        .kwokctl("scale node --replicas 12 --param .allocatable.cpu=8 --wait 2m")
        .ok();
    assert_eq!(output, "");
    let nodes = cluster.list(NODES);
    assert_eq!(nodes.len(), 12);
    for node in &nodes {
        assert!(is_ready(node) && node["spec"]["taints"].is_null(), "{node}");
        assert_eq!(node["status"]["capacity"]["cpu"], "8");
        assert!(node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"].as_u64() > Some(0));
        assert!(
            !managers(node).contains(&"kwok"),
            "the simulator had to write: {node}"
        );
    }

    // The lowest free serial is used again, and its node is then the youngest.
    cluster.kubectl("delete node node-000001").ok();
    std::thread::sleep(std::time::Duration::from_millis(1100));
    cluster.kwokctl("scale node --replicas 12").ok();
    assert!(cluster.get(&format!("{NODES}/node-000001")).is_some());
    cluster.kwokctl("scale node --replicas 11 --wait 2m").ok();
    assert!(cluster.get(&format!("{NODES}/node-000001")).is_none());

    cluster.apply("{apiVersion: v1, kind: Node, metadata: {name: solo}}");
    cluster.wait_for(&format!("{NODES}/solo"), "schedulable", |node| {
        is_ready(node) && node["spec"]["taints"].is_null()
    });
    let replaced = cluster
        .kwokctl("scale node solo --serial-length 0")
        .run()
        .success();
    assert!(
        replaced.stderr.contains("replaced Node solo"),
        "{}",
        replaced.stderr
    );
    cluster.kwokctl("scale node --replicas 0 --dry-run").ok();
    assert_eq!(cluster.list(NODES).len(), 12);
    cluster.kwokctl("scale node --replicas 0 --wait 2m").ok();
    assert_eq!(names(&cluster.list(NODES)), ["solo"]);
}

fn pods_are_waited_for(cluster: &Cluster) {
    cluster
        .kwokctl("scale pod web --replicas 20 --serial-length 2 --wait 2m")
        .ok();
    let pods = cluster.list(PODS);
    assert_eq!((pods.len(), names(&pods)[19]), (20, "web-19"));
    assert!(pods.iter().all(|pod| pod["status"]["phase"] == "Running"));
    cluster.kwokctl("scale pod web --replicas 0 --wait 2m").ok();
    assert_eq!(cluster.list(PODS).len(), 0);
}

fn failures_exit_non_zero(cluster: &Cluster) {
    let error = cluster
        .kwokctl("scale pod --replicas 500 -n absent")
        .fails();
    assert!(
        error.contains("namespaces \"absent\" not found") && error.contains("not attempted"),
        "{error}"
    );

    let stuck = "scale pod stuck --param '.nodeSelector.disk=\"none\"' --wait 1s";
    eventually("the scheduler's reason to be shown", || {
        let error = cluster.kwokctl(stuck).fails();
        error
            .contains("stuck-000000: Pending: 0/1 nodes are available")
            .then_some(())
            .ok_or(error)
    });
    cluster
        .kwokctl("scale pod stuck --replicas 0 --wait 2m")
        .ok();
}

fn any_kind_on_any_cluster(cluster: &Cluster) {
    let namespace = cluster.namespace("tenants");
    // A sandbox of its own knows the cluster only by its kubeconfig.
    let stranger = Sandbox::new();
    let scale = || {
        stranger
            .kwokctl("scale --wait 2m --kubeconfig")
            .arg(cluster.kubeconfig())
    };
    scale()
        .words(&format!(
            "tenant --replicas 3 --param .pods=1 -n {namespace} --config"
        ))
        .arg(repository("examples/scale-custom-resource/tenants.yaml"))
        .ok();
    let deployments = cluster.list(&format!("/apis/apps/v1/namespaces/{namespace}/deployments"));
    assert_eq!(
        deployments[2]["metadata"]["annotations"]["example.com/gateway"],
        "10.200.0.3"
    );
    assert!(
        deployments
            .iter()
            .all(|deployment| deployment["status"]["readyReplicas"] == 1)
    );

    cluster.write(
        "note.yaml",
        format!(
            "apiVersion: config.kwok.x-k8s.io/v1alpha1\nkind: KwokctlResource\nmetadata: {{name: note}}\n\
             template: '{{apiVersion: v1, kind: ConfigMap, metadata: {{namespace: {{{{ or Namespace \"{namespace}\" }}}} }} }}'\n"
        ),
    );
    cluster.kwokctl("scale note --config note.yaml").ok();
    let note = format!("/api/v1/namespaces/{namespace}/configmaps/note-000000");
    assert!(cluster.get(&note).is_some());

    scale()
        .words("node foreign --param '.podCIDRs=[\"10.99.0.0/24\"]'")
        .ok();
    let node = cluster.get(&format!("{NODES}/foreign-000000")).unwrap();
    assert!(
        is_ready(&node) && managers(&node).contains(&"kwok"),
        "{node}"
    );
}

fn loaded_objects_are_ordinary(cluster: &Cluster) {
    let flags = "--param '.labels.pool=\"bulk\"' --param '.podCIDRs=[\"10.128.0.0/24\"]' --param .allocatable.pods=3";
    cluster
        .kwokctl(&format!(
            "scale node bulk --replicas 70 --direct --wait 2m {flags}"
        ))
        .ok();
    let node = cluster.get(&format!("{NODES}/bulk-000069")).unwrap();
    assert!(
        is_ready(&node) && node["spec"]["taints"].is_null(),
        "{node}"
    );
    assert_eq!(node["spec"]["podCIDR"], "10.128.69.0/24");
    let lease =
        cluster.get("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/bulk-000069");
    assert_eq!(
        lease.unwrap()["metadata"]["ownerReferences"][0]["uid"],
        node["metadata"]["uid"]
    );

    let on_bulk = "--param '.nodeSelector.pool=\"bulk\"' --direct --wait 2m";
    cluster
        .kwokctl(&format!(
            "scale pod placed --replicas 140 --spread {on_bulk}"
        ))
        .ok();
    cluster
        .kwokctl(&format!("scale pod scheduled --replicas 5 {on_bulk}"))
        .ok();
    let pods = cluster.list(PODS);
    let distinct = |pointer: &str| {
        pods.iter()
            .filter_map(|pod| pod.pointer(pointer)?.as_str())
            .collect::<BTreeSet<_>>()
            .len()
    };
    // A watch that broke off among objects of one version would miss the rest of them.
    let fields = [
        "/metadata/resourceVersion",
        "/metadata/uid",
        "/status/podIP",
        "/spec/nodeName",
    ];
    assert_eq!(fields.map(distinct), [145, 145, 145, 70]);
    assert!(pods.iter().all(is_ready));
    assert_eq!(
        pods[0]["spec"]["containers"][0]["imagePullPolicy"],
        "Always"
    );
    assert!(
        !managers(&pods[0]).contains(&"kwok-kubelet"),
        "the simulator had to write: {}",
        pods[0]
    );
    cluster.kubectl("label pod placed-000000 seen=yes").ok();
    cluster.kubectl("delete pod placed-000000").ok();

    cluster.kubectl("run taken-000001 --image mine").ok();
    let error = cluster
        .kwokctl("scale pod taken --replicas 3 --direct")
        .fails();
    assert!(error.contains("taken-000001"), "{error}");
    let image = |name: &str| {
        cluster.get(&format!("{PODS}/{name}")).unwrap()["spec"]["containers"][0]["image"].clone()
    };
    assert_eq!(
        [image("taken-000001"), image("taken-000002")],
        ["mine", "busybox"]
    );

    let error = cluster
        .kwokctl("scale pod bad --direct --param '.containers[0].name=\"No Good\"'")
        .fails();
    assert!(error.contains("spec.containers[0].name"), "{error}");
    assert!(cluster.get(&format!("{PODS}/bad-000000")).is_none());

    cluster.write(
        "service.yaml",
        "apiVersion: config.kwok.x-k8s.io/v1alpha1\nkind: KwokctlResource\nmetadata: {name: service}\n\
         template: '{apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]}}'\n",
    );
    cluster
        .kwokctl("scale service --direct --config service.yaml")
        .ok();
    let service = cluster
        .get("/api/v1/namespaces/default/services/service-000000")
        .unwrap();
    assert!(service["spec"]["clusterIP"].is_string());
}

fn a_users_node_stage_is_not_bypassed(cluster: &Cluster) {
    cluster.apply(
        "apiVersion: kwok.x-k8s.io/v1alpha1\nkind: Stage\nmetadata: {name: node-initialize}\nspec:\n  \
         resourceRef: {apiGroup: v1, kind: Node}\n  selector: {matchLabels: {approved: 'yes'}}\n  \
         next: {statusTemplate: 'phase: Running'}\n",
    );
    cluster.kwokctl("scale node gated").ok();
    let node = cluster.get(&format!("{NODES}/gated-000000")).unwrap();
    let by_kwokctl = node["metadata"]["managedFields"]
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["manager"] == "kwokctl");
    assert!(
        !by_kwokctl.unwrap().to_string().contains("f:conditions"),
        "{node}"
    );
}

#[test]
fn mistakes_are_found_before_any_cluster_is_needed() {
    let sandbox = Sandbox::new();
    let failure = |line: &str| sandbox.kwokctl(line).fails();
    assert!(failure("scale nodes").contains("did you mean node?"));
    assert!(failure("scale node --replicas 2 --serial-length 0").contains("one replica only"));
    assert!(failure("scale node a/b").contains("cannot be the name of a set"));
    assert!(failure("scale node --spread --direct").contains("--spread is for pods"));
    assert!(failure("scale node").contains("there is no cluster \"kwok\""));
    sandbox.write(
        "broken.yaml",
        "apiVersion: config.kwok.x-k8s.io/v1alpha1\nkind: KwokctlResource\nmetadata: {name: thing}\n\
         template: |\n  kind: ConfigMap\n  apiVersion: {{ Nmae }}\n",
    );
    assert!(failure("scale thing --config broken.yaml").contains("broken.yaml:6:"));
    let plan = sandbox.kwokctl("scale node --replicas 3 --dry-run").ok();
    assert_eq!(plan, "# Scale resource node to 3 replicas\n");
}

#[test]
fn a_direct_write_that_is_not_served_is_taken_back() {
    let cluster = Cluster::unborn();
    let encryption = cluster.write(
        "encryption.yaml",
        format!(
            "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n\
             - resources: [nodes]\n  providers: [{{secretbox: {{keys: [{{name: zeros, secret: {}=}}]}}}}]\n",
            "A".repeat(43)
        ),
    );
    cluster
        .kwokctl("create cluster --wait 5m --components etcd,kube-apiserver --extra-args")
        .arg(format!(
            "kube-apiserver=encryption-provider-config={}",
            encryption.display()
        ))
        .ok();
    let error = cluster
        .kwokctl("scale node --replicas 500 --direct")
        .fails();
    assert!(error.contains("leave out --direct"), "{error}");
    assert_eq!(cluster.list(NODES).len(), 0);
}
