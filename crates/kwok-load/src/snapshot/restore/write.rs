//! The requests that put one saved object into a cluster.

use kwok_api::object::{self, items, remove};
use kwok_client::{Client, Error, PatchType, Request, Resource};
use serde_json::{Value, json};

use super::{compare, prepare};
use crate::FIELD_MANAGER;
use crate::snapshot::format::type_of;

pub(super) struct Writer<'a> {
    pub(super) client: &'a Client,
    pub(super) resource: &'a Resource,
    pub(super) namespace: &'a str,
    pub(super) name: &'a str,
    pub(super) has_status: bool,
}

impl Writer<'_> {
    pub(super) async fn read(&self) -> Result<Option<Value>, Error> {
        match self
            .send(Request::get(self.resource, self.namespace, self.name))
            .await
        {
            Err(error) if error.is_not_found() => Ok(None),
            reply => reply.map(Some),
        }
    }

    pub(super) async fn create(&self, saved: &Value) -> Result<Value, Error> {
        self.write(self.creation(saved), FIELD_MANAGER).await
    }

    /// What a creation would give. The server looks for the name last, after every other check.
    pub(super) async fn try_create(&self, saved: &Value) -> Result<Value, Error> {
        self.write(self.creation(saved).query("dryRun", "All"), FIELD_MANAGER)
            .await
    }

    fn creation(&self, saved: &Value) -> Request {
        Request::create(self.resource, self.namespace, &prepare::creatable(saved))
    }

    /// Writes all but what [`Self::finish`] does.
    pub(super) async fn update(&self, saved: &Value, live: &Value) -> Result<Value, Error> {
        let mut body = prepare::writable(saved);
        body["metadata"]["resourceVersion"] = object::version(live).into();
        if type_of(saved) == ("", "Pod") && body["spec"].is_object() {
            body["spec"]["ephemeralContainers"] = live["spec"]["ephemeralContainers"].clone();
        }
        self.put("", &body, FIELD_MANAGER).await
    }

    /// Writes what a create or an update leaves out. Gives the object, and how its status had to change.
    pub(super) async fn finish(
        &self,
        saved: &Value,
        mut live: Value,
    ) -> Result<(Value, Option<&'static str>), Error> {
        let kind = type_of(saved);
        let debuggers = &saved["spec"]["ephemeralContainers"];
        let is_silent = debuggers.is_null() && object::uid(saved).is_empty();
        if kind == ("", "Pod")
            && !is_silent
            && items(&live["spec"]["ephemeralContainers"]) != items(debuggers)
        {
            live["spec"]["ephemeralContainers"] = debuggers.clone();
            live = self
                .put("ephemeralcontainers", &live, FIELD_MANAGER)
                .await?;
        }
        let labels = &saved["metadata"]["labels"];
        let lacks_label = |(key, _): (&String, &Value)| live["metadata"]["labels"][key].is_null();
        if kind == ("batch", "Job") && labels.as_object().into_iter().flatten().any(lacks_label) {
            live["metadata"]["labels"] = labels.clone();
            live = self.put("", &live, FIELD_MANAGER).await?;
        }
        let mut change = None;
        if let Some(status) = compare::status_to_write(saved, &live).filter(|_| self.has_status) {
            (live, change) = self.put_status(saved, live, status).await?;
        }
        Ok((live, change))
    }

    async fn put_status(
        &self,
        saved: &Value,
        mut body: Value,
        status: Value,
    ) -> Result<(Value, Option<&'static str>), Error> {
        body["status"] = status;
        // Left out, they stay as they are, and the request is half the size.
        remove(&mut body, "/metadata", "managedFields");
        let manager = prepare::status_manager(saved);
        match self.put("status", &body, manager).await {
            Err(error) if error.code() == Some(422) && type_of(saved) == ("batch", "Job") => {
                let change = prepare::job_for_other_version(&mut body).ok_or(error.clone())?;
                let reply = self.put("status", &body, manager).await;
                Ok((reply.map_err(|_| error)?, Some(change)))
            }
            reply => Ok((reply?, None)),
        }
    }

    /// Gives fields back to those who applied them, or their next apply would conflict with the restore.
    pub(super) async fn return_fields(&self, saved: &Value, mut live: Value) -> Result<(), Error> {
        if prepare::was_applied(saved) {
            live["metadata"]["managedFields"] = saved["metadata"]["managedFields"].clone();
            self.put("", &live, FIELD_MANAGER).await?;
        }
        Ok(())
    }

    /// Deletes the object that has this UID, and never a namesake.
    pub(super) async fn delete(&self, uid: &str, mut options: Value) -> Result<(), Error> {
        options["preconditions"] = json!({"uid": uid});
        let request = Request::delete(self.resource, self.namespace, self.name).json(&options);
        unless_gone(self.send(request).await.map(drop))
    }

    /// Deletes `live` at once, whatever holds it: the controllers that would let go are paused.
    pub(super) async fn remove_now(&self, live: &Value) -> Result<(), Error> {
        let uid = object::uid(live);
        let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
        self.delete(uid, options).await?;
        let patch = json!({"metadata": {"uid": uid, "finalizers": null}});
        let patch = Request::patch(
            self.resource,
            self.namespace,
            self.name,
            PatchType::Merge,
            &patch,
        );
        unless_gone(self.send(patch).await.map(drop))?;
        if type_of(live) == ("", "Namespace") {
            let released = json!({"metadata": {"name": self.name, "uid": uid}, "spec": {}});
            unless_gone(
                self.put("finalize", &released, FIELD_MANAGER)
                    .await
                    .map(drop),
            )?;
        }
        Ok(())
    }

    async fn put(&self, subresource: &str, body: &Value, manager: &str) -> Result<Value, Error> {
        let request = Request::update(self.resource, self.namespace, self.name, body);
        self.write(request.subresource(subresource), manager).await
    }

    /// The snapshot may be from a newer Kubernetes, with fields that this one does not know.
    async fn write(&self, request: Request, manager: &str) -> Result<Value, Error> {
        self.send(
            request
                .field_manager(manager)
                .query("fieldValidation", "Ignore"),
        )
        .await
    }

    async fn send(&self, request: Request) -> Result<Value, Error> {
        Ok(serde_json::from_slice(
            &self.client.send_retrying(request).await?,
        )?)
    }
}

fn unless_gone(result: Result<(), Error>) -> Result<(), Error> {
    result.or_else(|error| error.is_not_found().then_some(()).ok_or(error))
}
