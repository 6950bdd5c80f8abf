//! Reads time, CPU and memory from Linux's /proc.

use std::time::Instant;

use anyhow::{Context, Result};
use kwok_tests::Cluster;

pub(super) const SIMULATOR: &str = "kwok-controller";
pub(super) const COMPONENTS: [&str; 5] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    SIMULATOR,
];

fn process_file(cluster: &Cluster, component: &str, file: &str) -> Result<String> {
    let pid = fs_err::read_to_string(cluster.dir().join(format!("pids/{component}.pid")))?;
    Ok(format!("/proc/{}/{file}", pid.trim()))
}

/// From the scheduler's own accounts, which are exact where clock ticks are not.
pub(super) fn cpu_seconds(cluster: &Cluster, component: &str) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in fs_err::read_dir(process_file(cluster, component, "task")?)? {
        let accounts = fs_err::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
        nanoseconds += numbers(&accounts).next().unwrap_or(0.0);
    }
    Ok(nanoseconds / 1e9)
}

/// `VmRSS` for the present, `VmHWM` for the peak.
pub(super) fn mebibytes(cluster: &Cluster, component: &str, field: &str) -> Result<f64> {
    process_mebibytes(&process_file(cluster, component, "status")?, field)
}

/// Likewise from any process's status file.
pub(super) fn process_mebibytes(status_file: &str, field: &str) -> Result<f64> {
    let status = fs_err::read_to_string(status_file)?;
    let line = status.lines().find(|line| line.starts_with(field));
    Ok(line
        .and_then(|line| numbers(line).next())
        .context("no such field")?
        / 1024.0)
}

fn numbers(text: &str) -> impl Iterator<Item = f64> {
    text.split_whitespace().filter_map(|word| word.parse().ok())
}

/// Runs kwokctl, and returns how many seconds it took.
pub(super) fn timed(cluster: &Cluster, line: &str) -> f64 {
    let began = Instant::now();
    cluster.kwokctl(line).ok();
    began.elapsed().as_secs_f64()
}

/// What was spent on one piece of work, in seconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spent {
    pub wall: f64,
    pub simulator: f64,
    pub kwokctl: f64,
    /// By the whole machine.
    pub busy: f64,
    pub idle: f64,
}

impl Spent {
    pub(super) fn on(cluster: &Cluster, line: &str) -> Result<Self> {
        Self::during(cluster, || drop(cluster.kwokctl(line).ok()))
    }

    pub(super) fn during(cluster: &Cluster, work: impl FnOnce()) -> Result<Self> {
        let (before, began) = (Self::so_far(cluster)?, Instant::now());
        work();
        let wall = began.elapsed().as_secs_f64();
        let after = Self::so_far(cluster)?;
        Ok(Self {
            wall,
            simulator: after.simulator - before.simulator,
            kwokctl: after.kwokctl - before.kwokctl,
            busy: after.busy - before.busy,
            idle: after.idle - before.idle,
        })
    }

    fn so_far(cluster: &Cluster) -> Result<Self> {
        let tick = 1.0 / rustix::param::clock_ticks_per_second() as f64;
        // user, nice, system, idle, iowait, irq, softirq
        let machine: Vec<_> = numbers(&fs_err::read_to_string("/proc/stat")?)
            .take(7)
            .collect();
        let idle = machine[3] + machine[4];
        // The 13th and 14th numbers after the state are the times of children that were waited for.
        let own = fs_err::read_to_string("/proc/self/stat")?;
        let children: f64 = numbers(own.rsplit(") ").next().unwrap_or_default())
            .skip(12)
            .take(2)
            .sum();
        Ok(Self {
            wall: 0.0,
            simulator: cpu_seconds(cluster, SIMULATOR)?,
            kwokctl: children * tick,
            busy: (machine.iter().sum::<f64>() - idle) * tick,
            idle: idle * tick,
        })
    }

    /// Of each figure by itself.
    pub(super) fn median(runs: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> f64| median(runs.iter().map(figure).collect());
        Self {
            wall: of(|run| run.wall),
            simulator: of(|run| run.simulator),
            kwokctl: of(|run| run.kwokctl),
            busy: of(|run| run.busy),
            idle: of(|run| run.idle),
        }
    }

    pub(super) fn percent_busy(self) -> f64 {
        100.0 * self.busy / (self.busy + self.idle)
    }

    pub(super) fn percent_ours(self) -> f64 {
        100.0 * (self.simulator + self.kwokctl) / self.busy
    }
}

pub(super) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
