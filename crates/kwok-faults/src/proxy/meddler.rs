//! Where the proxy asks what should go wrong, and how its watches are held back.

use std::time::Duration;

use tokio::sync::watch;

use super::call::Call;

pub(crate) trait Meddler: Send + Sync {
    fn before(&self, call: &Call) -> Before;

    /// Asked after each write that the apiserver accepted.
    fn loses_reply(&self, call: &Call, has_changed: bool) -> bool;

    fn at_event(&self, _watch: &Call) -> AtEvent {
        AtEvent::default()
    }

    /// A list was answered as [`Before::past`] asked.
    fn showed_past(&self) {}
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Before {
    pub(crate) delay: Duration,
    /// The status code and reason of an answer that the apiserver has no part in.
    pub(crate) refusal: Option<(u16, &'static str)>,
    /// The resource version to answer a list from.
    pub(crate) past: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct AtEvent {
    pub(crate) delay: Duration,
    /// The watch expires in its place.
    pub(crate) expires: bool,
    /// The connection breaks after it.
    pub(crate) breaks: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GateState {
    pub(super) is_shut: bool,
    pub(super) expiries: u64,
}

/// While it is shut, the events of all watches wait.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gate(watch::Sender<GateState>);

impl Gate {
    pub(crate) fn shut(&self) {
        self.0.send_modify(|state| state.is_shut = true);
    }

    pub(crate) fn open(&self) {
        self.0.send_modify(|state| state.is_shut = false);
    }

    /// Opens it. The events that waited are lost, and their watches expire.
    pub(crate) fn expire(&self) {
        self.0
            .send_modify(|state| (state.is_shut, state.expiries) = (false, state.expiries + 1));
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<GateState> {
        self.0.subscribe()
    }
}
