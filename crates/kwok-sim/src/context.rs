use std::sync::Arc;

use jiff::Timestamp;
use kwok_client::Client;

use crate::clock::Clock;
use crate::events::Recorder;
use crate::nodes::Nodes;
use crate::settings::Settings;
use crate::stats::Stats;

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
}
