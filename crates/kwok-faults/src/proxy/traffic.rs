//! Whether anything is on its way through the proxy. It is on no virtual clock, so a driver has to ask.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Debug, Default)]
pub(crate) struct Traffic(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    moves: AtomicU64,
    under_way: AtomicU64,
}

/// A handshake, or a request that has no reply yet.
pub(super) struct UnderWay(Traffic);

impl Traffic {
    /// Goes up whenever anything passes.
    pub(crate) fn moves(&self) -> u64 {
        self.0.moves.load(Ordering::SeqCst)
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.0.under_way.load(Ordering::SeqCst) > 0
    }

    pub(super) fn count_move(&self) {
        self.0.moves.fetch_add(1, Ordering::SeqCst);
    }

    pub(super) fn begin(&self) -> UnderWay {
        self.0.under_way.fetch_add(1, Ordering::SeqCst);
        self.count_move();
        UnderWay(self.clone())
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.count_move();
        self.0.0.under_way.fetch_sub(1, Ordering::SeqCst);
    }
}
