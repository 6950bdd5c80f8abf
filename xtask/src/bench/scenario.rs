//! `kwokctl run`, from its start to its report.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kwok_tests::{Sandbox, corpus};
use serde_json::{Value, json};

use super::meter::process_mebibytes;
use super::report::Row;

const DAY: f64 = 86400.0;
const JOBS: u32 = 1000;
const NODES: u32 = 200;

struct Measured {
    /// Of the whole command, with the making and deleting of its cluster.
    seconds: f64,
    /// kwokctl's peak.
    mebibytes: f64,
    /// The one run in `results.json`.
    run: Value,
}

impl Measured {
    fn of(spec: &Value) -> Result<Self> {
        let sandbox = Sandbox::new();
        let scenario = json!({"apiVersion": "kwok.sim/v1alpha1", "kind": "Scenario", "spec": spec});
        sandbox.write("scenario.yaml", scenario.to_string());
        let began = Instant::now();
        let mut command = sandbox.kwokctl("run scenario.yaml").spawn();
        let (status, mut mebibytes) = (format!("/proc/{}/status", command.pid()), 0.0);
        while command.is_running() {
            mebibytes = process_mebibytes(&status, "VmHWM").unwrap_or(mebibytes);
            std::thread::sleep(Duration::from_millis(20));
        }
        let seconds = began.elapsed().as_secs_f64();
        let output = command.wait();
        ensure!(output.code == Some(0), "the scenario failed:\n{output}");
        let mut results: Value = serde_json::from_str(&sandbox.read("results/results.json"))?;
        Ok(Self {
            seconds,
            mebibytes,
            run: results["variants"]["default"]["runs"][0].take(),
        })
    }

    fn figure(&self, name: &str) -> Result<f64> {
        self.run[name]
            .as_f64()
            .with_context(|| format!("the results have no {name}"))
    }

    fn speed(&self, what: &str) -> Result<Row> {
        let simulated = self.figure("simulatedSeconds")?;
        Ok(Row::new(what, simulated / self.seconds, "× real time").detail(format!(
            "{:.1} hours and {} jobs in {:.0} s from start to report, of which {:.0} s were play",
            simulated / 3600.0,
            self.figure("jobs")?,
            self.seconds,
            self.figure("realSeconds")?,

        )))
    }
}

fn generated(jobs: u32, seconds: f64) -> Result<Measured> {
    let measured = Measured::of(&json!({
        "seed": 1,
        "nodePools": [{"name": "cpu", "replicas": NODES, "zones": ["a", "b"]}],
        "workloads": [{"generate": {
            "jobs": jobs,
            "arrival": {"exponential": {"mean": seconds / f64::from(jobs)}},
            "duration": {"uniform": {"min": "5m", "max": "1h"}},
            "sizes": [{"weight": 3, "cpu": 4, "memory": "16Gi"}, {"cpu": 16, "memory": "64Gi"}],
        }}],
    }))?;
    ensure!(measured.run["completed"] == jobs, "not every job completed");
    Ok(measured)
}

/// The day is ten times its first tenth, at the same rate of jobs.
pub(super) fn generated_day() -> Result<Vec<Row>> {
    let (tenth, day) = (generated(JOBS / 10, DAY / 10.0)?, generated(JOBS, DAY)?);
    Ok(vec![
        day.speed("A scenario: a day of 1,000 jobs on 200 nodes")?
            .at_least(500.0),
        Row::new(
            "Its time, over that for a tenth of the jobs",
            day.seconds / tenth.seconds,
            "×",
        )
        .at_most(10.0)
        .detail(format!("{:.0} s for the first 100 jobs", tenth.seconds)),
        Row::new("kwokctl's peak memory in that day", day.mebibytes, "MiB")
            .at_most(200.0)
            .detail(format!("{:.0} MiB for the first 100 jobs", tenth.mebibytes)),
    ])
}

/// No row without the corpus.
pub(super) fn openb_day() -> Result<Vec<Row>> {
    let Some(traces) = corpus("traces") else {
        return Ok(Vec::new());
    };
    let day = Measured::of(&json!({
        "step": "5s",
        "duration": DAY,
        "nodePools": [{"name": "openb", "path": traces.join("openb_nodes.csv")}],
        "workloads": [{"trace": {"path": traces.join("openb_pods_day148.csv")}}],
    }))?;
    Ok(vec![
        day.speed("Day 148 of the openb trace on 1,523 nodes, at a step of 5 s")?
            .at_least(1000.0),
    ])
}
