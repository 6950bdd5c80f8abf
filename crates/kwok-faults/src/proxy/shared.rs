//! What all connections of one proxy have in common.

use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use super::credentials::Credentials;
use super::meddler::{Gate, Meddler};
use super::tally::Tally;
use super::traffic::Traffic;
use super::upstream::Upstream;

pub(super) struct Shared {
    pub(super) credentials: Credentials,
    pub(super) upstream: Upstream,
    pub(super) meddler: Arc<dyn Meddler>,
    pub(super) gate: Gate,
    pub(super) traffic: Traffic,
    pub(super) tally: Mutex<Tally>,
    pub(super) end: CancellationToken,
}

impl Shared {
    /// The task ends with the proxy at the latest.
    pub(super) fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        let end = self.end.clone();
        tokio::spawn(async move {
            end.run_until_cancelled(task).await;
        });
    }
}
