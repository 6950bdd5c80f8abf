//! `kwokctl status`

use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

fn status(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.kwokctl("status -o json").ok()).unwrap()
}

#[track_caller]
fn await_status(cluster: &Cluster, pointer: &str, expected: Value) {
    eventually(&format!("{pointer} to be {expected}"), || {
        let status = status(cluster);
        (status.pointer(pointer) == Some(&expected))
            .then_some(())
            .ok_or(status.to_string())
    });
}

#[test]
fn status_tells_what_the_cluster_is_doing() {
    let cluster = Cluster::create("--nodes 2 --clock virtual");
    let mut watch = cluster.kwokctl("status --watch -o json").spawn();
    watch.wait_for_output(r#""total":0"#);
    let gpus = r#"scale node gpu --param '.allocatable["nvidia.com/gpu"]=4' --wait 3m"#;
    cluster.kwokctl(gpus).ok();
    eventually(
        "the pods to apply, once admission knows their class",
        || {
            let apply = cluster
                .kubectl("apply -f -")
                .stdin(include_str!("status_pods.yaml"));
            apply.run().code == Some(0)
        },
    );
    cluster.wait_phase("default", "trainer", "Running");
    cluster.wait_phase("default", "layered", "Running");
    cluster.wait_phase("default", "done", "Running");
    cluster.kwokctl("fail pod done").ok();
    cluster.kwokctl("fail pod layered --as unready").ok();
    cluster.kwokctl("time advance 20s").ok();

    let pods = json!({"total": 8, "phases": {"Running": 2, "Pending": 5, "Failed": 1}, "unready": 1, "terminating": 0});
    await_status(&cluster, "/pods", pods);
    let pending = json!([
        {"reason": "Insufficient cpu", "pods": 2},
        {"reason": "ImagePullBackOff", "pods": 1},
        {"reason": "SchedulingGated", "pods": 1},
        {"reason": "not tried yet by mine", "pods": 1},
    ]);
    await_status(&cluster, "/pending", pending);
    let resources = json!({
        "cpu": {"requested": 3.75, "allocatable": 96},
        "memory": {"requested": 3_u64 << 29, "allocatable": 768_u64 << 30},
        "nvidia.com/gpu": {"requested": 3, "allocatable": 4},
        "pods": {"requested": 3, "allocatable": 330},
    });
    await_status(&cluster, "/resources", resources);

    cluster.kubectl("cordon node-000000").ok();
    cluster.kwokctl("fail node node-000001 --as not-ready").ok();
    let pools = json!({"node": {"Cordoned": 1, "NotReady": 1}, "gpu": {"Ready": 1}});
    await_status(&cluster, "/nodes/pools", pools);
    let failures = json!([
        {"failure": "not-ready", "kind": "Node", "names": ["node-000001"]},
        {"failure": "unready", "kind": "Pod", "names": ["default/layered"]},
    ]);
    await_status(&cluster, "/failures", failures);
    let screen = cluster.kwokctl("status").ok();
    let words = screen.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "virtual, 20s ahead",
        "Nodes 3: 1 Cordoned, 1 NotReady, 1 Ready",
        "Pods 8: 5 Pending, 2 Running, 1 Failed; 1 not ready",
        "memory 1.5Gi 768Gi 0%",
        "nvidia.com/gpu 3 4 75%",
        "not-ready node node-000001",
    ] {
        assert!(words.contains(part), "no {part:?} in:\n{screen}");
    }
    println!("{screen}");

    watch.wait_for_output(r#""NotReady":1"#);
    cluster.kwokctl("stop cluster").ok();
    let stopped = status(&cluster);
    assert_eq!(
        (&stopped["status"], &stopped["pods"]),
        (&json!("Stopped"), &Value::Null)
    );
    assert!(cluster.kwokctl("status").ok().contains("start cluster"));
    eventually("the watch to tell of the stop", || {
        let lines = watch.stdout();
        let mut lines = lines
            .lines()
            .filter_map(|it| serde_json::from_str::<Value>(it).ok());
        lines.any(|line| line["status"] == "Stopped")
    });
    assert!(
        cluster
            .kwokctl("status -o yaml")
            .fails()
            .contains("text, json")
    );
    assert!(
        cluster
            .kwokctl("status --name other")
            .fails()
            .contains("there is no cluster")
    );
}
