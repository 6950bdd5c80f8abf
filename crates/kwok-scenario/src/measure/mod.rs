//! Follows nodes, pods and jobs through a run. It does no I/O, and is handed the time.

mod drift;
mod pods;
mod seen;
mod series;
mod tally;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::{BTreeMap, HashMap, HashSet};

use self::drift::RESTLESS;
pub(crate) use self::drift::{Drift, FINE_STEP, Round};
use self::pods::{PodEvent, Pods};
pub(crate) use self::seen::{Change, Seen};
use self::seen::{Disruption, JobKey};
use self::series::Series;
pub(crate) use self::tally::Record;
use self::tally::{Status, Tally};
pub(crate) use self::usage::NodeRow;
use self::usage::{LINE_BUCKETS, Totals, Usage};
use crate::input::objects;
use crate::results::Figures;

const NO_POD: &str = "No pod yet: a queue or a controller held the job";

/// A job that has not finished.
struct Job {
    record: Record,
    wanted: objects::Pods,
    running: u64,
    succeeded: u64,
    /// The round of its submission.
    round: u64,
    has_pods: bool,
    /// That of the last of its pods to end, which the next may be waiting for.
    drift: Option<Drift>,
    /// It came before the scenario's last event, so the run waits for it.
    is_awaited: bool,
}

impl Job {
    fn pods_wanted_now(&self) -> u64 {
        let left = self.wanted.in_all.saturating_sub(self.succeeded);
        self.wanted.at_once.min(left)
    }
}

/// What the report draws.
pub(crate) struct History {
    pub(crate) end: f64,
    pub(crate) utilisation: BTreeMap<String, Vec<(f64, f64)>>,
    pub(crate) queue: Vec<(f64, f64)>,
    pub(crate) waits: Vec<(f64, f64)>,
    pub(crate) nodes: Vec<NodeRow>,
    pub(crate) longest_waits: Vec<Record>,
    pub(crate) not_completed: Vec<Record>,
}

pub(crate) struct Ledger {
    /// By pool.
    prices: HashMap<String, f64>,
    round: Round,
    usage: Usage,
    pods: Pods,
    jobs: HashMap<JobKey, Job>,
    awaited: usize,
    waiting: usize,
    queue: Series,
    tally: Tally,
    /// Since they were last taken, with the serial numbers of those that rows made.
    finished: Vec<(Option<u64>, Record)>,
    first_submission: Option<(f64, Totals)>,
    last_finish: Option<(f64, Totals)>,
    /// When an awaited job last came, started a pod or finished.
    progress_at: f64,
    /// When the last of the awaited pods should have ended, as of the last look.
    horizon: f64,
    /// Nodes that the timeline has touched.
    excused: HashSet<String>,
    lost: Vec<String>,
    /// The scenario has nothing more to submit or do.
    is_draining: bool,
}

impl Ledger {
    /// `is_prompt`: nothing holds a job or its pods back on purpose, so any delay of a pod that has room is lag.
    pub(crate) fn new(prices: HashMap<String, f64>, is_prompt: bool) -> Self {
        Self {
            prices,
            round: Round::default(),
            usage: Usage::default(),
            pods: Pods::new(is_prompt),
            jobs: HashMap::new(),
            awaited: 0,
            waiting: 0,
            queue: Series::new(LINE_BUCKETS),
            tally: Tally::default(),
            finished: Vec::new(),
            first_submission: None,
            last_finish: None,
            progress_at: 0.0,
            horizon: 0.0,
            excused: HashSet::new(),
            lost: Vec::new(),
            is_draining: false,
        }
    }

    pub(crate) fn begin(&mut self, round: Round) {
        self.round = round;
    }

    pub(crate) fn submit(
        &mut self,
        at: f64,
        serial: u64,
        name: String,
        duration: f64,
        pods: objects::Pods,
    ) {
        self.leave_skip_behind();
        self.add_job(at, JobKey::Serial(serial), name, Some(duration), pods);
    }

    /// The timeline did something, perhaps to these nodes.
    pub(crate) fn acted(&mut self, at: f64, nodes: impl IntoIterator<Item = String>) {
        self.leave_skip_behind();
        for name in nodes {
            if let Some(node) = self.usage.nodes.get_mut(&name) {
                node.drift = Drift::default();
            }
            self.excused.insert(name);
        }
        self.pods.opening.note(at, self.round, Drift::default());
        self.note_progress(at);
    }

