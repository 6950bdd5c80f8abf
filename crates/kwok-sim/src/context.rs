use std::sync::Arc;

use jiff::Timestamp;
use kwok_client::Client;
use kwok_engine::timeline::Recording;

use crate::clock::Clock;
use crate::duties::Duties;
use crate::events::Recorder;
use crate::nodes::Nodes;
use crate::observer::Observer;
use crate::settings::Settings;
use crate::stats::Stats;
use crate::wakeups::Wakeups;

/// What every controller and every running stage shares.
pub(crate) struct Context {
    pub client: Client,
    pub settings: Settings,
    pub nodes: Arc<Nodes>,
    pub stats: Arc<Stats>,
    pub recorder: Recorder,
    pub clock: Clock,
    pub started: Timestamp,
    /// The kinds that stages have applied objects of.
    pub applied_kinds: std::sync::Mutex<Vec<kwok_client::Resource>>,
    pub duties: Duties,
    pub wakeups: Arc<Wakeups>,
    pub observer: Option<Arc<Observer>>,
}

impl Context {
    pub(crate) fn new(
        client: Client,
        settings: Settings,
        nodes: Arc<Nodes>,
        stats: Arc<Stats>,
        recorder: Recorder,
        clock: Clock,
    ) -> Self {
        Self {
            client,
            settings,
            nodes,
            stats,
            recorder,
            clock,
            started: clock.now(),
            applied_kinds: Default::default(),
            duties: Duties::default(),
            wakeups: Arc::default(),
            observer: None,
        }
    }

    /// Adds to the timeline of an offline play. A live simulator does not call `write`.
    pub(crate) fn to_timeline(&self, write: impl FnOnce(&mut Recording)) {
        if let Some(observer) = &self.observer {
            observer.record(write);
        }
    }
}
