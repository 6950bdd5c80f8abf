//! An apiserver in memory, which loses, repeats and delays whatever it can.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use kwok_api::object;
use kwok_client::{Error, Method, Request, Transport};
use kwok_engine::{Patch, PatchType};
use rand::Rng;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::invariants::Witness;
use crate::clock::{Clock, api_time};

pub(super) struct State {
    /// By plural and name; all pods share one namespace.
    pub objects: BTreeMap<(String, String), Value>,
    /// Event `n` has version `n + 1`.
    log: Vec<(String, &'static str, Value)>,
    grown: watch::Sender<usize>,
    pub faulty: bool,
    pub witness: Witness,
    rng: StdRng,
    clock: Clock,
}

#[derive(Clone)]
pub(super) struct Apiserver(Arc<Mutex<State>>);

fn refusal(code: u16, reason: &str) -> Error {
    Error::from_reply(
        code,
        json!({"reason": reason, "message": reason})
            .to_string()
            .as_bytes(),
    )
}

/// Plural, name and subresource.
fn route(request: &Request) -> (String, String, String) {
    let mut segments = request
        .path
        .split('/')
        .skip_while(|part| !["pods", "nodes", "leases", "events"].contains(part));
    let mut next = || segments.next().unwrap_or_default().to_owned();
    (next(), next(), next())
}

impl State {
    pub(super) fn get(&self, plural: &str, name: &str) -> Option<Value> {
        self.objects.get(&(plural.into(), name.into())).cloned()
    }

    pub(super) fn all<'a>(&'a self, plural: &'a str) -> impl Iterator<Item = &'a Value> {
        self.objects
            .iter()
            .filter(move |((of, _), _)| of == plural)
            .map(|(_, object)| object)
    }

    /// Creates or replaces; an object with no grace and no finalizers left goes instead.
    pub(super) fn put(&mut self, plural: &str, mut object: Value) -> Value {
        let key = (plural.to_owned(), object::meta(&object, "name").to_owned());
        if self.objects.get(&key) == Some(&object) {
            return object;
        }
        let version = self.log.len() + 1;
        object["metadata"]["resourceVersion"] = version.to_string().into();
        if object::uid(&object).is_empty() {
            object["metadata"]["uid"] = format!("uid-{version}").into();
            object["metadata"]["creationTimestamp"] = api_time(self.clock.now()).into();
        }
        let event = if object::is_removed(&object) {
            self.objects.remove(&key);
            "DELETED"
        } else if self.objects.insert(key, object.clone()).is_some() {
            "MODIFIED"
        } else {
            "ADDED"
        };
        self.log.push((plural.to_owned(), event, object.clone()));
        self.grown.send_replace(version);
        object
    }

    pub(super) fn deleted(&self, mut object: Value, grace: i64) -> Value {
        let metadata = &mut object["metadata"];
        if metadata["deletionGracePeriodSeconds"]
            .as_i64()
            .is_none_or(|before| grace < before)
        {
            metadata["deletionGracePeriodSeconds"] = grace.into();
            metadata["deletionTimestamp"] =
                api_time(self.clock.after(Duration::from_secs(grace as u64))).into();
        }
        object
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.faulty && self.rng.random_bool(probability)
    }

    fn latency(&mut self) -> Duration {
        let longest = if self.chance(0.2) { 1500 } else { 20 };
        Duration::from_millis(self.rng.random_range(1..longest))
    }

