//! Sends Events, folding repeats into a count and limiting the rate per object.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use kwok_api::object::{self, text};
use kwok_client::{Client, Error, PatchType, Request, Resource};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::clock::{Clock, api_time};
use crate::stats::Stats;

/// client-go's spam filter: a burst of 25 per object, then one in five minutes.
const BURST: f64 = 25.0;
const REFILL: Duration = Duration::from_secs(300);
/// How often the simulator repeats one of its own warnings about an object.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);
const REMEMBERED_OBJECTS: usize = 2048;
const QUEUED: usize = 10_000;
const IN_FLIGHT: usize = 8;
const LONGEST_MESSAGE: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Stage,
    /// The kubelet of the named node.
    Kubelet(String),
    /// The simulator, reporting a mistake.
    Complaint,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Event {
    pub source: Source,
    pub kind: String,
    pub reason: String,
    pub message: String,
    pub field_path: String,
    /// Also goes to the log.
    pub logged: bool,
}

impl Event {
    /// As a timeline tells it.
    pub(crate) fn effect(&self) -> kwok_engine::Effect {
        kwok_engine::Effect::Event(kwok_engine::Event {
            r#type: self.kind.clone(),
            reason: self.reason.clone(),
            message: self.message.clone(),
        })
    }

    pub(crate) fn complaint(reason: &str, mut message: String) -> Self {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self {
            source: Source::Complaint,
            kind: "Warning".into(),
            reason: reason.into(),
            message,
            field_path: String::new(),
            logged: true,
        }
    }
}

struct Involved {
    api_version: String,
    kind: String,
    namespace: String,
    name: String,
    uid: String,
}

/// Never blocks: when the apiserver cannot keep up, events are what gives.
#[derive(Clone)]
pub(crate) struct Recorder(mpsc::Sender<(Involved, Event)>, Arc<Stats>);

impl Recorder {
    /// The future ends when every clone of the recorder is gone and their events are sent.
    pub(crate) fn start(
        client: Client,
        stats: Arc<Stats>,
        clock: Clock,
    ) -> (Self, impl Future<Output = ()>) {
        let (sender, receiver) = mpsc::channel(QUEUED);
        (
            Self(sender, stats.clone()),
            deliver(receiver, client, stats, clock),
        )
    }

    pub(crate) fn record(&self, object: &Value, event: Event) {
        let involved = Involved {
            api_version: text(&object["apiVersion"]).to_owned(),
            kind: text(&object["kind"]).to_owned(),
            namespace: object::namespace(object).to_owned(),
            name: object::name(object).to_owned(),
            uid: object::uid(object).to_owned(),
        };
        if self.0.try_send((involved, event)).is_err() {
            self.1.warn_retrying(
                "Dropped an event",
                &"too many are waiting for the apiserver",
            );
        }
    }
}

struct Sent {
    event: Event,
    name: String,
    count: u64,
    first: Timestamp,
    last: Timestamp,
}

struct History {
    tokens: f64,
    refilled: Timestamp,
    sent: Vec<Sent>,
}

/// Forgets the objects that have been quiet longest, half at a time.
#[derive(Default)]
struct Histories {
    recent: HashMap<String, History>,
    older: HashMap<String, History>,
    last_stamp: i128,
}

impl Histories {
    /// The Event object to store, or `None` if the limits hold it back.
    fn admit(&mut self, involved: &Involved, event: Event, clock: Clock) -> Option<Value> {
        let now = clock.now();
        if self.recent.len() >= REMEMBERED_OBJECTS {
            self.older = std::mem::take(&mut self.recent);
        }
        let history = self.recent.entry(involved.uid.clone()).or_insert_with(|| {
            self.older.remove(&involved.uid).unwrap_or(History {
                tokens: BURST,
                refilled: now,
                sent: Vec::new(),
            })
        });
        history.tokens =
            BURST.min(history.tokens + clock.since(history.refilled).div_duration_f64(REFILL));
        history.refilled = now;
        let repeats = history.sent.iter().position(|sent| sent.event == event);
        let complained = |sent: &Sent| {
            sent.event.source == Source::Complaint
                && sent.event.reason == event.reason
                && clock.since(sent.last) < COMPLAINT_INTERVAL
        };
        // A stage that floods its object must not silence the report of that.
        let held_back = match event.source {
            Source::Complaint => {
                repeats.is_some_and(|index| complained(&history.sent[index]))
                    || history.sent.iter().filter(|sent| complained(sent)).count() >= 5
            }
            _ if history.tokens < 1.0 => true,
            _ => {
                history.tokens -= 1.0;
                false
            }
        };
        if held_back {
            return None;
        }
        if event.logged {
            let object = object::join_key(&involved.namespace, &involved.name);
            tracing::warn!(kind = involved.kind, object, "{}", event.message);
        }
        let mut sent = repeats
            .map(|index| history.sent.remove(index))
            .unwrap_or_else(|| {
                self.last_stamp = now.as_nanosecond().max(self.last_stamp + 1);
                let stem = &involved.name[..involved.name.floor_char_boundary(230)];
                Sent {
                    event,
                    name: format!("{stem}.{:x}", self.last_stamp),
                    count: 0,
                    first: now,
                    last: now,
                }
            });
        sent.count += 1;
        sent.last = now;
        let object = event_object(involved, &sent);
        if history.sent.len() >= BURST as usize {
            history.sent.remove(0);
        }
        history.sent.push(sent);
        Some(object)
    }
}

