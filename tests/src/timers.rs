//! A workload that waits on many of Kubernetes' own timers, for tests and benchmarks of the clock.

use crate::Cluster;

/// Makes a cluster with `flags`, starts the workload, and stops one node. Gives its namespace too.
pub fn start(flags: &str) -> (Cluster, String) {
    let cluster = Cluster::create(&format!(
        "--nodes 3 --enable metrics-server --extra-args kube-controller-manager=leader-elect=true {flags}"
    ));
    let namespace = cluster.namespace("timers");
    let apply = cluster.kubectl(&format!("-n {namespace} apply --validate=false -f -"));
    apply.stdin(include_str!("timers.yaml")).ok();
    cluster.wait_phase(&namespace, "evicted", "Running");
    cluster
        .kubectl("annotate node node-000000 kwok.sim/kubelet=stopped")
        .ok();
    (cluster, namespace)
}
