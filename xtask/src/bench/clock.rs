//! How fast the virtual clock goes.

use anyhow::Result;
use kwok_tests::{Cluster, timers};

use super::meter::{COMPONENTS, Spent, cpu_seconds};
use super::report::Row;

fn advance(what: &str, cluster: &Cluster, seconds: u32, step: u32) -> Result<Row> {
    let so_far = || -> Result<Vec<_>> {
        COMPONENTS
            .map(|it| cpu_seconds(cluster, it))
            .into_iter()
            .collect()
    };
    let before = so_far()?;
    let spent = Spent::on(cluster, &format!("time advance {seconds}s --step {step}s"))?;
    let used = so_far()?
        .into_iter()
        .zip(before)
        .map(|(now, then)| now - then);
    let shares = COMPONENTS
        .into_iter()
        .zip(used)
        .chain([("the driver", spent.kwokctl)]);
    let per_step = 1000.0 / f64::from(seconds / step);
    let shares: Vec<_> = shares
        .map(|(name, used)| format!("{name} {:.1}", used * per_step))
        .collect();
    let speed = 1.0 + f64::from(seconds) / spent.wall;
    Ok(Row::new(what, speed, "× real time").detail(format!(
        "{:.1} s, cores {:.0}% busy; ms of CPU for each step: {}",
        spent.wall,
        spent.percent_busy(),
        shares.join(", ")
    )))
}

pub(super) fn measure() -> Result<Vec<Row>> {
    let (cluster, _) = timers::start("--clock virtual");
    let timers = advance(
        "15 minutes of timers on 3 nodes, step 1 s",
        &cluster,
        900,
        1,
    )?;
    drop(cluster);

    let cluster = Cluster::create("--clock virtual --heartbeats off --nodes 1000");
    cluster.kwokctl("time advance 1m").ok();
    let what = "An idle day on 1,000 nodes, heartbeats off, step 5 s";
    let idle = advance(what, &cluster, 86_400, 5)?;
    Ok(vec![timers.at_least(300.0), idle.at_least(1500.0)])
}
