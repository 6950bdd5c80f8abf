//! Relays a watch event by event, so that each can be late, lost or the last.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::sync::watch::Receiver;
use tokio::time::Instant;

use super::call::Call;
use super::meddler::GateState;
use super::shared::Shared;
use super::upstream::{Body, BoxError};
use super::wire::Framing;
use crate::lock;

/// hyper drops what it has not written when a body fails.
const FLUSH: Duration = Duration::from_millis(20);

struct Event {
    bytes: Bytes,
    due: Instant,
    /// Part of a list that comes as a watch, and so exempt from faults.
    is_initial: bool,
    is_bookmark: bool,
}

struct Watch {
    /// `None` once nothing more is to be read.
    source: Option<Incoming>,
    is_broken: bool,
    buffer: BytesMut,
    queue: VecDeque<Event>,
    is_listing: bool,
    gate: Receiver<GateState>,
    expiries: u64,
    framing: Framing,
    call: Call,
    shared: Arc<Shared>,
}

pub(super) fn relay(source: Incoming, framing: Framing, call: Call, shared: Arc<Shared>) -> Body {
    let gate = shared.gate.subscribe();
    let expiries = gate.borrow().expiries;
    let watch = Watch {
        source: Some(source),
        is_broken: false,
        buffer: BytesMut::new(),
        queue: VecDeque::new(),
        is_listing: call.is_set("sendInitialEvents"),
        gate,
        expiries,
        framing,
        call,
        shared,
    };
    let frames = futures::stream::unfold(watch, |mut watch| async move {
        let next = watch.next().await;
        watch.shared.traffic.count_move();
        Some((next?.map(Frame::data), watch))
    });
    StreamBody::new(frames).boxed_unsync()
}

impl Watch {
    async fn next(&mut self) -> Option<Result<Bytes, BoxError>> {
        loop {
            let gate = *self.gate.borrow_and_update();
            if std::mem::replace(&mut self.expiries, gate.expiries) != gate.expiries
                && self
                    .queue
                    .iter()
                    .any(|event| !event.is_bookmark && !event.is_initial)
            {
                self.queue.clear();
                (self.source, self.is_broken) = (None, false);
                return Some(Ok(self.framing.expiry()));
            }
            let free = self
                .queue
                .front()
                .filter(|event| event.is_initial || !gate.is_shut);
            let due = free.map(|event| event.due);
            if due.is_some_and(|due| due <= Instant::now()) {
                return self.queue.pop_front().map(|event| Ok(event.bytes));
            }
            if self.source.is_none() && self.queue.is_empty() {
                if !std::mem::take(&mut self.is_broken) {
                    return None;
                }
                tokio::time::sleep(FLUSH).await;
                return Some(Err("the watch is broken".into()));
            }
            let read = async {
                match &mut self.source {
                    Some(source) => source.frame().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                frame = read => match frame {
                    Some(Ok(frame)) => self.take_in(&frame.into_data().unwrap_or_default()),
                    end => (self.source, self.is_broken) = (None, end.is_some()),
                },
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                _ = self.gate.changed() => {}
            }
        }
    }

    fn take_in(&mut self, data: &[u8]) {
        self.shared.traffic.count_move();
        self.buffer.extend_from_slice(data);
        while self.source.is_some()
            && let Some(bytes) = self.framing.split(&mut self.buffer)
        {
            let (is_bookmark, object) = self.framing.read(&bytes);
            lock(&self.shared.tally).note_version(&self.call, object.version());
            let mut event = Event {
                bytes,
                due: Instant::now(),
                is_initial: self.is_listing,
                is_bookmark,
            };
            self.is_listing &= !is_bookmark;
            if !event.is_initial {
                let fate = self.shared.meddler.at_event(&self.call);
                event.due += fate.delay;
                if fate.expires {
                    event.bytes = self.framing.expiry();
                }
                if fate.expires || fate.breaks {
                    (self.source, self.is_broken) = (None, fate.breaks);
                }
            }
            self.queue.push_back(event);
        }
    }
}
