//! What an operator's tests wait for: `reset` and `status`.

use anyhow::{Result, ensure};
use kwok_tests::Cluster;
use serde_json::{Value, json};

use super::bulk::fill;
use super::meter::{median, timed};
use super::report::Row;

const RUNS: usize = 9;

fn row(what: &str, seconds: Vec<f64>, limit: f64) -> Row {
    let slowest = seconds.iter().copied().fold(0.0, f64::max);
    Row::new(what, median(seconds), "s")
        .at_most(limit)
        .detail(format!("the slowest of {RUNS} took {slowest:.2} s"))
}

/// 10 Deployments with their ReplicaSets and 100 Running pods, and 80 ConfigMaps with finalizers.
fn add_objects(cluster: &Cluster) {
    let deployments = (0..10).map(|serial| {
        let labels = json!({"app": format!("web-{serial}")});
        let pod = json!({"containers": [{"name": "web", "image": "nginx"}]});
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": labels["app"]},
            "spec": {
                "replicas": 10,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        })
    });
    let maps = (0..80).map(|serial| {
        let metadata = json!({"name": format!("map-{serial}"), "finalizers": ["example.com/held"]});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    });
    let items = Value::from_iter(deployments.chain(maps));
    cluster.apply(json!({"apiVersion": "v1", "kind": "List", "items": items}));
    cluster.wait_for("/apis/apps/v1/deployments", "100 ready pods", |list| {
        let deployments = list["items"].as_array().into_iter().flatten();
        let ready = deployments.filter_map(|it| it["status"]["readyReplicas"].as_u64());
        ready.sum::<u64>() == 100
    });
}

pub(super) fn reset() -> Result<Vec<Row>> {
    let cluster = Cluster::create("--nodes 3");
    let pods = || cluster.list("/api/v1/pods").len();
    let (mut removals, mut returns) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        add_objects(&cluster);
        removals.push(timed(&cluster, "reset"));
        ensure!(pods() == 0, "the reset left pods");
    }
    add_objects(&cluster);
    cluster.kwokctl("reset --mark").ok();
    for _ in 0..RUNS {
        let delete = "delete deployments,configmaps --all --wait=false";
        cluster.kubectl(delete).ok();
        cluster.wait_for("/api/v1/pods", "none", |list| list["items"] == json!([]));
        returns.push(timed(&cluster, "reset"));
        ensure!(pods() == 100, "the reset did not bring back the pods");
    }
    Ok(vec![
        row("`reset` that removes 200 objects", removals, 1.0),
        row("`reset` that brings back 200 objects", returns, 1.0),
    ])
}

pub(super) fn status() -> Result<Vec<Row>> {
    let cluster = Cluster::create("");
    fill(&cluster, 1000, 10_000);
    let seconds = (0..RUNS).map(|_| timed(&cluster, "status")).collect();
    let status: Value = serde_json::from_str(&cluster.kwokctl("status -o json").ok())?;
    let running = &status["pods"]["phases"]["Running"];
    ensure!(running == 10_000, "status counted {running} Running pods");
    let what = "`status` beside 1,000 nodes and 10,000 pods";
    Ok(vec![row(what, seconds, 2.0)])
}