fn event_object(involved: &Involved, sent: &Sent) -> Value {
    let Sent { event, .. } = sent;
    let (component, host) = match &event.source {
        Source::Kubelet(node) => ("kubelet", node.as_str()),
        Source::Stage | Source::Complaint => ("kwok_controller", ""),
    };
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": sent.name,
            "namespace": if involved.namespace.is_empty() { "default" } else { &involved.namespace },
        },
        "involvedObject": {
            "apiVersion": involved.api_version,
            "kind": involved.kind,
            "namespace": involved.namespace,
            "name": involved.name,
            "uid": involved.uid,
            "fieldPath": event.field_path,
        },
        "type": event.kind,
        "reason": event.reason,
        "message": event.message,
        "source": {"component": component, "host": host},
        "reportingComponent": component,
        "reportingInstance": host,
        "count": sent.count,
        "firstTimestamp": api_time(sent.first),
        "lastTimestamp": api_time(sent.last),
    })
}

async fn deliver(
    mut queue: mpsc::Receiver<(Involved, Event)>,
    client: Client,
    stats: Arc<Stats>,
    clock: Clock,
) {
    let mut histories = Histories::default();
    let mut sending = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(reply) = sending.next() => {
                // A namespace that is being deleted refuses new objects, and nobody is there to read them.
                if let Err(error) = stats.count_write("Event", reply)
                    && !error.to_string().contains("being terminated")
                {
                    stats.warn_retrying("Cannot send an event", &error);
                }
            }
            Some((involved, event)) = queue.recv(), if sending.len() < IN_FLIGHT => {
                sending.extend(histories.admit(&involved, event, clock).map(|event| store(&client, event)));
            }
            else => return,
        }
    }
}

async fn store(client: &Client, event: Value) -> Result<(), Error> {
    let (namespace, name) = (object::namespace(&event), object::name(&event));
    if event["count"] != 1 {
        let repeat = json!({"count": event["count"], "lastTimestamp": event["lastTimestamp"]});
        let patch = Request::patch(
            &Resource::events(),
            namespace,
            name,
            PatchType::Merge,
            &repeat,
        );
        match client.send_retrying(patch).await {
            Err(error) if error.is_not_found() => {}
            reply => return reply.map(drop),
        }
    }
    match client
        .send_retrying(Request::create(&Resource::events(), namespace, &event))
        .await
    {
        Err(error) if error.is_already_exists() => Ok(()),
        reply => reply.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod() -> Involved {
        Involved {
            api_version: "v1".into(),
            kind: "Pod".into(),
            namespace: "a".into(),
            name: "b".into(),
            uid: "c".into(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn repeats_are_counted_and_limited() {
        let clock = Clock::Virtual(Timestamp::UNIX_EPOCH, tokio::time::Instant::now());
        let mut histories = Histories::default();
        let complaint = Event::complaint("StageFailed", "no".into());
        let flood = Event {
            source: Source::Stage,
            ..complaint.clone()
        };
        let sent: Vec<_> = (0..40)
            .filter_map(|_| histories.admit(&pod(), flood.clone(), clock))
            .collect();
        assert_eq!(sent.len(), 25);
        assert_eq!(sent[24]["count"], 25);
        assert_eq!(sent[24]["metadata"], sent[0]["metadata"]);

        assert!(histories.admit(&pod(), complaint.clone(), clock).is_some());
        assert!(histories.admit(&pod(), complaint.clone(), clock).is_none());
        tokio::time::advance(COMPLAINT_INTERVAL).await;
        assert_eq!(
            histories.admit(&pod(), complaint, clock).unwrap()["count"],
            2
        );
    }
}
