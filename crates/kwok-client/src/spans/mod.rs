//! OpenTelemetry spans, and their export over OTLP/gRPC.

mod export;
mod otlp;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use tokio::sync::mpsc;

pub use self::export::Exporter;
use crate::etcd::protobuf::Message;

/// Spans beyond this are dropped, so that a slow collector holds nothing up.
const QUEUE: usize = 8192;
/// The sampling rate at which every trace is kept.
pub const MILLION: u32 = 1_000_000;

tokio::task_local! {
    static CURRENT: Parent;
}

/// What a new span belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parent {
    /// It begins a trace, if that is sampled.
    None,
    Unsampled,
    Span {
        trace: u128,
        span: u64,
    },
}

impl Parent {
    /// That of the innermost [`Self::scope`].
    pub(crate) fn current() -> Self {
        CURRENT.try_with(|parent| *parent).unwrap_or(Self::None)
    }

    /// Reads a W3C `traceparent`. One that is malformed counts as absent.
    pub fn from_header(header: &str) -> Self {
        let hex = |part: &str, length| {
            let is_hex = part.len() == length && part.bytes().all(|it| it.is_ascii_hexdigit());
            u128::from_str_radix(part, 16).ok().filter(|_| is_hex)
        };
        let ["00", trace, span, flags] = header.split('-').collect::<Vec<_>>()[..] else {
            return Self::None;
        };
        match (hex(trace, 32), hex(span, 16), hex(flags, 2)) {
            (Some(trace @ 1..), Some(span @ 1..), Some(flags)) if flags & 1 == 1 => Self::Span {
                trace,
                span: span as u64,
            },
            (Some(1..), Some(1..), Some(_)) => Self::Unsampled,
            _ => Self::None,
        }
    }

    /// Makes the requests of `work` children of `span`, or leaves them unsampled with it.
    pub fn scope<F: Future>(
        span: Option<&Span>,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let parent = span.map_or(Self::Unsampled, |span| Self::Span {
            trace: span.trace,
            span: span.id,
        });
        CURRENT.scope(parent, work)
    }
}

/// Numbered as in OTLP.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Internal = 1,
    Server = 2,
    Client = 3,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Tracer(Arc<Outlet>);

struct Outlet {
    rate_per_million: u32,
    queue: mpsc::Sender<Message>,
    dropped: Arc<AtomicU64>,
}

impl Tracer {
    /// `collector` is `host:port`. Nothing is sent unless the exporter runs.
    pub fn new(collector: &str, service: &str, rate_per_million: u32) -> (Self, Exporter) {
        let (queue, spans) = mpsc::channel(QUEUE);
        let dropped = Arc::<AtomicU64>::default();
        let exporter = Exporter::new(collector, service, spans, dropped.clone());
        let outlet = Outlet {
            rate_per_million,
            queue,
            dropped,
        };
        (Self(Arc::new(outlet)), exporter)
    }

    /// `None` if its trace is not sampled.
    pub fn span(&self, parent: Parent, kind: Kind, name: impl FnOnce() -> String) -> Option<Span> {
        let (trace, parent) = match parent {
            Parent::Span { trace, span } => (trace, Some(span)),
            Parent::None if rand::random_range(0..MILLION) < self.0.rate_per_million => {
                (rand::random_range(1..=u128::MAX), None)
            }
            Parent::None | Parent::Unsampled => return None,
        };
        let id = rand::random_range(1..=u64::MAX);
        Some(Span {
            message: otlp::begin(trace, id, parent, &name(), kind as u64, Timestamp::now()),
            tracer: self.clone(),
            trace,
            id,
            failure: Some("it was given up before its end".to_owned()),
        })
    }
}

/// Sent when it is ended or dropped.
pub struct Span {
    tracer: Tracer,
    trace: u128,
    id: u64,
    message: Message,
    failure: Option<String>,
}

impl Span {
    pub fn text(&mut self, key: &str, value: &str) {
        self.message = otlp::with_text(std::mem::take(&mut self.message), key, value);
    }

    pub fn number(&mut self, key: &str, value: u64) {
        self.message = otlp::with_number(std::mem::take(&mut self.message), key, value);
    }

    pub fn end(mut self, failure: Option<String>) {
        self.failure = failure;
    }

    /// As a W3C `traceparent`.
    pub(crate) fn header(&self) -> String {
        format!("00-{:032x}-{:016x}-01", self.trace, self.id)
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let begun = std::mem::take(&mut self.message);
        let span = otlp::end(begun, Timestamp::now(), self.failure.as_deref());
        let outlet = &self.tracer.0;
        if outlet.queue.try_send(span).is_err() {
            outlet.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}
