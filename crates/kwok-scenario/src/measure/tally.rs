//! Jobs that have been measured, and the figures that they add up to.

use super::drift::Drift;
use super::usage::{Amounts, Totals};
use crate::results::{Count, Measures, Summary};
use crate::statistics::{percentile, ratio};

/// Keeps a very short job from having a huge slowdown.
const SHORTEST_RUN: f64 = 10.0;
const MOST_NAMED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Completed,
    Failed,
    NeverFits,
    Unfinished,
}

impl Status {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::NeverFits => "never-fits",
            Self::Unfinished => "unfinished",
        }
    }
}

/// A row of `jobs.csv`.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) name: String,
    pub(crate) status: Status,
    pub(crate) submit: f64,
    pub(crate) start: Option<(f64, Drift)>,
    pub(crate) finish: Option<(f64, Drift)>,
    /// As the workload gave it.
    pub(crate) duration: Option<f64>,
    pub(crate) pods: u64,
    pub(crate) preemptions: u64,
    pub(crate) evictions: u64,
    /// Of the pod that started last.
    pub(crate) node: String,
    /// Why it failed, or last had to wait.
    pub(crate) reason: String,
}

impl Record {
    pub(crate) fn wait(&self) -> Option<f64> {
        Some((self.start?.0 - self.submit).max(0.0))
    }

    pub(crate) fn run_time(&self) -> Option<f64> {
        self.duration
            .or_else(|| Some(self.finish?.0 - self.start?.0))
    }

    pub(crate) fn slowdown(&self) -> Option<f64> {
        self.slowdown_if_earlier(0.0)
    }

    fn slowdown_if_earlier(&self, by: f64) -> Option<f64> {
        let (finish, _) = self.finish.filter(|_| self.status == Status::Completed)?;
        Some(((finish - by - self.submit) / self.run_time()?.max(SHORTEST_RUN)).max(1.0))
    }
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) counts: Measures,
    waits: Vec<(f64, Drift)>,
    /// As measured, and as they would be with no drift.
    slowdowns: Vec<(f64, f64)>,
    /// The last finish, had there been no drift.
    ideal_end: f64,
    /// Sums over the completed jobs.
    turnaround: f64,
    run_time: f64,
    overrun: f64,
    final_lag: f64,
    finished: u64,
    /// Jobs of which a pod had ended before the last one started.
    pub(super) staggered: u64,
    pub(super) longest_waits: Vec<Record>,
    pub(super) not_completed: Vec<Record>,
}

impl Tally {
    pub(super) fn add(&mut self, record: &Record) {
        let counts = &mut self.counts;
        counts.jobs.0 += 1.0;
        let Count(count) = match record.status {
            Status::Completed => &mut counts.completed,
            Status::Failed => &mut counts.failed,
            Status::NeverFits => &mut counts.never_fit,
            Status::Unfinished => &mut counts.unfinished,
        };
        *count += 1.0;
        let is_first_of_its_kind = *count == 1.0;
        if record.status != Status::Completed
            && (self.not_completed.len() < MOST_NAMED || is_first_of_its_kind)
        {
            self.not_completed.push(record.clone());
        }
        let (Some(wait), Some((_, at_start))) = (record.wait(), record.start) else {
            return;
        };
        self.waits.push((wait, at_start));
        let rank = self
            .longest_waits
            .partition_point(|it| it.wait() >= Some(wait));
        if rank < MOST_NAMED {
            self.longest_waits.insert(rank, record.clone());
            self.longest_waits.truncate(MOST_NAMED);
        }
        if let Some((finish, drift)) = record.finish {
            self.ideal_end = self.ideal_end.max(finish - drift.total());
            self.slowdowns.extend(
                record
                    .slowdown()
                    .zip(record.slowdown_if_earlier(drift.total())),
            );
            self.turnaround += finish - record.submit;
            self.run_time += record.run_time().unwrap_or(0.0);
            self.overrun += (drift.total() - at_start.total()).max(0.0);
            self.final_lag += drift.lag;
            self.finished += 1;
        }
    }

