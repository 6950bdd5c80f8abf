//! Lets one object wait for another, of any kind.
//!
//! News comes only from the watches that controllers have anyway, so this needs no right and no
//! request. For a kind without stages none comes: whoever waits must also set a timer.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kwok_engine::ResourceRef;
use tokio::sync::mpsc;

/// Takes the keys of one controller's objects.
pub(crate) type Inbox = mpsc::UnboundedSender<Arc<str>>;

struct Waiter {
    awaited_kind: ResourceRef,
    key: Arc<str>,
    inbox: Inbox,
}

/// By the key of the awaited object.
type Waiters = HashMap<String, Vec<Arc<Waiter>>>;

#[derive(Default)]
pub(crate) struct Wakeups {
    waiters: Mutex<Waiters>,
    /// Spares each version of each object the lock.
    in_use: AtomicBool,
}

/// The wait ends when this is dropped.
pub(crate) struct Subscription {
    wakeups: Arc<Wakeups>,
    awaited: String,
    waiter: Arc<Waiter>,
}

impl Wakeups {
    fn waiters(&self) -> MutexGuard<'_, Waiters> {
        self.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends `key` to `inbox` whenever the awaited object appears or changes.
    pub(crate) fn subscribe(
        self: &Arc<Self>,
        (kind, awaited): (&ResourceRef, &str),
        key: &Arc<str>,
        inbox: &Inbox,
    ) -> Subscription {
        let waiter = Arc::new(Waiter {
            awaited_kind: kind.clone(),
            key: key.clone(),
            inbox: inbox.clone(),
        });
        let mut waiters = self.waiters();
        (waiters.entry(awaited.to_owned()).or_default()).push(waiter.clone());
        self.in_use.store(true, Ordering::Relaxed);
        Subscription {
            wakeups: self.clone(),
            awaited: awaited.to_owned(),
            waiter,
        }
    }

    pub(crate) fn changed(&self, kind: &ResourceRef, key: &str) {
        if !self.in_use.load(Ordering::Relaxed) {
            return;
        }
        for waiter in self.waiters().get(key).into_iter().flatten() {
            if waiter.awaited_kind == *kind {
                // Its controller may have ended.
                let _ = waiter.inbox.send(waiter.key.clone());
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut waiters = self.wakeups.waiters();
        if let Some(others) = waiters.get_mut(&self.awaited) {
            others.retain(|other| !Arc::ptr_eq(other, &self.waiter));
            if others.is_empty() {
                waiters.remove(&self.awaited);
            }
        }
        (self.wakeups.in_use).store(!waiters.is_empty(), Ordering::Relaxed);
    }
}
