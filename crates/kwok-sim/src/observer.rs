use std::sync::{Mutex, PoisonError};

use kwok_api::object;
use kwok_client::Resource;
use kwok_engine::timeline::Recording;
use kwok_engine::{Apply, ResourceRef};
use kwok_memory::Apiserver;
use serde_json::{Value, json};

/// Follows the controller through an offline play. A live simulator has none.
pub(crate) struct Observer {
    pub recording: Mutex<Recording>,
    pub server: Apiserver,
}

impl Observer {
    pub(crate) fn record<T>(&self, write: impl FnOnce(&mut Recording) -> T) -> T {
        write(
            &mut self
                .recording
                .lock()
                .unwrap_or_else(PoisonError::into_inner),
        )
    }

    /// Offline, every kind is served. Objects that name no namespace are simply kept in none.
    pub(crate) fn serve(&self, kind: &ResourceRef) -> Resource {
        let resource = Resource::namespaced(&kind.api_version, &kind.kind, &kind.kind);
        self.server.serve(resource.clone());
        resource
    }

    /// Provides what a cluster would have for this step on `played`: the kind, and an object to patch.
    pub(crate) fn prepare(&self, apply: &Apply, played: &Value) {
        let (kind, target) = (ResourceRef::of(&apply.object), &apply.object);
        self.serve(&kind);
        if apply.subresource.is_some() {
            let namespace = match object::namespace(target) {
                "" => object::namespace(played),
                own => own,
            };
            let metadata = json!({"name": object::name(target), "namespace": namespace});
            let stub =
                json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata});
            // It may exist already.
            let _ = self.server.with_store(|store, now| store.create(stub, now));
        }
    }
}