    /// The measures and their errors. `totals` is the integral from `begin` to `end`.
    pub(super) fn measures(
        &self,
        (begin, end): (f64, f64),
        is_end_a_finish: bool,
        totals: &Totals,
        has_prices: bool,
    ) -> (Measures, Measures) {
        let shares = |share: fn(&Amounts) -> f64| {
            let resources = totals.resources.iter().filter(|(_, it)| it.offered > 0.0);
            resources
                .map(|(name, it)| (name.clone(), share(it).clamp(0.0, 1.0)))
                .collect()
        };
        let measures = Measures {
            makespan_seconds: end - begin,
            wait_seconds: Summary::of(self.waits.iter().map(|(wait, _)| *wait)),
            slowdown: Summary::of(self.slowdowns.iter().map(|(measured, _)| *measured)),
            utilisation: shares(|it| ratio(it.taken, it.offered)),
            fragmentation: shares(|it| ratio(it.scattered, it.offered - it.taken)),
            node_hours: totals.nodes / 3600.0,
            busy_node_hours: totals.busy_nodes / 3600.0,
            cost: has_prices.then_some(totals.price / 3600.0),
            ..self.counts.clone()
        };
        let late = if is_end_a_finish {
            end - self.ideal_end.clamp(begin, end)
        } else {
            0.0
        };
        let share = ratio(late, end - begin) + ratio(self.overrun, self.run_time);
        let gap = |measured, ideal| {
            Summary::merged([measured, ideal].into_iter(), &|pair| pair[0] - pair[1])
        };
        let ideal_waits = self
            .waits
            .iter()
            .map(|(wait, drift)| (wait - drift.total()).max(0.0));
        let mut error = Measures::merged(&[&measures], &|only| only[0] * share);
        error = Measures {
            makespan_seconds: late,
            wait_seconds: gap(measures.wait_seconds, Summary::of(ideal_waits)),
            slowdown: gap(
                measures.slowdown,
                Summary::of(self.slowdowns.iter().map(|(_, ideal)| *ideal)),
            ),
            utilisation: error.utilisation,
            // The lateness lies in what is free, which can be little.
            fragmentation: (measures.utilisation.iter())
                .map(|(name, used)| (name.clone(), (share / (1.0 - used).max(1e-9)).min(1.0)))
                .collect(),
            node_hours: error.node_hours,
            busy_node_hours: error.busy_node_hours,
            cost: error.cost,
            ..Measures::default()
        };
        [measures, error]
            .map(|it| Measures::merged(&[&it], &|only| only[0]))
            .into()
    }

    pub(super) fn drift(&self, part: fn(&Drift) -> f64) -> Option<Summary> {
        Summary::of(self.waits.iter().map(|(_, drift)| part(drift)))
    }

    /// The mean wait, and how much of it is the machine's lag.
    fn wait_and_lag(&self) -> (f64, f64) {
        let mean = |part: fn(&(f64, Drift)) -> f64| {
            ratio(self.waits.iter().map(part).sum(), self.waits.len() as f64)
        };
        (mean(|(wait, _)| *wait), mean(|(_, drift)| drift.lag))
    }

    /// Says so if the machine's lag makes the figures its own, and not the workload's.
    pub(super) fn material_lag(&self) -> Option<String> {
        const ADVICE: &str =
            "use the jobs' true durations, spread out their submissions, or free the machine";
        let (wait, at_start) = self.wait_and_lag();
        let at_finish = ratio(self.final_lag, self.finished as f64);
        let (each, share, whole) = match ratio(self.final_lag, self.turnaround) {
            share if at_finish > 1.0 && share > 0.05 => {
                (at_finish, share, "the time from submission to finish")
            }
            _ if at_start > 30.0 && at_start > 0.1 * wait => {
                (at_start, at_start / wait, "the wait")
            }
            _ => return None,
        };
        Some(format!(
            "the machine's own lag was {each:.1} s a job, which is {:.0}% of {whole}; {ADVICE}",
            share * 100.0
        ))
    }

    /// What a reader of the figures must know, though they are valid.
    pub(super) fn warnings(&self) -> Vec<String> {
        let (counts, mut warnings) = (&self.counts, Vec::new());
        let jobs = counts.jobs.0;
        for (status, Count(count), what) in [
            (
                Status::NeverFits,
                counts.never_fit,
                "can never fit on any node",
            ),
            (
                Status::Unfinished,
                counts.unfinished,
                "had not finished when the run ended",
            ),
            (Status::Failed, counts.failed, "failed"),
        ] {
            if let Some(first) = self.not_completed.iter().find(|it| it.status == status) {
                let reason = match &*first.reason {
                    "" => String::new(),
                    reason => format!(" ({reason})"),
                };
                let name = &first.name;
                warnings.push(format!(
                    "{count} of {jobs} jobs {what}, such as {name:?}{reason}"
                ));
            }
        }
        let unstarted = jobs - self.waits.len() as f64;
        if unstarted > counts.never_fit.0 {
            warnings.push(format!("waitSeconds leaves out the {unstarted} jobs that never started, and may look too good"));
        }
        if self.staggered > 0 {
            warnings.push(format!(
                "in {} jobs one pod had ended before the last one started, since nothing schedules them as a gang",
                self.staggered
            ));
        }
        let (wait, lag) = self.wait_and_lag();
        if lag > 1.0 && lag > 0.5 * wait && self.material_lag().is_none() {
            warnings.push(format!(
                "{lag:.1} s of the mean wait of {wait:.1} s is the machine's own lag"
            ));
        }
        warnings
    }

    /// Each wait that a whole number of per cent of the jobs did not exceed, as the corners of a staircase.
    pub(super) fn wait_distribution(&self) -> Vec<(f64, f64)> {
        let mut waits: Vec<f64> = self.waits.iter().map(|(wait, _)| *wait).collect();
        waits.sort_by(f64::total_cmp);
        let percents = (1..=100).filter(|_| !waits.is_empty()).map(f64::from);
        let stair = |percent: f64| {
            let wait = percentile(&waits, percent / 100.0);
            [(wait, percent - 1.0), (wait, percent)]
        };
        percents.flat_map(stair).collect()
    }
}
