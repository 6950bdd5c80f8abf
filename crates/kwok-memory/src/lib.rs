//! An apiserver in memory: the engine's [`Store`] behind the client's [`Transport`].
//!
//! `kwokctl stage test` runs the simulator over it, and so do the tests that need no real one.
//! It answers at once, in one page, and its watches never end.
#![doc(hidden)]

mod route;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use jiff::Timestamp;
use kwok_api::object;
use kwok_client::{Client, Error, Method, Request, Resource, Transport};
use kwok_engine::store::{Change, Refusal, Store};
use kwok_engine::{Patch, PatchType};
use serde_json::{Value, json};
use tokio::sync::watch;

use self::route::{Route, Target, query};

/// Clones share their objects.
#[derive(Clone)]
pub struct Apiserver(Arc<Shared>);

struct Shared {
    store: Mutex<Store>,
    served: Mutex<Vec<Resource>>,
    version: watch::Sender<usize>,
    now: Box<dyn Fn() -> Timestamp + Send + Sync>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Apiserver {
    pub fn new(
        served: impl IntoIterator<Item = Resource>,
        now: impl Fn() -> Timestamp + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Shared {
            store: Mutex::default(),
            served: Mutex::new(served.into_iter().collect()),
            version: watch::Sender::new(0),
            now: Box::new(now),
        }))
    }

    pub fn client(&self) -> Client {
        Client::new(Arc::new(self.clone()))
    }

    /// Serves one more kind, unless it does already.
    pub fn serve(&self, resource: Resource) {
        let mut served = lock(&self.0.served);
        let is_it = |known: &Resource| {
            (&known.api_version, &known.kind) == (&resource.api_version, &resource.kind)
        };
        if !served.iter().any(is_it) {
            served.push(resource);
        }
    }

    /// Reads or writes with no request. Watches see the changes.
    pub fn with_store<T>(&self, work: impl FnOnce(&mut Store, Timestamp) -> T) -> T {
        let mut store = lock(&self.0.store);
        let result = work(&mut store, (self.0.now)());
        let version = store.version();
        (self.0.version).send_if_modified(|seen| std::mem::replace(seen, version) != version);
        result
    }

    pub fn put(&self, object: Value) -> Value {
        self.with_store(|store, now| store.put(object, now))
    }

    /// Answers any request but a watch.
    pub fn answer(&self, request: &Request) -> Result<Value, Error> {
        match self.route(request)? {
            Route::Discovery(api_version) => {
                let served = lock(&self.0.served);
                let kinds = served.iter().filter(|kind| kind.api_version == api_version);
                let describe = |kind: &Resource| json!({"name": kind.plural, "kind": kind.kind, "namespaced": kind.namespaced});
                Ok(json!({"resources": kinds.map(describe).collect::<Value>()}))
            }
            Route::Objects(target) => self
                .with_store(|store, now| carry_out(store, request, &target, now))
                .map_err(status),
        }
    }

    /// The changes that a watch request asks for, in the batches in which they are found.
    pub fn watch(&self, request: &Request) -> Result<BoxStream<'static, Vec<Change>>, Error> {
        let Route::Objects(target) = self.route(request)? else {
            return Err(status(Refusal::NotFound));
        };
        let seen = query(request, "resourceVersion").parse().unwrap_or(0);
        let start = (self.clone(), target, seen);
        let batches = futures::stream::unfold(start, |(server, target, seen)| async move {
            let mut versions = server.0.version.subscribe();
            drop(versions.wait_for(|version| *version > seen).await.ok()?);
            let (batch, seen) = {
                let store = lock(&server.0.store);
                let changes = store.changes_after(seen).iter();
                let selected = changes.filter(|change| target.selects(change.object()));
                (selected.cloned().collect::<Vec<_>>(), store.version())
            };
            Some((batch, (server, target, seen)))
        });
        Ok(batches.boxed())
    }

    fn route(&self, request: &Request) -> Result<Route, Error> {
        Route::of(request, &lock(&self.0.served)).ok_or_else(|| status(Refusal::NotFound))
    }
}

fn carry_out(
    store: &mut Store,
    request: &Request,
    target: &Target,
    now: Timestamp,
) -> Result<Value, Refusal> {
    let key = object::join_key(&target.namespace, &target.name);
    let subresource = Some(target.subresource.clone()).filter(|name| !name.is_empty());
    let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    match request.method {
        Method::POST => store.create(body, now),
        Method::PUT => store.update(body, subresource.as_deref(), now),
        Method::DELETE => store.delete((&target.kind, &key), &body, now),
        Method::PATCH => {
            let mut types = [PatchType::Json, PatchType::Strategic, PatchType::Apply].into_iter();
            let stated = types.find(|known| known.media_type() == request.content_type);
            let patch = Patch {
                r#type: stated.unwrap_or(PatchType::Merge),
                body,
                subresource,
                user: None,
            };
            let manager = query(request, "fieldManager");
            store.patch((&target.kind, &key), &patch, manager, now)
        }
        _ if target.name.is_empty() => {
            let objects = store.list(&target.kind);
            let items: Vec<_> = objects.filter(|object| target.selects(object)).collect();
            let metadata = json!({"resourceVersion": store.version().to_string()});
            Ok(json!({"metadata": metadata, "items": items}))
        }
        _ => store.get(&target.kind, &key).cloned(),
    }
}

fn status(refusal: Refusal) -> Error {
    let (code, reason) = match refusal {
        Refusal::NotFound => (404, "NotFound"),
        Refusal::AlreadyExists => (409, "AlreadyExists"),
        Refusal::Conflict => (409, "Conflict"),
        Refusal::Invalid(_) => (422, "Invalid"),
    };
    Error::Status {
        code,
        reason: reason.to_owned(),
        message: refusal.to_string(),
        retry_after: None,
    }
}

/// The body of a watch's reply that reports these changes.
pub fn watch_lines(changes: &[Change]) -> Bytes {
    let line = |change| format!("{}\n", json!(change));
    changes.iter().map(line).collect::<String>().into()
}

#[async_trait::async_trait]
impl Transport for Apiserver {
    async fn fetch(&self, request: Request) -> Result<Bytes, Error> {
        Ok(self.answer(&request)?.to_string().into())
    }

    async fn open(
        &self,
        request: Request,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        let batches = self.watch(&request)?;
        Ok(batches.map(|batch| Ok(watch_lines(&batch))).boxed())
    }
}
