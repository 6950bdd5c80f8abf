//! What slow work tells its caller, as one stream of events. The libraries never print.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

/// One piece of news. Several tasks can be under way at once; `task` tells them apart.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// Something slow begins.
    #[non_exhaustive]
    Started {
        task: u64,
        /// Such as `Creating nodes`.
        label: String,
        /// The number of objects, if the task counts them.
        total: Option<u64>,
    },
    /// A task has come this far.
    #[non_exhaustive]
    Advanced {
        task: u64,
        done: u64,
        total: Option<u64>,
        unit: Unit,
    },
    /// A task is over, whether or not it succeeded.
    #[non_exhaustive]
    Finished { task: u64 },
    /// Something may not be as the user wants, though the work goes on.
    Warning(String),
    /// Something worth knowing.
    Note(String),
}

/// What a task counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    Objects,
    Bytes,
    /// The time on a virtual clock, in seconds since 1970.
    ClusterTime,
}

/// Hands events to a function. Cheap to clone; the default drops them.
#[derive(Clone, Default)]
pub struct Reporter(Option<Arc<dyn Fn(Event) + Send + Sync>>);

impl Reporter {
    /// `receive` is called on the thread that does the work, so it should return quickly.
    pub fn new(receive: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(receive)))
    }

    /// Drops every event.
    pub fn silent() -> Self {
        Self::default()
    }

    /// Starts a task, which is over when the result is dropped.
    #[doc(hidden)]
    pub fn begin(&self, label: impl Into<String>) -> Task {
        self.start(label.into(), None)
    }

    /// Starts a task that works through `total` objects.
    #[doc(hidden)]
    pub fn count(&self, label: impl Into<String>, total: u64) -> Task {
        self.start(label.into(), Some(total))
    }

    #[doc(hidden)]
    pub fn warn(&self, message: impl fmt::Display) {
        self.send(Event::Warning(message.to_string()));
    }

    #[doc(hidden)]
    pub fn note(&self, message: impl fmt::Display) {
        self.send(Event::Note(message.to_string()));
    }

    fn start(&self, label: String, total: Option<u64>) -> Task {
        static NEXT_TASK: AtomicU64 = AtomicU64::new(0);
        let task = NEXT_TASK.fetch_add(1, Ordering::Relaxed);
        self.send(Event::Started { task, label, total });
        Task {
            reporter: self.clone(),
            id: task,
            done: AtomicU64::new(0),
            total,
        }
    }

    fn send(&self, event: Event) {
        if let Some(receive) = &self.0 {
            receive(event);
        }
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reporter").finish_non_exhaustive()
    }
}

/// Work under way.
#[doc(hidden)]
#[derive(Debug)]
#[must_use = "the task ends when this is dropped"]
pub struct Task {
    reporter: Reporter,
    id: u64,
    done: AtomicU64,
    total: Option<u64>,
}

impl Task {
    /// This many more objects are done.
    pub fn advance(&self, objects: u64) {
        let done = self.done.fetch_add(objects, Ordering::Relaxed) + objects;
        self.report(done, self.total, Unit::Objects);
    }

    /// Bytes so far, and in all if that is known.
    pub fn transferred(&self, done: u64, total: Option<u64>) {
        self.report(done, total, Unit::Bytes);
    }

    /// A virtual clock shows `now`, on its way to about `end`.
    pub fn clock_shows(&self, now: SystemTime, end: Option<SystemTime>) {
        let seconds = |time: SystemTime| {
            time.duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_secs()
        };
        self.report(seconds(now), end.map(seconds), Unit::ClusterTime);
    }

    fn report(&self, done: u64, total: Option<u64>, unit: Unit) {
        self.reporter.send(Event::Advanced {
            task: self.id,
            done,
            total,
            unit,
        });
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.reporter.send(Event::Finished { task: self.id });
    }
}
