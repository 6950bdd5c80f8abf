//! What a controller keeps per object: a few bytes when it is settled, a compact copy while it is not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::Timestamp;
use kwok_engine::Schedule;
use serde_json::Value;

use crate::nodes::Management;
use crate::wakeups::Subscription;

/// Beyond this, a controller reads an object again when its turn comes.
const HELD_BYTES: usize = 16 << 20;

pub(super) struct Entry {
    pub uid: Box<str>,
    pub version: Box<str>,
    /// Its newest version cannot be parsed, so it gets no turn.
    pub unreadable: bool,
    /// That of its node at the last decision; `None` if it is disregarded or still unseen.
    pub management: Option<Management>,
    pub activity: Option<Box<Activity>>,
}

impl Entry {
    pub(super) fn new(uid: &str) -> Self {
        Self {
            uid: uid.into(),
            version: "".into(),
            unreadable: false,
            management: None,
            activity: None,
        }
    }
}

#[derive(Default)]
pub(super) struct Activity {
    pub schedule: Schedule,
    pub work: Work,
    pub held: Option<Held>,
    /// Nothing but a change of its node's management gives it another turn.
    pub parked: bool,
    /// Plays in a row that were refused or postponed.
    pub failures: u32,
    /// A stage gave up on a write that got no answer, so the next version may be its work.
    pub unanswered: bool,
    /// No play starts before this, unless the object changes.
    pub not_before: Option<Timestamp>,
    /// When to give a refused stage another turn.
    pub retry_at: Option<Timestamp>,
    /// Brings `retry_at` forward when the object that the stage lacked appears.
    pub awaited: Option<Subscription>,
    /// Has booked its turn at a throttled stage.
    pub throttled: bool,
    /// How often the simulator has corrected its addresses.
    pub repairs: u32,
    /// The agents that have had their turn on this version, and when each gets another.
    pub resting: Vec<(usize, Timestamp)>,
    pub last_error: Option<(Timestamp, String)>,
}

#[derive(Default)]
pub(super) enum Work {
    /// Goes to `Playing` when something is due, or to `Queued` if no slot is free.
    #[default]
    Idle,
    /// Goes to `Idle` when a slot is free, to be decided afresh.
    Queued,
    /// Holds the newest version that the watch brought meanwhile. Goes to `Idle` when the play ends.
    Playing(Option<Value>),
}

/// An object as JSON text, which takes a tenth of the memory of the parsed form.
pub(super) struct Held(Box<[u8]>, Budget);

#[derive(Clone, Default)]
pub(super) struct Budget(Arc<AtomicUsize>);

impl Budget {
    pub(super) fn hold(&self, object: &Value) -> Option<Held> {
        if self.0.load(Ordering::Relaxed) > HELD_BYTES {
            return None;
        }
        let bytes = serde_json::to_vec(object).ok()?.into_boxed_slice();
        self.0.fetch_add(bytes.len(), Ordering::Relaxed);
        Some(Held(bytes, self.clone()))
    }
}

impl Held {
    pub(super) fn parse(self) -> Option<Value> {
        serde_json::from_slice(&self.0).ok()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.1.0.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}
