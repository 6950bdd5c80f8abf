use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Ready once every [`Pending`] that it handed out has been dropped.
#[derive(Clone, Debug, Default)]
pub(crate) struct Readiness(Arc<AtomicUsize>);

/// Held by a part of the simulator until its first list has arrived.
#[derive(Debug)]
pub(crate) struct Pending(Readiness);

impl Readiness {
    pub(crate) fn pending(&self) -> Pending {
        self.0.fetch_add(1, Ordering::Relaxed);
        Pending(self.clone())
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.0.load(Ordering::Relaxed) == 0
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}
