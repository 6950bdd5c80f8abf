//! Reads single objects of a kind, with no rights beyond those that following it takes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kwok_api::object;
use kwok_client::{Client, Error, Lean, Request, Resource, Unreadable, WatchEvent};
use serde_json::Value;

/// How long the server gets to replay a change that it already has.
const REPLAY_TIME: Duration = Duration::from_secs(2);

pub(crate) struct Reader {
    client: Client,
    pub resource: Resource,
    /// Roles written for upstream KWOK need not allow `get`. A list of one does the same, but
    /// waits up to 100 ms for the apiserver's cache, so it comes second.
    may_get: AtomicBool,
}

impl Reader {
    pub(crate) fn new(client: Client, resource: Resource) -> Self {
        Self {
            client,
            resource,
            may_get: AtomicBool::new(true),
        }
    }

    /// The object as it is now, or `None` if there is none. One that cannot be parsed is a lasting error.
    pub(crate) async fn read(&self, namespace: &str, name: &str) -> Result<Option<Value>, Error> {
        if self.may_get.load(Ordering::Relaxed) {
            let get = Request::get(&self.resource, namespace, name);
            match self.client.send_raw(get).await {
                Ok(reply) => return parse(&reply).map(Some),
                Err(error) if error.is_not_found() => return Ok(None),
                Err(error) if error.code() == Some(403) => {
                    self.may_get.store(false, Ordering::Relaxed);
                }
                Err(error) => return Err(error),
            }
        }
        let reply = match self.client.send_raw(self.only(namespace, name)).await {
            Err(error) if error.is_not_found() => return Ok(None),
            reply => reply?,
        };
        let page: kwok_client::Page = serde_json::from_slice(&reply)?;
        let found = page.into_readable().next().transpose();
        found.map_err(|unreadable| Error::Unusable(unreadable.to_string()))
    }

    /// The version that followed this one, if the server still remembers it.
    pub(crate) async fn version_after(&self, known: &Value) -> Option<Value> {
        let list = self.only(object::namespace(known), object::name(known));
        let replay = async {
            let mut watch = self.client.watch(list, object::version(known)).await.ok()?;
            loop {
                if let WatchEvent::Modified(next) = watch.next::<Lean>().await.ok()?? {
                    return Some(Value::from(next));
                }
            }
        };
        let next = tokio::time::timeout(REPLAY_TIME, replay).await.ok()??;
        (object::uid(&next) == object::uid(known)).then_some(next)
    }

    fn only(&self, namespace: &str, name: &str) -> Request {
        Request::list(&self.resource, namespace).query("fieldSelector", named(name))
    }
}

/// The field selector for one name. Those of RBAC objects may hold any character.
pub(crate) fn named(name: &str) -> String {
    let escaped = name.replace('\\', "\\\\");
    let escaped = escaped.replace(',', "\\,").replace('=', "\\=");
    format!("metadata.name={escaped}")
}

/// A reply that was cut short is worth asking for again; a whole object that cannot be parsed is not.
fn parse(reply: &[u8]) -> Result<Value, Error> {
    serde_json::from_slice::<Lean>(reply)
        .map(Value::from)
        .map_err(|error| {
            let unreadable = Unreadable::of(&String::from_utf8_lossy(reply), &error);
            match unreadable.name.is_empty() {
                true => error.into(),
                false => Error::Unusable(unreadable.to_string()),
            }
        })
}