    /// The scenario writes only once all that the skip set going has been seen. So whatever
    /// follows in this round is the work of that write, and lost nothing to the skip.
    fn leave_skip_behind(&mut self) {
        self.round.skipped = 0.0;
    }

    /// Jobs that come after this, as a CronJob's do for ever, do not keep the run going.
    pub(crate) fn drain(&mut self) {
        self.is_draining = true;
    }

    /// Jobs go first, since their pods come by another watch that may be ahead.
    pub(crate) fn observe(&mut self, mut events: Vec<(f64, Change, Seen)>) {
        events.sort_by_key(|(_, change, seen)| match (seen, change) {
            (Seen::Job(_), Change::Added) => 0,
            (Seen::Job(_), _) => 2,
            _ => 1,
        });
        for (at, change, seen) in events {
            match seen {
                Seen::Node(node) => self.observe_node(at, change, node),
                Seen::Job(job) => self.observe_job(at, change, job),
                Seen::Pod(pod) => self.observe_pod(at, change, pod),
            }
        }
    }

    fn observe_node(&mut self, at: f64, change: Change, seen: seen::Node) {
        let exists = change != Change::Deleted;
        let was = self.usage.nodes.get(&seen.name);
        let was_ready = was.is_some_and(|it| it.is_ready);
        let (is_ready, is_usable) = (exists && seen.is_ready, exists && seen.is_usable);
        if was_ready && !is_ready && !seen.is_leaving && !self.excused.contains(&seen.name) {
            let how = if exists {
                "stopped being Ready"
            } else {
                "was deleted"
            };
            self.lost.push(format!(
                "the node {} {how} at {at:.0} s, which the timeline did not ask for",
                seen.name
            ));
        }
        let mut drift = was.map(|it| it.drift).unwrap_or_default();
        let state = (is_ready, is_usable, seen.taints);
        // Noticing, tainting and evicting each wait for a timer of their own.
        if was.is_some_and(|it| (it.is_ready, it.is_usable, it.taints) != state) {
            drift = drift + self.round.drift(at);
            self.pods.opening.note(at, self.round, drift);
        }
        let price = self.prices.get(&seen.pool).copied().unwrap_or(0.0);
        self.usage.change(at, &seen.name, |node| {
            node.allocatable = exists.then_some(seen.allocatable);
            (node.is_ready, node.is_usable, node.taints) = state;
            (node.price, node.drift) = (price, drift);
        });
    }

    fn observe_job(&mut self, at: f64, change: Change, seen: seen::Job) {
        let is_foreign = matches!(seen.key, JobKey::Uid(_));
        if change == Change::Added && is_foreign {
            self.add_job(at, seen.key.clone(), seen.name, None, seen.pods);
        }
        let earlier = self.jobs.get(&seen.key).and_then(|job| job.drift);
        let finish = (at, earlier.unwrap_or_default() + self.round.drift(at));
        if let Some(reason) = seen.failure {
            self.finish(&seen.key, finish, Some(reason));
        } else if is_foreign && seen.is_complete {
            self.finish(&seen.key, finish, None);
        } else if change == Change::Deleted && !seen.is_complete {
            self.finish(&seen.key, finish, Some("The Job was deleted".to_owned()));
        }
    }

    fn observe_pod(&mut self, at: f64, change: Change, seen: seen::Pod) {
        let key = seen.job.clone();
        if let (Change::Added, Some(key @ JobKey::Uid(_)), true) = (change, &key, seen.is_lone) {
            self.add_job(
                at,
                key.clone(),
                seen.name.clone(),
                seen.run_for,
                objects::Pods::each(1),
            );
        }
        let job = key.as_ref().and_then(|key| self.jobs.get_mut(key));
        let mut at_birth = self.round.drift(at);
        if let Some(job) = job {
            if !std::mem::replace(&mut job.has_pods, true) && job.round != self.round.serial {
                self.pods.charge(NO_POD, at - job.record.submit);
                job.record.reason = NO_POD.to_owned();
            }
            if let Some(refusal) = &seen.refusal {
                job.record.reason.clone_from(refusal);
            }
            at_birth = match job.drift {
                None if self.pods.is_prompt || job.round == self.round.serial => {
                    Drift::lag(at - job.record.submit)
                }
                earlier => earlier.unwrap_or_default() + at_birth,
            };
        }
        let (node, is_lone) = (seen.node.clone(), seen.is_lone);
        let events = self
            .pods
            .observe((at, self.round), change, seen, at_birth, &mut self.usage);
        for event in events {
            if let PodEvent::Disrupted(how) = event {
                match how {
                    Disruption::Preempted => self.tally.counts.preemptions.0 += 1.0,
                    Disruption::Evicted => self.tally.counts.evictions.0 += 1.0,
                }
            }
            if let Some(key) = &key {
                self.advance_job(at, key, event, &node, is_lone);
            }
        }
    }

