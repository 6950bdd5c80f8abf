//! Today's build against the released one, in turns.

use std::path::Path;

use anyhow::Result;
use kwok_tests::{Cluster, kwokctl_path, released};

use super::meter::{COMPONENTS, SIMULATOR, cpu_seconds, median};
use super::report::Row;
use super::startup::first_pod;

pub(super) fn measure() -> Result<Vec<Row>> {
    Ok(vec![
        in_turns("Nothing to a first pod Running", 7, first_pod)?.at_most(0.85),
        in_turns("Control-plane CPU for 5,000 pods", 3, cpu_for_pods)?.at_most(0.88),
    ])
}

fn in_turns(what: &str, runs: usize, seconds: fn(&Path) -> Result<f64>) -> Result<Row> {
    let released = released::optimised_programs().join("kwokctl");
    let (mut today, mut before) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        before.push(seconds(&released)?);
        today.push(seconds(&kwokctl_path())?);
    }
    let (today, before) = (median(today), median(before));
    let row = Row::new(format!("{what}, over the release's"), today / before, "×");
    Ok(row.detail(format!(
        "{today:.2} s against {before:.2} s; medians of {runs}"
    )))
}

fn cpu_for_pods(kwokctl: &Path) -> Result<f64> {
    let cluster = Cluster::unborn();
    let run = |line| cluster.kwokctl_at(kwokctl, line).ok();
    let so_far = || -> Result<f64> {
        let servers = COMPONENTS.into_iter().filter(|name| *name != SIMULATOR);
        servers.map(|name| cpu_seconds(&cluster, name)).sum()
    };
    run("create cluster");
    run("scale node --replicas 1000 --wait 9m");
    let before = so_far()?;
    run("scale pod --replicas 5000 --wait 9m");
    Ok(so_far()? - before)
}
