//! The simulator's own Prometheus metrics, and the log lines that say when it is in trouble.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::{Display, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kwok_client::{Error, MissingRight};

const BUCKET_SECONDS: [f64; 8] = [0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0];
const BEHIND: Duration = Duration::from_secs(2);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// The state of one kind's controller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub managed: usize,
    pub queued: usize,
    pub waiting: usize,
    pub addresses: usize,
}

#[derive(Default)]
struct OfKind {
    load: Load,
    writes: u64,
    conflicts: u64,
    write_errors: u64,
    stage_errors: u64,
}

pub(crate) struct Stats {
    pub stage_lateness: Lateness,
    pub lease_lateness: Lateness,
    kinds: Mutex<BTreeMap<String, OfKind>>,
    warned: Mutex<HashMap<&'static str, Instant>>,
    missing_rights: Mutex<HashSet<MissingRight>>,
}

impl Default for Stats {
    fn default() -> Self {
        Self {
            stage_lateness: Lateness::of("stage"),
            lease_lateness: Lateness::of("lease"),
            kinds: Mutex::default(),
            warned: Mutex::default(),
            missing_rights: Mutex::default(),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Stats {
    fn update(&self, kind: &str, change: impl FnOnce(&mut OfKind)) {
        let mut kinds = lock(&self.kinds);
        match kinds.get_mut(kind) {
            Some(counts) => change(counts),
            None => change(kinds.entry(kind.to_owned()).or_default()),
        }
    }

    pub(crate) fn set_load(&self, kind: &str, load: Load) {
        self.update(kind, |counts| counts.load = load);
    }

    #[cfg(test)]
    pub(crate) fn load(&self, kind: &str) -> Load {
        lock(&self.kinds)
            .get(kind)
            .map(|counts| counts.load)
            .unwrap_or_default()
    }

    pub(crate) fn count_stage_error(&self, kind: &str) {
        self.update(kind, |counts| counts.stage_errors += 1);
    }

    pub(crate) fn count_write<T>(&self, kind: &str, reply: Result<T, Error>) -> Result<T, Error> {
        self.update(kind, |counts| {
            counts.writes += 1;
            match reply.as_ref().map_err(Error::code) {
                Ok(_) => {}
                Err(Some(404 | 409)) => counts.conflicts += 1,
                Err(_) => counts.write_errors += 1,
            }
        });
        reply
    }

    /// Logs the rule to add, the first time that this right is found missing.
    pub(crate) fn name_missing_right(&self, what: &str, right: &MissingRight) {
        if lock(&self.missing_rights).insert(right.clone()) {
            tracing::warn!("{what}, since it is forbidden; {right}");
        }
    }

    /// Logs a failure that is being retried, each kind of it at most once in ten seconds.
    pub(crate) fn warn_retrying(&self, what: &'static str, error: &dyn Display) {
        if let Some(right) = MissingRight::named_in(&error.to_string()) {
            return self.name_missing_right(what, &right);
        }
        let mut warned = lock(&self.warned);
        if warned
            .get(what)
            .is_none_or(|last| last.elapsed() >= LOG_INTERVAL)
        {
            warned.insert(what, Instant::now());
            tracing::warn!(%error, "{what}; trying again");
        }
    }

    /// Prometheus text format.
    pub(crate) fn render(&self) -> String {
        type Family = (&'static str, &'static str, fn(&OfKind) -> u64);
        const FAMILIES: [Family; 8] = [
            (
                "managed_objects",
                "Objects that this simulator plays",
                |of| of.load.managed as u64,
            ),
            (
                "queue_depth",
                "Objects with work due and no request slot free",
                |of| of.load.queued as u64,
            ),
            ("waiting_objects", "Objects with a timer running", |of| {
                of.load.waiting as u64
            }),
            ("addresses_in_use", "Addresses held by objects", |of| {
                of.load.addresses as u64
            }),
            ("writes_total", "Write requests sent", |of| of.writes),
            (
                "write_conflicts_total",
                "Writes that found their object changed or gone",
                |of| of.conflicts,
            ),
            ("write_errors_total", "Writes that failed otherwise", |of| {
                of.write_errors
            }),
            (
                "stage_errors_total",
                "Stages that could not be rendered or were refused",
                |of| of.stage_errors,
            ),
        ];
        let mut text = String::new();
        for (name, help, read) in FAMILIES {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            header(&mut text, &format!("kwok_{name}"), kind, help);
            for (kind, counts) in lock(&self.kinds).iter() {
                let _ = writeln!(text, "kwok_{name}{{kind={kind:?}}} {}", read(counts));
            }
        }
        self.stage_lateness.render(&mut text);
        self.lease_lateness.render(&mut text);
        render_process(&mut text);
        text
    }
}

fn header(text: &mut String, name: &str, kind: &str, help: &str) {
    let _ = writeln!(text, "# HELP {name} {help}.\n# TYPE {name} {kind}");
}

/// Present only where the system has `/proc`.
fn render_process(text: &mut String) {
    let Ok(stat) = std::fs::read_to_string("/proc/self/stat") else {
        return;
    };
    // Fields are counted from the one after the command name, which may hold spaces.
    let fields: Vec<_> = stat
        .rsplit(") ")
        .next()
        .unwrap_or_default()
        .split(' ')
        .collect();
    let field = |index: usize| {
        fields
            .get(index)
            .and_then(|field| field.parse::<u64>().ok())
            .unwrap_or(0)
    };
    let seconds = (field(11) + field(12)) as f64 / rustix::param::clock_ticks_per_second() as f64;
    header(
        text,
        "process_cpu_seconds_total",
        "counter",
        "User and system CPU time spent",
    );
    let _ = writeln!(text, "process_cpu_seconds_total {seconds}");
    header(
        text,
        "process_resident_memory_bytes",
        "gauge",
        "Resident memory",
    );
    let _ = writeln!(
        text,
        "process_resident_memory_bytes {}",
        field(21) * rustix::param::page_size() as u64
    );
}

/// How long after its due time work began.
pub(crate) struct Lateness {
    work: &'static str,
    histogram: Mutex<Histogram>,
}

#[derive(Default)]
struct Histogram {
    at_most: [u64; BUCKET_SECONDS.len()],
    count: u64,
    sum: f64,
    warned: Option<Instant>,
}

impl Lateness {
    fn of(work: &'static str) -> Self {
        Self {
            work,
            histogram: Mutex::default(),
        }
    }

    pub(crate) fn record(&self, late: Duration) {
        let mut histogram = lock(&self.histogram);
        let seconds = late.as_secs_f64();
        for (count, bound) in histogram.at_most.iter_mut().zip(BUCKET_SECONDS) {
            *count += u64::from(seconds <= bound);
        }
        histogram.count += 1;
        histogram.sum += seconds;
        if late >= BEHIND
            && histogram
                .warned
                .is_none_or(|last| last.elapsed() >= LOG_INTERVAL)
        {
            histogram.warned = Some(Instant::now());
            tracing::warn!(
                "The simulator is falling behind: {}s run {seconds:.1}s late. \
                 Delays that you measure now include this lag",
                self.work
            );
        }
    }

    fn render(&self, text: &mut String) {
        let name = format!("kwok_{}_lateness_seconds", self.work);
        header(
            text,
            &name,
            "histogram",
            &format!("How long after its due time a {} was played", self.work),
        );
        let histogram = lock(&self.histogram);
        for (count, bound) in histogram.at_most.iter().zip(BUCKET_SECONDS) {
            let _ = writeln!(text, "{name}_bucket{{le=\"{bound}\"}} {count}");
        }
        let Histogram { count, sum, .. } = *histogram;
        let _ = writeln!(
            text,
            "{name}_bucket{{le=\"+Inf\"}} {count}\n{name}_sum {sum}\n{name}_count {count}"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_and_lateness_show_in_the_text() {
        let stats = Stats::default();
        let _ = stats.count_write("Pod", Ok(()));
        let _ = stats.count_write::<()>("Pod", Err(Error::from_reply(409, b"")));
        let _ = stats.count_write::<()>("Pod", Err(Error::from_reply(500, b"")));
        stats.stage_lateness.record(Duration::from_millis(300));
        let text = stats.render();
        for line in [
            "kwok_writes_total{kind=\"Pod\"} 3",
            "kwok_write_conflicts_total{kind=\"Pod\"} 1",
            "kwok_write_errors_total{kind=\"Pod\"} 1",
            "kwok_stage_lateness_seconds_bucket{le=\"0.1\"} 0",
            "kwok_stage_lateness_seconds_bucket{le=\"0.5\"} 1",
            "kwok_stage_lateness_seconds_bucket{le=\"+Inf\"} 1",
        ] {
            assert!(
                text.lines().any(|found| found == line),
                "{line} is not in\n{text}"
            );
        }
    }
}
