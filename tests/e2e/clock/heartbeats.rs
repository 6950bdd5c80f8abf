//! `--heartbeats off`.

use kwok_api::object::{condition, is_ready, version};
use kwok_tests::Cluster;

use super::{clock, seconds};

#[test]
fn idle_nodes_write_nothing_and_a_stopped_one_is_lost_on_time() {
    let cluster = Cluster::create("--clock virtual --heartbeats off --nodes 2");
    cluster
        .kubectl(r#"run web --image app --overrides '{"spec": {"nodeName": "node-000000"}}'"#)
        .ok();
    let (node, pod) = (
        "/api/v1/nodes/node-000000",
        "/api/v1/namespaces/default/pods/web",
    );
    let get = |path| cluster.get(path).unwrap();
    let versions = || {
        let leases = cluster.list("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases");
        let all = [cluster.list("/api/v1/nodes"), leases].concat();
        all.iter()
            .map(|it| version(it).to_owned())
            .collect::<Vec<_>>()
    };
    cluster.kwokctl("time advance 1m").ok();
    let before = versions();
    cluster.kwokctl("time advance 30m --step 5s").ok();
    assert_eq!((versions(), before.len()), (before, 4));

    for _ in 0..2 {
        cluster
            .kubectl("annotate node node-000000 kwok.sim/kubelet=stopped")
            .ok();
        let stopped = seconds(&clock(&cluster)["now"]);
        cluster
            .kwokctl("time advance 5m --until node/node-000000:condition=Ready=Unknown")
            .ok();
        let lost = seconds(&condition(&get(node), "Ready")["lastTransitionTime"]);
        // With heartbeats it depends on where in their period the stop falls.
        assert!(
            (150..=225).contains(&(lost - stopped)),
            "{}",
            lost - stopped
        );
        assert_eq!(
            condition(&get(node), "DiskPressure")["reason"],
            "NodeStatusUnknown"
        );
        assert!(!is_ready(&get(pod)));

        cluster
            .kubectl("annotate node node-000000 kwok.sim/kubelet-")
            .ok();
        cluster.kwokctl("time advance 1m").ok();
        assert!(is_ready(&get(node)) && is_ready(&get(pod)));
    }

    cluster
        .kubectl("annotate node node-000000 kwok.sim/kubelet=stopped")
        .ok();
    cluster
        .kwokctl("time advance 10m --until pod/web:jsonpath={.metadata.deletionTimestamp}")
        .ok();
    assert!(is_ready(&get("/api/v1/nodes/node-000001")));
    let log = cluster.kwokctl("logs kwok-controller").ok();
    assert!(!log.contains("falling behind"), "{log}");
}
