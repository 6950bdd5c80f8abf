//! The apiserver in memory, behind a network that loses, repeats and delays whatever it can.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use kwok_client::{Error, Method, Request, Resource, Transport};
use kwok_engine::ResourceRef;
use kwok_engine::store::Change;
use rand::Rng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::invariants::Checker;
use super::objects::Objects;
use crate::clock::Clock;

pub(super) struct State {
    pub objects: Objects,
    pub faulty: bool,
    pub checker: Checker,
    rng: StdRng,
}

#[derive(Clone)]
pub(super) struct FaultyServer(Arc<Mutex<State>>);

impl State {
    fn chance(&mut self, probability: f64) -> bool {
        self.faulty && self.rng.random_bool(probability)
    }

    fn latency(&mut self) -> Duration {
        let longest = if self.chance(0.2) { 1500 } else { 20 };
        Duration::from_millis(self.rng.random_range(1..longest))
    }

    /// Shows the checker each write that lands.
    fn serve(&mut self, request: &Request) -> Result<Value, Error> {
        let mut path = request.path.split('/').skip_while(|part| *part != "pods");
        let before = path.nth(1).and_then(|name| self.objects.get("Pod", name));
        let reply = self.objects.0.answer(request)?;
        if reply["kind"] == "Event" {
            self.checker.event(&reply);
        } else if let Some(before) = before.filter(|_| request.method != Method::GET) {
            self.objects.0.with_store(|store, now| {
                let pods = store.list(&ResourceRef::of(&before));
                self.checker.simulator_wrote(&before, &reply, pods, now);
            });
        }
        Ok(reply)
    }

    /// The watch lines for these changes, or `None` to break the connection.
    fn watch_lines(&mut self, mut changes: Vec<Change>) -> Option<Bytes> {
        if self.chance(0.04) {
            return None;
        } else if self.chance(0.04) {
            // These changes are lost for good; only a new list makes up for them.
            let expired = json!({"type": "ERROR", "object": {"code": 410, "reason": "Expired"}});
            return Some(format!("{expired}\n").into());
        }
        for index in 1..changes.len() {
            // No server reports an object after its deletion.
            let is_deletion = |change| matches!(change, &Change::Deleted(_));
            if !changes[index - 1..=index].iter().any(is_deletion) && self.chance(0.2) {
                changes.swap(index - 1, index);
            }
        }
        let repeat = |change| vec![change; 1 + usize::from(self.chance(0.1))];
        let changes: Vec<_> = changes.into_iter().flat_map(repeat).collect();
        Some(kwok_memory::watch_lines(&changes))
    }
}

impl FaultyServer {
    pub(super) fn new(clock: Clock, rng: StdRng, checker: Checker) -> Self {
        Self(Arc::new(Mutex::new(State {
            objects: Objects::new(clock, [Resource::leases()]),
            faulty: true,
            checker,
            rng,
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
impl Transport for FaultyServer {
    async fn fetch(&self, request: Request) -> Result<Bytes, Error> {
        let reset = Error::Transport("connection reset".into());
        self.travel().await;
        if self.state().chance(0.06) {
            return Err(Error::from_reply(500, b""));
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
        let batches = self.state().objects.0.watch(&request)?;
        let start = (self.clone(), batches);
        let lines = futures::stream::unfold(start, |(server, mut batches)| async move {
            let changes = batches.next().await?;
            server.travel().await;
            let lines = server.state().watch_lines(changes)?;
            Some((Ok(lines), (server, batches)))
        });
        Ok(lines.boxed())
    }
}
