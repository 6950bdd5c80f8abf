//! The steps and requests that agents have in common.

use kwok_api::object;
use kwok_client::{Error, Request, Resource};
use kwok_engine::kubelet::STAGE_FIELD_MANAGER;
use kwok_engine::{Patch, PatchType};
use serde_json::Value;

use crate::context::Context;
use crate::events::{Event, Source};
use crate::play::{Step, Write};

/// A merge patch of the play's own object.
pub(super) fn patch(body: Value) -> Step {
    patch_as(PatchType::Merge, None, body)
}

pub(super) fn patch_status(body: Value) -> Step {
    patch_as(PatchType::Merge, Some("status"), body)
}

pub(super) fn patch_as(r#type: PatchType, subresource: Option<&str>, body: Value) -> Step {
    Step::Write(Write::Patch(Patch {
        r#type,
        body,
        subresource: subresource.map(str::to_owned),
        user: None,
    }))
}

/// `kind` is `Normal` or `Warning`.
pub(super) fn event(kind: &str, reason: &str, message: String) -> Step {
    Step::Event(Event {
        source: Source::Stage,
        kind: kind.to_owned(),
        reason: reason.to_owned(),
        message,
        field_path: String::new(),
        logged: false,
    })
}

/// A cluster-scoped object, or `None` if there is none.
pub(super) async fn get(
    context: &Context,
    resource: &Resource,
    name: &str,
) -> Result<Option<Value>, Error> {
    served(
        context
            .client
            .send_lean(Request::get(resource, "", name))
            .await,
    )
}

/// Lists the objects that are bound to a node.
pub(super) fn on_node(resource: &Resource, node: &Value) -> Request {
    let selector = format!("spec.nodeName={}", object::name(node));
    Request::list(resource, "").query("fieldSelector", selector)
}

/// `None` if the cluster does not serve the kind.
pub(super) async fn list(context: &Context, list: Request) -> Result<Option<Vec<Value>>, Error> {
    served(context.client.list(list).await)
}

/// The list as the apiserver's cache has it, since etcd would read every other node's objects too.
pub(super) fn cached(list: Request) -> Request {
    list.query("resourceVersion", 0)
}

/// Writes another object. False if it is gone, or was made already.
pub(super) async fn write(context: &Context, kind: &str, request: Request) -> Result<bool, Error> {
    let reply = context
        .client
        .send_raw(request.field_manager(STAGE_FIELD_MANAGER));
    match context.stats.count_write(kind, reply.await) {
        Err(error) if !error.is_not_found() && !error.is_already_exists() => Err(error),
        reply => Ok(reply.is_ok()),
    }
}

/// A merge patch of another object.
pub(super) async fn merge(
    context: &Context,
    resource: &Resource,
    other: &Value,
    body: &Value,
) -> Result<(), Error> {
    let (namespace, name) = (object::namespace(other), object::name(other));
    let request = Request::patch(
        resource,
        namespace,
        name,
        kwok_client::PatchType::Merge,
        body,
    );
    write(context, &resource.kind, request).await.map(drop)
}

fn served<T>(reply: Result<T, Error>) -> Result<Option<T>, Error> {
    match reply {
        Err(error) if error.is_not_found() => Ok(None),
        reply => reply.map(Some),
    }
}