    fn advance_job(&mut self, at: f64, key: &JobKey, event: PodEvent, node: &str, is_lone: bool) {
        let Some(job) = self.jobs.get_mut(key) else {
            return;
        };
        match event {
            PodEvent::Disrupted(Disruption::Preempted) => job.record.preemptions += 1,
            PodEvent::Disrupted(Disruption::Evicted) => job.record.evictions += 1,
            PodEvent::Started(drift) => {
                job.running += 1;
                node.clone_into(&mut job.record.node);
                if job.record.start.is_none() && job.running + job.succeeded >= job.wanted.at_once {
                    self.tally.staggered += u64::from(job.succeeded > 0);
                    job.record.start = Some((at, drift));
                    self.waiting -= 1;
                    self.queue.set(at, self.waiting as f64);
                }
                if job.is_awaited {
                    self.note_progress(at);
                }
            }
            PodEvent::Succeeded(drift) => {
                job.running = job.running.saturating_sub(1);
                (job.succeeded, job.drift) = (job.succeeded + 1, Some(drift));
                if job.succeeded >= job.wanted.in_all {
                    self.finish(key, (at, drift), None);
                }
            }
            PodEvent::Lost { drift, had_started } => {
                job.running = job.running.saturating_sub(had_started.into());
                job.drift = Some(drift);
                if is_lone {
                    self.finish(
                        key,
                        (at, drift),
                        Some("Its pod failed or was deleted".to_owned()),
                    );
                } else if job.is_awaited {
                    self.note_progress(at);
                }
            }
        }
    }

    fn add_job(
        &mut self,
        at: f64,
        key: JobKey,
        name: String,
        duration: Option<f64>,
        wanted: objects::Pods,
    ) {
        if self.first_submission.is_none() {
            self.first_submission = Some((at, self.usage.until(at).clone()));
        }
        let job = Job {
            record: Record {
                name,
                status: Status::Unfinished,
                submit: at,
                start: None,
                finish: None,
                duration,
                pods: wanted.in_all,
                preemptions: 0,
                evictions: 0,
                node: String::new(),
                reason: String::new(),
            },
            wanted,
            running: 0,
            succeeded: 0,
            round: self.round.serial,
            has_pods: false,
            drift: None,
            is_awaited: !self.is_draining,
        };
        if job.is_awaited {
            self.awaited += 1;
            self.note_progress(at);
        }
        self.jobs.insert(key, job);
        self.waiting += 1;
        self.queue.set(at, self.waiting as f64);
    }

    fn finish(&mut self, key: &JobKey, finish: (f64, Drift), failure: Option<String>) {
        let Some(Job {
            mut record,
            is_awaited,
            ..
        }) = self.jobs.remove(key)
        else {
            return;
        };
        let at = finish.0;
        if record.start.is_none() {
            self.waiting -= 1;
            self.queue.set(at, self.waiting as f64);
        }
        if is_awaited {
            self.awaited -= 1;
            self.note_progress(at);
        }
        record.status = if failure.is_some() {
            Status::Failed
        } else {
            Status::Completed
        };
        record.reason = failure.unwrap_or(record.reason);
        record.finish = Some(finish);
        let latest = self
            .last_finish
            .as_ref()
            .map_or(at, |(last, _)| at.max(*last));
        self.last_finish = Some((latest, self.usage.until(latest).clone()));
        self.close(key, record);
    }

    fn close(&mut self, key: &JobKey, record: Record) {
        self.tally.add(&record);
        let serial = match key {
            JobKey::Serial(serial) => Some(*serial),
            JobKey::Uid(_) => None,
        };
        self.finished.push((serial, record));
    }

    fn note_progress(&mut self, at: f64) {
        (self.progress_at, self.horizon) = (self.progress_at.max(at), 0.0);
    }

    pub(crate) fn take_finished(&mut self) -> Vec<(Option<u64>, Record)> {
        std::mem::take(&mut self.finished)
    }

