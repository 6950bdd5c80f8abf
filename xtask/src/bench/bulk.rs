//! YAML snapshots and direct loading, against the ordinary ways of doing the same.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kwok_tests::{Cluster, eventually};

use super::meter::{COMPONENTS, Spent, mebibytes, timed};
use super::report::Row;

/// Returns the seconds taken.
pub(super) fn fill(cluster: &Cluster, nodes: u32, pods: u32) -> f64 {
    timed(cluster, &format!("scale node --replicas {nodes} --wait 9m"))
        + timed(cluster, &format!("scale pod --replicas {pods} --wait 9m"))
}

fn fill_directly(cluster: &Cluster, nodes: u32, pods: u32) -> f64 {
    timed(
        cluster,
        &format!("scale node --replicas {nodes} --direct --wait 9m"),
    ) + timed(
        cluster,
        &format!("scale pod --replicas {pods} --direct --spread --wait 9m"),
    )
}

fn ratio(what: &str, over: f64, under: f64) -> Row {
    Row::new(what, over / under, "×").detail(format!("{over:.1} s against {under:.1} s"))
}

pub(super) fn snapshot() -> Result<Vec<Row>> {
    let source = Cluster::create("");
    let scale = fill(&source, 1000, 10_000);
    let save = timed(&source, "snapshot save --format k8s --path saved.yaml");
    let began = Instant::now();
    source
        .kubectl("get nodes,pods --all-namespaces -o yaml")
        .ok();
    let kubectl = began.elapsed().as_secs_f64();
    source.kwokctl("stop cluster").ok();

    let target = Cluster::create("");
    std::fs::rename(source.path("saved.yaml"), target.path("saved.yaml"))?;
    let restore = timed(&target, "snapshot restore --format k8s --path saved.yaml");
    let waiting = target.list("/api/v1/pods?limit=1&fieldSelector=status.phase!%3DRunning");
    ensure!(
        waiting.is_empty(),
        "the restore returned with pods that are not Running"
    );
    Ok(vec![
        ratio(
            "1,000 nodes, 10,000 pods: `kubectl get -o yaml` over a YAML save",
            kubectl,
            save,
        )
        .at_least(2.0),
        ratio(
            "1,000 nodes, 10,000 pods: a YAML restore over `scale --wait`",
            restore,
            scale,
        )
        .at_most(1.3),
    ])
}

pub(super) fn direct() -> Result<Vec<Row>> {
    let through_api = fill(&Cluster::create(""), 2000, 10_000);
    let directly = fill_directly(&Cluster::create(""), 2000, 10_000);
    Ok(vec![
        ratio(
            "2,000 nodes, 10,000 Running pods: the API path over `--direct`",
            through_api,
            directly,
        )
        .at_least(5.0),
    ])
}

pub(super) fn huge() -> Result<Vec<Row>> {
    let cluster = Cluster::create("--heartbeats off");
    let loaded = fill_directly(&cluster, 50_000, 150_000);
    let began = Instant::now();
    // Every component has caught up once an ordinary pod gets through them all.
    eventually("a further pod to run", || {
        cluster.kwokctl("scale pod further --wait 2m").run().code == Some(0)
    });
    let usable = began.elapsed().as_secs_f64();
    let resting = Spent::during(&cluster, || std::thread::sleep(Duration::from_secs(30)))?;
    let peak = |component| {
        Ok(format!(
            "{component} {:.0} MiB",
            mebibytes(&cluster, component, "VmHWM")?
        ))
    };
    let memory = COMPONENTS
        .into_iter()
        .map(peak)
        .collect::<Result<Vec<_>>>()?
        .join(", ");
    let detail = format!("a further pod ran {usable:.0} s later; peak memory: {memory}");
    Ok(vec![
        Row::new(
            "50,000 nodes and 150,000 Running pods, `--direct`, heartbeats off",
            loaded,
            "s",
        )
        .at_most(120.0)
        .detail(detail),
        Row::new("Cores busy for the next 30 s", resting.percent_busy(), "%").at_most(15.0),
    ])
}
