//! No address names two things, and a node passes from one simulator to the next at once.

use std::collections::HashMap;
use std::net::IpAddr;

use kwok_api::addresses;
use kwok_api::object::{self, is_ready};
use kwok_client::{Request, Resource};
use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/pods";

/// The first address or pod block that two things have.
fn clash(cluster: &Cluster) -> Result<(), String> {
    let mut owners: HashMap<IpAddr, String> = HashMap::new();
    let mut claim = |address, object: &Value| {
        let name = object::name(object);
        match owners.insert(address, name.to_owned()) {
            Some(other) => Err(format!("{name} and {other} have {address}")),
            None => Ok(()),
        }
    };
    let nodes = cluster.list(NODES);
    for node in &nodes {
        addresses::of_node(node).try_for_each(|address| claim(address, node))?;
    }
    for pod in &cluster.list(PODS) {
        addresses::of_pod(pod).try_for_each(|address| claim(address, pod))?;
    }
    for service in &cluster.list("/api/v1/services") {
        addresses::of_service(service).try_for_each(|address| claim(address, service))?;
    }
    let mut blocks: Vec<_> = nodes.iter().flat_map(addresses::pod_blocks).collect();
    blocks.sort();
    match blocks
        .windows(2)
        .find(|pair| pair[0].contains(&pair[1].addr()))
    {
        Some(pair) => Err(format!("the blocks {pair:?} overlap")),
        None => Ok(()),
    }
}

fn create_pod(cluster: &Cluster, name: &str, node: &str) {
    let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "app"}]});
    let pod = json!({"metadata": {"name": name}, "spec": spec});
    (cluster.send(Request::create(&Resource::pods(), "default", &pod))).unwrap();
}

fn run_pod(cluster: &Cluster, name: &str, node: &str) -> Value {
    create_pod(cluster, name, node);
    cluster.wait_phase("default", name, "Running")
}

#[test]
fn sets_of_nodes_and_pods_share_no_address() {
    let cluster = Cluster::create("--nodes 2");
    let node = |name: &str| cluster.get(&format!("{NODES}/{name}")).unwrap();
    let first = run_pod(&cluster, "first", "node-000000");
    assert_eq!(first["status"]["podIP"], "10.0.0.1");

    let quiet = cluster.kwokctl("scale node second").run().success();
    assert!(!quiet.stderr.contains("overlaps"), "{quiet}");
    assert_eq!(
        node("second-000000")["spec"]["podCIDRs"],
        json!(["10.0.2.0/24", "fd00:0:0:2::/64"])
    );
    // A killed scale has left its lock behind.
    cluster.apply(
        "---\n{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: kwokctl-scale-addresses, \
         namespace: kube-system}, spec: {holderIdentity: gone, renewTime: '2020-01-01T00:00:00.000000Z'}}",
    );
    let at_once = [
        "a --replicas 20",
        "b --replicas 20 --direct",
        "node --replicas 5",
    ]
    .map(|set| cluster.kwokctl(&format!("scale node {set}")).spawn());
    for scale in at_once {
        scale.wait().success();
    }
    cluster.kwokctl("scale node a --replicas 3").ok();
    cluster.kwokctl("scale node second --replicas 4").ok();
    cluster.kwokctl("scale node a --replicas 8 --wait 2m").ok();

    let chosen = "scale node chosen --param '.podCIDRs=[\"10.96.0.0/24\"]' --param '.nodeIPs=[\"10.0.0.1\"]'";
    let moved = cluster.kwokctl(chosen).run().success();
    assert!(moved.stderr.contains("gets 10.97.0.0/24"), "{moved}");
    cluster
        .kwokctl("scale pod spread --replicas 50 --direct --spread --wait 2m")
        .ok();

    cluster.apply(
        "---\n{apiVersion: v1, kind: Node, metadata: {name: plain}}\n---\n\
         {apiVersion: v1, kind: Pod, metadata: {name: agent}, \
         spec: {nodeName: plain, hostNetwork: true, containers: [{name: main, image: app}]}}",
    );
    let agent = cluster.wait_phase("default", "agent", "Running");
    let plain = cluster.wait_for(&format!("{NODES}/plain"), "Ready", is_ready);
    let address = addresses::internal_ip(&plain).unwrap();
    assert_eq!(
        [&agent["status"]["hostIP"], &agent["status"]["podIP"]],
        [address; 2]
    );
    // No stage matches a node that is Ready from the start.
    cluster
        .kwokctl("scale node bare --param '.nodeIPs=[]' --param '.podCIDRs=[\"fd00::/64\"]'")
        .ok();
    cluster.wait_for(&format!("{NODES}/bare-000000"), "an IPv6 address", |node| {
        addresses::internal_ip(node).is_some_and(|address| address.starts_with("2001:db8:1:"))
    });
    assert_eq!(clash(&cluster), Ok(()));

    // An address that a template gives to every node is meant that way.
    cluster.write(
        "fixed.yaml",
        "apiVersion: config.kwok.x-k8s.io/v1alpha1\nkind: KwokctlResource\nmetadata: {name: fixed}\n\
         template: '{apiVersion: v1, kind: Node, status: {addresses: [{type: InternalIP, address: 127.0.0.1}]}}'\n",
    );
    cluster
        .kwokctl("scale fixed --replicas 2 --config fixed.yaml")
        .ok();
    assert_eq!(
        addresses::internal_ip(&node("fixed-000001")),
        Some("127.0.0.1")
    );
}

#[test]
fn instances_avoid_the_service_range_and_each_other_and_hand_nodes_over() {
    let cluster = Cluster::create(
        "--disable kwok-controller,kube-scheduler --extra-args kube-apiserver=service-cluster-ip-range=10.0.0.0/16",
    );
    cluster
        .kwokctl("scale node --param '.labels.shard=\"1\"'")
        .ok();
    let scaled = cluster.get(&format!("{NODES}/node-000000")).unwrap();
    assert_eq!(scaled["spec"]["podCIDR"], "10.1.0.0/24");
    for (name, shard) in [("moving", "1"), ("staying", "2")] {
        let metadata = json!({"name": name, "labels": {"shard": shard}});
        cluster.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}));
        // Both instances find these waiting, and draw on one block at once.
        (0..20).for_each(|pod| create_pod(&cluster, &format!("{name}-{pod}"), name));
    }
    // Leases that outlast the test, so that no node passes on by expiry.
    let _instances = ["1", "2"].map(|shard| {
        let flags = format!(
            "--manage-nodes-with-label-selector shard={shard} --node-lease-duration-seconds 9000 --kubeconfig"
        );
        cluster.kwok(&flags).arg(cluster.kubeconfig()).spawn()
    });
    eventually("every pod to run", || {
        cluster.list(PODS).iter().all(is_ready)
    });
    eventually("addresses of their own", || clash(&cluster));
    for pod in cluster.list(PODS) {
        let address = object::text(&pod["status"]["podIP"]);
        assert!(address.starts_with("100.64."), "{address}");
    }

    for shard in ["2", "1"] {
        cluster
            .kubectl(&format!("label node moving shard={shard} --overwrite"))
            .ok();
        run_pod(&cluster, &format!("later-{shard}"), "moving");
    }
    cluster.kubectl("label node moving shard-").ok();
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/moving";
    cluster.wait_for(lease, "given up", |lease| {
        object::text(&lease["spec"]["holderIdentity"]).is_empty()
    });
    eventually("addresses of their own", || clash(&cluster));
}
