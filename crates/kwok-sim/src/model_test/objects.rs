use kwok_api::object;
use kwok_client::Resource;
use kwok_engine::ResourceRef;
use kwok_memory::Apiserver;
use serde_json::{Value, json};

use crate::clock::Clock;

/// The cluster as a test sees it, with no network in between. Names are unique within a kind.
#[derive(Clone)]
pub(super) struct Objects(pub(super) Apiserver);

fn reference(kind: &str) -> ResourceRef {
    match kind {
        "Lease" => ResourceRef::new(&Resource::leases().api_version, kind),
        _ => ResourceRef::new("v1", kind),
    }
}

impl Objects {
    pub(super) fn new(clock: Clock, more: impl IntoIterator<Item = Resource>) -> Self {
        let served = [Resource::nodes(), Resource::pods(), Resource::events()];
        Self(Apiserver::new(served.into_iter().chain(more), move || {
            clock.now()
        }))
    }

    pub(super) fn all(&self, kind: &str) -> Vec<Value> {
        (self.0).with_store(|store, _| store.list(&reference(kind)).cloned().collect())
    }

    pub(super) fn get(&self, kind: &str, name: &str) -> Option<Value> {
        self.0.with_store(|store, _| {
            let mut all = store.list(&reference(kind));
            all.find(|object| object::name(object) == name).cloned()
        })
    }

    pub(super) fn put(&self, object: Value) -> Value {
        self.0.put(object)
    }

    /// It may be gone already.
    pub(super) fn delete(&self, object: &Value, grace_seconds: u32) {
        let (kind, key) = (ResourceRef::of(object), object::key(object));
        let options = json!({"gracePeriodSeconds": grace_seconds});
        let _ = (self.0).with_store(|store, now| store.delete((&kind, &key), &options, now));
    }
}
