//! Sends spans to a collector in batches, through its outages.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::mpsc;

use super::otlp;
use crate::Backoff;
use crate::etcd::grpc::{Channel, Fault, within};
use crate::etcd::protobuf::Message;

const PACKAGE: &str = "opentelemetry.proto.collector.trace.v1";
const BATCH: usize = 512;
/// How long a batch that is not full waits for more.
const GATHERING: Duration = Duration::from_millis(500);
const REPLY_LIMIT: Duration = Duration::from_secs(10);
const FLUSH_LIMIT: Duration = Duration::from_secs(3);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
/// About a minute's worth. The collector may be refusing this very batch.
const ATTEMPTS: u32 = 16;

pub struct Exporter {
    collector: String,
    channel: Channel,
    resource: Vec<(&'static str, String)>,
    spans: mpsc::Receiver<Message>,
    batch: Vec<Message>,
    dropped: Arc<AtomicU64>,
}

impl Exporter {
    pub(super) fn new(
        collector: &str,
        service: &str,
        spans: mpsc::Receiver<Message>,
        dropped: Arc<AtomicU64>,
    ) -> Self {
        let host = rustix::system::uname();
        Self {
            collector: collector.to_owned(),
            channel: Channel::plain(collector, PACKAGE),
            resource: vec![
                ("service.name", service.to_owned()),
                ("service.version", env!("CARGO_PKG_VERSION").to_owned()),
                ("host.name", host.nodename().to_string_lossy().into_owned()),
            ],
            spans,
            batch: Vec::new(),
            dropped,
        }
    }

    /// Exports while `work` runs, and then what is left. `warn` is told of each outage and loss.
    pub async fn beside<T>(mut self, work: impl Future<Output = T>, warn: fn(String)) -> T {
        let mut work = std::pin::pin!(work);
        let result = tokio::select! {
            result = &mut work => result,
            () = self.run(warn) => work.await,
        };
        self.spans.close();
        if let Err(fault) = within(FLUSH_LIMIT, self.flush()).await {
            warn(format!(
                "The last spans did not reach {}: {fault}",
                self.collector
            ));
        }
        result
    }

    async fn run(&mut self, warn: fn(String)) {
        while self.spans.recv_many(&mut self.batch, BATCH).await > 0 {
            if self.batch.len() < BATCH {
                tokio::time::sleep(GATHERING).await;
            }
            for attempt in 1..=ATTEMPTS {
                let Err(fault) = self.send().await else { break };
                // A collector that starts with us needs a moment.
                if attempt == 4 {
                    warn(format!(
                        "Cannot send spans to {}: {fault}; trying again",
                        self.collector
                    ));
                }
                tokio::time::sleep(BACKOFF.pause(attempt)).await;
            }
            let lost = self.batch.len() as u64 + self.dropped.swap(0, Ordering::Relaxed);
            self.batch.clear();
            if lost > 0 {
                warn(format!(
                    "{lost} spans were dropped, since {} did not take them in time",
                    self.collector
                ));
            }
        }
    }

    async fn flush(&mut self) -> Result<(), Fault> {
        while !(self.batch.is_empty() && self.spans.is_empty()) {
            self.send().await?;
        }
        Ok(())
    }

    /// Fills the batch from the queue, and empties it if the collector takes it.
    async fn send(&mut self) -> Result<(), Fault> {
        let room = BATCH - self.batch.len();
        let queued = std::iter::from_fn(|| self.spans.try_recv().ok());
        self.batch.extend(queued.take(room));
        let request = otlp::request(&self.resource, &self.batch);
        let call = self.channel.call("TraceService/Export", &request.0);
        let reply = within(REPLY_LIMIT, call).await;
        match reply {
            Ok(_) => self.batch.clear(),
            // A channel connects only once.
            Err(_) => self.channel = Channel::plain(&self.collector, PACKAGE),
        }
        reply.map(drop)
    }
}
