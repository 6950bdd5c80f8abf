//! Nodes, then pods: who spends the CPU, and how many requests we make.

use std::collections::BTreeMap;

use anyhow::Result;
use kwok_tests::{Cluster, corpus};
use serde_json::Value;

use super::meter::{SIMULATOR, Spent, mebibytes};
use super::report::Row;

const NODES: u32 = 1000;
const PODS: u32 = 5000;
const RUNS: usize = 3;

struct Run {
    nodes: Spent,
    pods: Spent,
    peak_memory: f64,
}

impl Run {
    fn on(cluster: &Cluster, nodes: u32, pods: u32) -> Result<Self> {
        Ok(Self {
            nodes: Spent::on(cluster, &format!("scale node --replicas {nodes} --wait 9m"))?,
            pods: Spent::on(cluster, &format!("scale pod --replicas {pods} --wait 9m"))?,
            peak_memory: mebibytes(cluster, SIMULATOR, "VmHWM")?,
        })
    }

    /// Medians over new clusters, and the highest peak of memory.
    fn typical(nodes: u32, pods: u32) -> Result<Self> {
        let runs = (0..RUNS).map(|_| Self::on(&Cluster::create(""), nodes, pods));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        let median =
            |work: fn(&Self) -> Spent| Spent::median(&runs.iter().map(work).collect::<Vec<_>>());
        Ok(Self {
            nodes: median(|run| run.nodes),
            pods: median(|run| run.pods),
            peak_memory: runs.iter().map(|run| run.peak_memory).fold(0.0, f64::max),
        })
    }

    fn simulator_cpu(&self) -> f64 {
        self.nodes.simulator + self.pods.simulator
    }
}

pub(super) fn measure() -> Result<Vec<Row>> {
    let full = Run::typical(NODES, PODS)?;
    let tenth = Run::typical(NODES / 10, PODS / 10)?;
    let cluster = Cluster::unborn();
    let create = cluster.kwokctl("create cluster");
    let (create, whose) = match corpus("kwok/stage/fast") {
        Some(upstream) => (create.arg("--config").arg(upstream), "upstream's"),
        None => (create.words("--stages fast"), "the built-in"),
    };
    create.ok();
    let templates = Run::on(&cluster, NODES, PODS)?;

    let mut rows = Vec::new();
    for (what, spent) in [
        ("1,000 nodes Ready and untainted", full.nodes),
        ("5,000 pods scheduled and Running", full.pods),
    ] {
        let shares = format!(
            "simulator {:.2} s, kwokctl {:.2} s, of {:.1} s",
            spent.simulator, spent.kwokctl, spent.busy
        );
        rows.extend([
            Row::new(what, spent.wall, "s"),
            Row::new(format!("{what}: cores busy"), spent.percent_busy(), "%").at_least(90.0),
            Row::new(
                format!("{what}: our share of the CPU"),
                spent.percent_ours(),
                "%",
            )
            .at_most(8.0)
            .detail(shares),
        ]);
    }
    let ratio = |what, over: &Run, under: &Run| {
        let (over, under) = (over.simulator_cpu(), under.simulator_cpu());
        (
            Row::new(what, over / under, "×"),
            format!("{over:.2} s against {under:.2} s"),
        )
    };
    rows.push(Row::new(
        "Simulator CPU for both",
        full.simulator_cpu(),
        "s",
    ));
    rows.push(Row::new("Simulator peak memory for both", full.peak_memory, "MiB").at_most(40.0));
    let (row, detail) = ratio(
        "Simulator CPU with template stages, over the model's",
        &templates,
        &full,
    );
    rows.push(
        row.at_most(2.0)
            .detail(format!("{detail}, with {whose} `fast` set")),
    );
    let (row, detail) = ratio("Simulator CPU for ten times the objects", &full, &tenth);
    rows.push(row.at_most(12.0).detail(detail));
    Ok(rows)
}

const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata}]
";

/// Our requests about nodes, leases and pods, as `program verb resource`, since the last call.
fn audited(cluster: &Cluster, read: &mut usize) -> Result<BTreeMap<String, f64>> {
    // Lets the last writes, and their log lines, arrive.
    std::thread::sleep(std::time::Duration::from_secs(2));
    let log = fs_err::read_to_string(cluster.dir().join("logs/audit.log"))?;
    let end = log.rfind('\n').map_or(0, |end| end + 1);
    let mut counts = BTreeMap::new();
    for line in log[std::mem::replace(read, end)..end]
        .lines()
        .filter(|line| line.contains("(kwok-rs)"))
    {
        let entry: Value = serde_json::from_str(line)?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (program, object) = (text(&entry["userAgent"]), &entry["objectRef"]);
        let target = format!(
            "{}/{}",
            text(&object["resource"]),
            text(&object["subresource"])
        );
        if ["nodes/", "leases/", "pods/"]
            .iter()
            .any(|resource| target.starts_with(resource))
            && entry["verb"] != "watch"
        {
            let program = program.split('/').next().unwrap_or_default();
            *counts
                .entry(format!(
                    "{program} {} {}",
                    text(&entry["verb"]),
                    target.trim_end_matches('/')
                ))
                .or_default() += 1.0;
        }
    }
    Ok(counts)
}

pub(super) fn count_requests() -> Result<Vec<Row>> {
    const COUNT: u32 = 500;
    let cluster = Cluster::unborn();
    cluster.write("audit.yaml", AUDIT_POLICY);
    cluster
        .kwokctl("create cluster --kube-audit-policy audit.yaml")
        .ok();
    let mut read = 0;
    audited(&cluster, &mut read)?;
    let mut row = |what, command: &str, counted: fn(&str) -> bool| {
        cluster.kwokctl(command).ok();
        let counts = audited(&cluster, &mut read)?;
        let total: f64 = counts
            .iter()
            .filter(|(request, _)| counted(request))
            .map(|(_, count)| count)
            .sum();
        let all: Vec<_> = counts
            .iter()
            .map(|(request, count)| format!("{count} `{request}`"))
            .collect();
        anyhow::Ok(
            Row::new(what, total / f64::from(COUNT), "")
                .detail(format!("for {COUNT}: {}", all.join(", "))),
        )
    };
    let by_simulator = |request: &str| request.starts_with("kwok ");
    Ok(vec![
        row(
            "Requests per scaled node",
            &format!("scale node --replicas {COUNT} --wait 5m"),
            // `scale` reads the set, in pages, to see what it has to make and wait for.
            |request| request != "kwokctl list nodes",
        )?
        .at_most(2.0),
        row(
            "Simulator requests to start a pod",
            &format!("scale pod --replicas {COUNT} --wait 5m"),
            by_simulator,
        )?
        .at_most(1.0),
        row(
            "Simulator requests to end a pod",
            "scale pod --replicas 0 --wait 5m",
            by_simulator,
        )?
        .at_most(2.0),
    ])
}
