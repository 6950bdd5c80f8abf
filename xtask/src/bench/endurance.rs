//! A large cluster held for minutes, with a burst of pods and then steady churn.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use kwok_client::{Client, Request, Resource, Update};
use kwok_tests::{Cluster, block_on};

use super::meter::{SIMULATOR, mebibytes, timed};
use super::report::Row;

const CHURN: u32 = 1000;

pub(super) fn measure(hold: Duration) -> Result<Vec<Row>> {
    let cluster = Cluster::create("");
    let resident = || mebibytes(&cluster, SIMULATOR, "VmRSS");
    let mut build_time = timed(&cluster, "scale node --replicas 10000 --wait 9m");
    let stop_watching = watch_for_unready_nodes(cluster.client());
    build_time += timed(&cluster, "scale pod --replicas 5000 --wait 9m");
    let with_few_pods = resident()?;
    build_time += timed(&cluster, "scale pod --replicas 30000 --wait 9m");
    let with_many_pods = resident()?;

    let began = Instant::now();
    let burst = timed(&cluster, "scale pod burst --replicas 5000 --wait 9m");
    let mut memory = Vec::new();
    while began.elapsed() < hold || memory.len() < 2 {
        timed(
            &cluster,
            &format!("scale pod churn --replicas {CHURN} --wait 9m"),
        );
        timed(&cluster, "scale pod churn --replicas 0 --wait 9m");
        memory.push(resident()?);
    }
    let (minutes, unready) = (began.elapsed().as_secs_f64() / 60.0, stop_watching());
    let (first, last) = (memory[0], memory[memory.len() - 1]);
    Ok(vec![
        Row::new("10,000 nodes and 30,000 pods: nodes that went NotReady", unready as f64, "").at_most(0.0).detail(format!(
            "built in {build_time:.0} s, then held {minutes:.1} minutes with a burst of 5,000 pods ({burst:.0} s) and churn"
        )),
        Row::new("Simulator memory per settled pod", (with_many_pods - with_few_pods) * 1024.0 / 25000.0, "KiB")
            .at_most(1.0)
            .detail(format!("{with_few_pods:.1} MiB with 5,000 pods, {with_many_pods:.1} MiB with 30,000")),
        Row::new("Growth of simulator memory under churn", 100.0 * (last / first - 1.0), "%").at_most(5.0).detail(format!(
            "{first:.1} MiB after the first of {} rounds of {CHURN} pods, {last:.1} MiB after the last",
            memory.len()
        )),
    ])
}

/// Calling the result ends the watch, and gives the number of nodes that were ever seen not Ready.
fn watch_for_unready_nodes(client: Client) -> impl FnOnce() -> usize {
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let watcher = std::thread::spawn(move || {
        let mut unready = HashSet::new();
        block_on(
            client
                .updates::<serde_json::Value>(Request::list(&Resource::nodes(), ""))
                .take_until(stopped)
                .for_each(|change| {
                    if let Update::Applied(node) = change {
                        let mut conditions = node["status"]["conditions"]
                            .as_array()
                            .into_iter()
                            .flatten();
                        if !conditions.any(|condition| {
                            condition["type"] == "Ready" && condition["status"] == "True"
                        }) {
                            unready.insert(node["metadata"]["name"].to_string());
                        }
                    }
                    std::future::ready(())
                }),
        );
        unready.len()
    });
    move || {
        drop(stop);
        watcher.join().expect("the watch does not panic")
    }
}
