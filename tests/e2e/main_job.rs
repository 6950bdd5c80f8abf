//! The README's job, at full size.

use std::collections::BTreeSet;

use kwok_tests::{Cluster, eventually};

use crate::traces::{assert_nothing_left, processes_of};

const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/namespaces/default/pods";

fn uids(cluster: &Cluster, path: &str) -> BTreeSet<String> {
    cluster
        .list(path)
        .iter()
        .map(|object| object["metadata"]["uid"].to_string())
        .collect()
}

#[test]
fn main_job() {
    let cluster = Cluster::create("--runtime binary --nodes 100");
    assert_eq!(processes_of(&cluster).len(), 6, "five and the relay");
    assert_eq!(uids(&cluster, NODES).len(), 100);
    let context = cluster
        .command("kubectl")
        .words("config current-context")
        .ok();
    assert_eq!(context, format!("kwok-{}\n", cluster.name()));

    cluster.kwokctl("scale node --replicas 1000").ok();
    cluster
        .kwokctl("kubectl create deployment web --image nginx --replicas 500")
        .ok();
    cluster.wait_for(
        "/apis/apps/v1/namespaces/default/deployments/web",
        "500 ready pods",
        |web| web["status"]["readyReplicas"] == 500,
    );
    let saved = (uids(&cluster, NODES), uids(&cluster, PODS));
    assert_eq!((saved.0.len(), saved.1.len()), (1000, 500));
    cluster.kwokctl("snapshot save --path saved.db").ok();

    cluster.kwokctl("scale node --replicas 10").ok();
    assert_eq!(uids(&cluster, NODES).len(), 10);
    cluster.kwokctl("snapshot restore --path saved.db").ok();
    assert!(
        saved == (uids(&cluster, NODES), uids(&cluster, PODS)),
        "other objects came back"
    );

    cluster.kwokctl("kubectl run after --image nginx").ok();
    cluster.wait_phase("default", "after", "Running");
    eventually("every pod to be running", || {
        cluster
            .list(&format!("{PODS}?fieldSelector=status.phase%3DRunning"))
            .len()
            == 501
    });

    cluster.kwokctl("delete cluster").ok();
    assert_nothing_left(&cluster);
}
