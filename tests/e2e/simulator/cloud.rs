//! The cloud and failures under `kwok`, with the rights of our manifests, beside a node that is not ours.

use super::standalone::{start, stop, use_service_account};
use super::*;
use crate::cloud::{devices, services_and_ingresses_get_addresses, volumes};

#[test]
fn the_cloud_and_failures_work_under_our_manifests_and_spare_real_nodes() {
    let cluster = Cluster::create("--disable kwok-controller");
    let manifests = cluster.kwokctl("get manifests --stages cloud").ok();
    assert!(manifests.contains("--stages=cloud"));
    cluster.apply(manifests);
    // Its own pod would be scheduled, and never run.
    cluster
        .kubectl("-n kube-system delete deployment kwok-controller")
        .ok();
    use_service_account(&cluster);
    let flags = format!("--kubeconfig {}", cluster.kubeconfig().display());
    let kwokctl = |line: &str| cluster.kwokctl(line).words(&flags);

    let real = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "real"}, "spec": {"unschedulable": true}});
    cluster.apply(real);
    create_node(&cluster, "fake-2", &json!({}));
    let is_untouched = |name: &str| {
        let node = cluster.get(&format!("/api/v1/nodes/{name}")).unwrap();
        !node["metadata"]["annotations"]
            .to_string()
            .contains("kwok.sim/")
            && node["spec"]["providerID"].is_null()
    };
    let unanswered = kwokctl("fail node --all --wait 1s").fails();
    assert!(
        unanswered.contains("no simulator has begun the failure of node/fake-2"),
        "{unanswered}"
    );
    assert!(is_untouched("fake-2"));
    assert!(
        cluster
            .kwokctl("fail node --all")
            .fails()
            .contains("has no simulator")
    );

    let choice = "--manage-nodes-with-annotation-selector kwok.x-k8s.io/node=fake --node-lease-duration-seconds 40";
    let kwok = start(
        &cluster,
        &format!("{choice} --stages node,kubelet --stages cloud"),
    );
    volumes::a_claim_follows_its_pod_and_is_attached_grown_and_reclaimed(&cluster);
    services_and_ingresses_get_addresses(&cluster);
    devices::devices_are_allocated_released_and_lost(&cluster, &flags);

    create_pod(&cluster, &pod("on-real", "real", "spared"));
    for (line, words) in [
        ("fail node fake-2 real", "the node real is not simulated"),
        ("fail pod -l case=spared", "1 not on a simulated node"),
    ] {
        let refusal = kwokctl(line).fails();
        assert!(refusal.contains(words), "{refusal}");
    }
    let hit = kwokctl("fail node --all --as reclaim --notice 0s").ok();
    assert_eq!(hit, "node/fake-2 fails as reclaim\n");
    cluster.wait_gone("/api/v1/nodes/fake-2");
    assert!(is_untouched("real"));
    let log = stop(kwok);
    assert!(!log.contains("forbidden"), "{log}");
}