    /// The earliest time at which a running pod is to end, of those not yet landed on.
    pub(crate) fn next_end(&self) -> Option<f64> {
        self.pods.next_end()
    }

    pub(crate) fn landed_on(&mut self, time: f64) {
        self.pods.forget_ends_until(time);
    }

    /// Whether something waits that a short timer of the control plane may soon set going.
    pub(crate) fn needs_fine_steps(&self, now: f64) -> bool {
        let is_recent = now - self.pods.opening.at.max(self.progress_at) < RESTLESS;
        let lacks_pods = |job: &Job| job.running < job.pods_wanted_now();
        is_recent && (self.pods.pending > 0 || self.jobs.values().any(lacks_pods))
    }

    /// Whether nothing but a pod's end or a new job can make Kubernetes' own controllers act: every
    /// node is well, every job has its pods, and each of those runs or has been found no room.
    pub(crate) fn is_at_rest(&self, now: f64) -> bool {
        let wanted = || self.jobs.values().map(Job::pods_wanted_now).sum::<u64>();
        self.pods
            .live_if_settled(now)
            .is_some_and(|live| live == wanted())
            && (self.usage.nodes.values()).all(|it| it.is_usable || it.allocatable.is_none())
    }

    pub(crate) fn usable_nodes(&self) -> usize {
        self.usage
            .nodes
            .values()
            .filter(|node| node.is_usable)
            .count()
    }

    pub(crate) fn is_done(&self) -> bool {
        self.awaited == 0
    }

    /// Nothing has moved for `patience` seconds, and no pod is due to end.
    pub(crate) fn is_stuck(&mut self, now: f64, patience: f64) -> bool {
        if now < self.progress_at.max(self.horizon) + patience {
            return false;
        }
        self.horizon = self
            .pods
            .horizon(|key| self.jobs.get(key).is_some_and(|job| job.is_awaited));
        now >= self.horizon + patience
    }

    /// Whether every job that is left has a pod that is too large for every node.
    pub(crate) fn is_hopeless(&self) -> bool {
        self.jobs.values().all(|job| job.running == 0) && {
            let too_large = self.pods.too_large(&self.usage);
            self.jobs.keys().all(|key| too_large.contains(key))
        }
    }

    pub(crate) fn lost_node(&self) -> Option<&str> {
        self.lost.first().map(String::as_str)
    }

    /// Ends the run at `end`. The jobs that are left go to [`Self::take_finished`].
    /// `is_cut`: it ends by its duration or a fault, not for lack of anything to do.
    pub(crate) fn conclude(&mut self, end: f64, is_cut: bool) -> (Figures, History) {
        let too_large = self.pods.too_large(&self.usage);
        let mut left: Vec<_> = self.jobs.drain().collect();
        left.sort_by(|(_, a), (_, b)| a.record.submit.total_cmp(&b.record.submit));
        for (key, job) in left {
            let mut record = job.record;
            if too_large.contains(&key) {
                record.status = Status::NeverFits;
            } else if !job.has_pods {
                self.pods.charge(NO_POD, end - record.submit);
                record.reason = NO_POD.to_owned();
            }
            self.close(&key, record);
        }
        let is_under_way = is_cut && self.tally.counts.unfinished.0 > 0.0;
        let last_finish = self.last_finish.take().filter(|_| !is_under_way);
        let is_end_a_finish = last_finish.is_some();
        let (last, mut totals) =
            last_finish.unwrap_or_else(|| (end, self.usage.until(end).clone()));
        let (first, before) = self.first_submission.take().unwrap_or_default();
        totals.add(&before, -1.0);
        let window = (first, last.max(first));
        let (measures, error) =
            self.tally
                .measures(window, is_end_a_finish, &totals, !self.prices.is_empty());
        let figures = Figures {
            invalid_because: self.tally.material_lag().into_iter().collect(),
            warnings: self.tally.warnings(),
            measures,
            error,
            step_error_seconds: self.tally.drift(|drift| drift.step),
            lag_seconds: self.tally.drift(|drift| drift.lag),
            pending_seconds: self.pods.pending_seconds(end),
            ..Figures::default()
        };
        let history = History {
            end,
            utilisation: self.usage.shares(end),
            queue: self.queue.clone().points(end),
            waits: self.tally.wait_distribution(),
            nodes: self.usage.rows(end),
            longest_waits: std::mem::take(&mut self.tally.longest_waits),
            not_completed: std::mem::take(&mut self.tally.not_completed),
        };
        (figures, history)
    }
}