    fn serve(&mut self, request: &Request) -> Result<Value, Error> {
        let (plural, name, subresource) = route(request);
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        if request.method == Method::GET && name.is_empty() {
            let items: Vec<_> = self.all(&plural).collect();
            return Ok(
                json!({"metadata": {"resourceVersion": self.log.len().to_string()}, "items": items}),
            );
        } else if plural == "events" {
            self.witness.event(&body);
            return Ok(body);
        } else if request.method == Method::POST {
            return match self.get(&plural, object::meta(&body, "name")) {
                Some(_) => Err(refusal(409, "AlreadyExists")),
                None => Ok(self.put(&plural, body)),
            };
        }
        let before = self
            .get(&plural, &name)
            .ok_or_else(|| refusal(404, "NotFound"))?;
        let stated = if request.method == Method::DELETE {
            &body["preconditions"]
        } else {
            &body["metadata"]
        };
        if ["uid", "resourceVersion"]
            .iter()
            .any(|key| !stated[key].is_null() && stated[key] != before["metadata"][key])
        {
            return Err(refusal(409, "Conflict"));
        }
        let mut after = before.clone();
        match request.method {
            Method::GET => return Ok(before),
            Method::DELETE => after = self.deleted(after, 0),
            Method::PUT if subresource == "status" => after["status"] = body["status"].clone(),
            Method::PUT => {
                after["spec"] = body["spec"].clone();
                after["metadata"]["ownerReferences"] = body["metadata"]["ownerReferences"].clone();
            }
            _ => {
                let r#type = if request.content_type.contains("strategic") {
                    PatchType::Strategic
                } else {
                    PatchType::Merge
                };
                let subresource = Some(subresource).filter(|name| !name.is_empty());
                after = kwok_engine::patch::apply(
                    &before,
                    &Patch {
                        r#type,
                        body,
                        subresource,
                        user: None,
                    },
                )
                .unwrap();
            }
        }
        if plural == "pods" {
            let pods = self
                .objects
                .iter()
                .filter(|((of, _), _)| of == "pods")
                .map(|(_, pod)| pod);
            self.witness
                .simulator_wrote(&before, &after, pods, self.clock.now());
        }
        Ok(self.put(&plural, after))
    }

    /// The watch lines for the events after `position`, or `None` to break the connection.
    fn watch_lines(&mut self, plural: &str, position: &mut usize) -> Option<String> {
        let mut events: Vec<_> = self.log[*position..]
            .iter()
            .filter(|(of, ..)| of == plural)
            .cloned()
            .collect();
        *position = self.log.len();
        if self.chance(0.04) {
            return None;
        } else if self.chance(0.04) {
            // These events are lost for good; only a new list makes up for them.
            return Some(format!(
                "{}\n",
                json!({"type": "ERROR", "object": {"code": 410, "reason": "Expired"}})
            ));
        }
        for index in 1..events.len() {
            // No server reports an object after its deletion.
            if events[index - 1..=index]
                .iter()
                .all(|(_, kind, _)| *kind != "DELETED")
                && self.chance(0.2)
            {
                events.swap(index - 1, index);
            }
        }
        let line = |(_, kind, object)| {
            format!("{}\n", json!({"type": kind, "object": object}))
                .repeat(1 + usize::from(self.chance(0.1)))
        };
        Some(events.into_iter().map(line).collect())
    }
}

impl Apiserver {
    pub(super) fn new(clock: Clock, rng: StdRng, witness: Witness) -> Self {
        let (objects, log, grown) = (BTreeMap::new(), Vec::new(), watch::Sender::new(0));
        Self(Arc::new(Mutex::new(State {
            objects,
            log,
            grown,
            faulty: true,
            witness,
            rng,
            clock,
        })))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    async fn travel(&self) {
        let latency = self.state().latency();
        tokio::time::sleep(latency).await;
    }
}

#[async_trait::async_trait]
impl Transport for Apiserver {
    async fn fetch(&self, request: Request) -> Result<Bytes, Error> {
        let reset = Error::Transport("connection reset".into());
        self.travel().await;
        if self.state().chance(0.06) {
            return Err(refusal(500, "InternalError"));
        } else if request.method != Method::GET && self.state().chance(0.04) {
            // The client gives up on a request that the server has yet to get to.
            let server = self.clone();
            tokio::spawn(async move {
                server.travel().await;
                let _ = server.state().serve(&request);
            });
            return Err(reset);
        }
        let reply = self.state().serve(&request);
        self.travel().await;
        if self.state().chance(0.08) {
            Err(reset)
        } else {
            Ok(reply?.to_string().into())
        }
    }

    async fn open(
        &self,
        request: Request,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        self.travel().await;
        let (_, version) = request
            .query
            .iter()
            .find(|(key, _)| *key == "resourceVersion")
            .unwrap();
        let start = (
            self.clone(),
            route(&request).0,
            version.parse::<usize>().unwrap(),
        );
        let lines = futures::stream::unfold(start, |(server, plural, mut position)| async move {
            let mut grown = server.state().grown.subscribe();
            drop(grown.wait_for(|length| *length > position).await.ok()?);
            server.travel().await;
            let lines = server.state().watch_lines(&plural, &mut position)?;
            Some((Ok(lines.into()), (server, plural, position)))
        });
        Ok(lines.boxed())
    }
}
