use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

/// At most one wake-up per key.
#[derive(Debug, Default)]
pub(crate) struct Timers {
    in_order: BTreeSet<(Timestamp, Arc<str>)>,
    by_key: HashMap<Arc<str>, Timestamp>,
}

impl Timers {
    pub(crate) fn set(&mut self, key: &Arc<str>, due: Timestamp) {
        self.cancel(key);
        self.by_key.insert(key.clone(), due);
        self.in_order.insert((due, key.clone()));
    }

    pub(crate) fn cancel(&mut self, key: &str) {
        if let Some((key, due)) = self.by_key.remove_entry(key) {
            self.in_order.remove(&(due, key));
        }
    }

    pub(crate) fn due(&self, key: &str) -> Option<Timestamp> {
        self.by_key.get(key).copied()
    }

    pub(crate) fn earliest(&self) -> Option<Timestamp> {
        self.in_order.first().map(|(due, _)| *due)
    }

    pub(crate) fn pop_due(&mut self, now: Timestamp) -> Option<(Timestamp, Arc<str>)> {
        self.earliest().filter(|due| *due <= now)?;
        let (due, key) = self.in_order.pop_first()?;
        self.by_key.remove(&key);
        Some((due, key))
    }

    pub(crate) fn len(&self) -> usize {
        self.by_key.len()
    }
}
