//! The requests that put one stored object into a cluster.

use kwok_client::{Client, Request, Resource};
use serde_json::{Value, json};

use super::uids::{self, Place};
use super::{REDACTED, prepare, type_of};
use crate::{Error, FIELD_MANAGER, items, text};

/// The apiserver's own controllers write to some objects even while the others are paused.
const CONFLICT_RETRIES: u32 = 5;

/// What to do about an object of the same name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Existing {
    Update,
    Keep,
}

pub(super) struct Writer<'a> {
    pub(super) client: &'a Client,
    pub(super) resource: &'a Resource,
    pub(super) namespace: &'a str,
    pub(super) name: &'a str,
    pub(super) has_status: bool,
}

pub(super) struct Written {
    pub(super) uid: String,
    /// An object of this name was there, and is untouched.
    pub(super) kept: bool,
    pub(super) change: Option<&'static str>,
}

impl Writer<'_> {
    pub(super) async fn put(
        &self,
        mut stored: Value,
        existing: Existing,
    ) -> Result<Written, Error> {
        loop {
            match self.put_once(&mut stored, existing).await {
                Err(error) if prepare::unquote(&mut stored, &error.to_string()) => {}
                result => return result,
            }
        }
    }

    async fn put_once(&self, stored: &mut Value, existing: Existing) -> Result<Written, Error> {
        let mut body = prepare::creatable(stored);
        let mut created = self.create(&body).await;
        let mut change = None;
        if type_of(stored) == ("", "Service")
            && created
                .as_ref()
                .is_err_and(|error| error.code() == Some(422))
        {
            // The server tries to allocate before it looks for the name, so ask about that first.
            match self.send(self.get()).await {
                Ok(live) => return self.meet(stored, &live, existing).await,
                Err(_) if prepare::release_allocations(&mut body) => {
                    change = Some(
                        "its address or node port is taken or out of range here, so it has a new one",
                    );
                    created = self.create(&body).await;
                }
                Err(_) => {}
            }
        }
        let live = match created {
            Ok(live) => live,
            // Admission, such as a full quota, also comes before the look for the name.
            Err(error) if matches!(error.code(), Some(403 | 409)) => {
                let live = self.send(self.get()).await.map_err(|_| error)?;
                return self.meet(stored, &live, existing).await;
            }
            Err(error) => return Err(error.into()),
        };
        let uid = adopt_uid(stored, &live);
        match self.finish(stored, live).await {
            Err(error) if error.is_conflict() => self.update(stored).await?,
            finished => finished?,
        }
        Ok(Written {
            uid,
            kept: false,
            change,
        })
    }

    async fn meet(
        &self,
        stored: &mut Value,
        live: &Value,
        existing: Existing,
    ) -> Result<Written, Error> {
        let is_redacted = stored["metadata"]["annotations"][REDACTED] == "true";
        let is_our_definition =
            self.resource == &Resource::crds() && self.name.ends_with(".kwok.x-k8s.io");
        let kept = existing == Existing::Keep || is_redacted || is_our_definition;
        if !kept {
            self.update(stored).await?;
        }
        Ok(Written {
            uid: text(&live["metadata"]["uid"]).to_owned(),
            kept,
            change: None,
        })
    }

    /// Makes an existing object what `stored` is.
    pub(super) async fn update(&self, stored: &mut Value) -> Result<(), Error> {
        let mut attempt = 0;
        loop {
            let live = self.send(self.get()).await?;
            adopt_uid(stored, &live);
            let mut body = prepare::writable(stored);
            body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            if type_of(stored) == ("", "Service")
                && live["spec"]["clusterIP"] != stored["spec"]["clusterIP"]
            {
                prepare::release_allocations(&mut body);
            }
            let write = async {
                self.finish(stored, self.replace("", &body, FIELD_MANAGER).await?)
                    .await
            };
            match write.await {
                Err(error) if error.is_conflict() && attempt < CONFLICT_RETRIES => attempt += 1,
                result => return Ok(result?),
            }
        }
    }

    pub(super) async fn delete(&self, grace: Value) -> Result<(), Error> {
        let request = Request::delete(self.resource, self.namespace, self.name);
        match self
            .client
            .send_retrying(request.json(&json!({"gracePeriodSeconds": grace})))
            .await
        {
            Err(error) if !error.is_not_found() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Writes what a create or an update leaves out.
    async fn finish(&self, stored: &Value, mut live: Value) -> Result<(), kwok_client::Error> {
        let kind = type_of(stored);
        let debuggers = &stored["spec"]["ephemeralContainers"];
        if kind == ("", "Pod")
            && !items(debuggers).is_empty()
            && live["spec"]["ephemeralContainers"] != *debuggers
        {
            live["spec"]["ephemeralContainers"] = debuggers.clone();
            live = self
                .replace("ephemeralcontainers", &live, FIELD_MANAGER)
                .await?;
        }
        let labels = &stored["metadata"]["labels"];
        let lacks_label = |(key, _): (&String, &Value)| live["metadata"]["labels"][key].is_null();
        if kind == ("batch", "Job") && labels.as_object().into_iter().flatten().any(lacks_label) {
            live["metadata"]["labels"] = labels.clone();
            live = self.replace("", &live, FIELD_MANAGER).await?;
        }
        let status = prepare::status(stored, &live["metadata"]["generation"]);
        let is_the_servers = matches!(
            kind,
            ("", "Namespace") | ("apiextensions.k8s.io" | "apiregistration.k8s.io", _)
        );
        let says_something = status.as_object().is_some_and(|fields| !fields.is_empty());
        if self.has_status && !is_the_servers && says_something && status != live["status"] {
            live["status"] = status;
            // Left out, they stay as they are, and the request is half the size.
            crate::remove(&mut live, "/metadata", "managedFields");
            live = self
                .replace("status", &live, prepare::status_manager(stored))
                .await?;
        }
        if prepare::was_applied(stored) {
            live["metadata"]["managedFields"] = stored["metadata"]["managedFields"].clone();
            self.replace("", &live, FIELD_MANAGER).await?;
        }
        Ok(())
    }

    fn get(&self) -> Request {
        Request::get(self.resource, self.namespace, self.name)
    }

    async fn create(&self, body: &Value) -> Result<Value, kwok_client::Error> {
        self.write(
            Request::create(self.resource, self.namespace, body),
            FIELD_MANAGER,
        )
        .await
    }

    async fn replace(
        &self,
        subresource: &str,
        body: &Value,
        manager: &str,
    ) -> Result<Value, kwok_client::Error> {
        let request = Request::update(self.resource, self.namespace, self.name, body);
        self.write(request.subresource(subresource), manager).await
    }

    /// The snapshot may be from a newer Kubernetes, with fields that this one does not know.
    async fn write(&self, request: Request, manager: &str) -> Result<Value, kwok_client::Error> {
        self.send(
            request
                .field_manager(manager)
                .query("fieldValidation", "Ignore"),
        )
        .await
    }

    async fn send(&self, request: Request) -> Result<Value, kwok_client::Error> {
        Ok(serde_json::from_slice(
            &self.client.send_retrying(request).await?,
        )?)
    }
}

/// Rewrites the places where `stored` names itself, and returns its UID here.
fn adopt_uid(stored: &mut Value, live: &Value) -> String {
    let (old, new) = (
        text(&stored["metadata"]["uid"]).to_owned(),
        text(&live["metadata"]["uid"]),
    );
    let keeps_labels = stored["spec"]["manualSelector"] == true;
    uids::visit(stored, &mut |uid, place| {
        if *uid == old && !old.is_empty() && !(keeps_labels && place == Place::JobLabel) {
            new.clone_into(uid);
        }
    });
    new.to_owned()
}
