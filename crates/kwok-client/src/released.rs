//! Released items that newer ones have replaced.
#![allow(deprecated)]

use futures::{StreamExt, stream::BoxStream};
use kwok_api::object::split_key;
use serde_json::{Value, json};

use crate::{Client, Error, Request, Update};

/// What [`Client::follow`] reports.
#[deprecated = "drive a cluster with the crate `kwok`, and watch it with kube"]
#[derive(Debug)]
pub enum Change {
    /// A list begins. It may begin again before it ends.
    ListStarted,
    /// An object exists, in this state.
    Applied(Value),
    /// Whatever was not applied since the last `ListStarted` is gone.
    ListEnded,
    Deleted(Value),
    /// A request failed, and will be tried again; or one object cannot be read, and is skipped.
    Failed(Error),
}

impl Client {
    /// Lists in pages and then watches, listing again after a gap. The stream never ends.
    /// Objects come without `metadata.managedFields[].fieldsV1`.
    #[deprecated = "drive a cluster with the crate `kwok`, and watch it with kube"]
    pub fn follow(&self, list: Request) -> BoxStream<'static, Change> {
        let changes = self.updates(list).map(|update| match update {
            Update::ListStarted => Change::ListStarted,
            Update::Applied(object) => Change::Applied(object),
            Update::Unreadable(object) => Change::Failed(Error::Reply(object.to_string())),
            Update::Deleted(object) => Change::Deleted(object),
            Update::Gone(key) => {
                let (namespace, name) = split_key(&key);
                Change::Deleted(json!({"metadata": {"namespace": namespace, "name": name}}))
            }
            Update::ListEnded => Change::ListEnded,
            Update::Failed(error) => Change::Failed(error),
        });
        changes.boxed()
    }
}
