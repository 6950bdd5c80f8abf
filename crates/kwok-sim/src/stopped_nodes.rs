//! With heartbeats off the controller manager cannot tell that a node has gone silent. This writes
//! what it would have, when it would have. Taints and evictions then follow as usual.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kwok_api::object::{self, condition};
use kwok_client::{Error, PatchType, Request, Resource};
use kwok_engine::kubelet;
use serde_json::{Value, json};

use crate::clock::api_time;
use crate::context::Context;
use crate::events::{Event, Source};
use crate::nodes::Management;
use crate::timers::Timers;

const CONDITIONS: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];
/// Not the kubelet model's, which must take these writes for another's.
const FIELD_MANAGER: &str = "node-controller";
const RETRY: Duration = Duration::from_secs(1);

/// Hears of every node that is stopped from this call on.
pub(crate) fn report(context: Arc<Context>) -> impl Future<Output = ()> {
    let work = (context.settings.not_ready_after).map(|grace| (grace, context.nodes.changes()));
    async move {
        let Some((grace, mut changes)) = work else {
            return;
        };
        let (context, clock) = (&*context, context.clock);
        let (mut timers, mut writes) = (Timers::default(), FuturesUnordered::new());
        let is_stopped = |name: &str| context.nodes.management(name) == Management::Stopped;
        loop {
            let has_room = writes.len() < context.settings.node_parallelism;
            tokio::select! {
                Some(name) = changes.recv() => match (is_stopped(&name), timers.due(&name)) {
                    (true, None) => timers.set(&name, clock.after(grace)),
                    (true, Some(_)) => {}
                    (false, _) => timers.cancel(&name),
                },
                () = clock.sleep_until(timers.earliest()), if has_room => {
                    if let Some((_, name)) = timers.pop_due(clock.now()) {
                        writes.push(async move { (mark_unknown(context, &name).await, name) });
                    }
                }
                Some((written, name)) = writes.next() => {
                    if let Err(error) = written && is_stopped(&name) {
                        if !error.is_conflict() {
                            context.stats.warn_retrying("Cannot report a stopped node", &error);
                        }
                        timers.set(&name, clock.after(RETRY));
                    }
                }
                else => return,
            }
        }
    }
}

async fn mark_unknown(context: &Context, name: &str) -> Result<(), Error> {
    let (client, now) = (&context.client, api_time(context.clock.now()));
    let node = client
        .send(Request::get(&Resource::nodes(), "", name))
        .await?;
    if !kubelet::is_stopped(&node) {
        return Ok(());
    }
    let unknown = CONDITIONS
        .into_iter()
        .filter(|kind| ["True", "False"].contains(&object::text(&condition(&node, kind)["status"])))
        .map(|kind| {
            json!({
                "type": kind,
                "status": "Unknown",
                "reason": "NodeStatusUnknown",
                "message": "Kubelet stopped posting node status.",
                "lastTransitionTime": now,
            })
        });
    let message = format!("Node {name} status is now: NodeNotReady");
    let (nodes, unknown) = (Resource::nodes(), unknown.collect());
    set_conditions(context, &nodes, &node, unknown, ("Normal", &message)).await?;

    let on_node = format!("spec.nodeName={name}");
    let pods = Request::list(&Resource::pods(), "").query("fieldSelector", on_node);
    let mut pages = client.pages(pods);
    while let Some(page) = pages.next().await? {
        for pod in page.into_readable().flatten().filter(object::is_ready) {
            let unready =
                vec![json!({"type": "Ready", "status": "False", "lastTransitionTime": now})];
            let event = ("Warning", "Node is not ready");
            set_conditions(context, &Resource::pods(), &pod, unready, event).await?;
        }
    }
    Ok(())
}

async fn set_conditions(
    context: &Context,
    resource: &Resource,
    object: &Value,
    conditions: Vec<Value>,
    (kind, message): (&str, &str),
) -> Result<(), Error> {
    if conditions.is_empty() {
        return Ok(());
    }
    let patch = json!({
        "metadata": {"resourceVersion": object::version(object)},
        "status": {"conditions": conditions},
    });
    let (namespace, name) = (object::namespace(object), object::name(object));
    let request = Request::patch(resource, namespace, name, PatchType::Strategic, &patch);
    let request = request.subresource("status").field_manager(FIELD_MANAGER);
    let reply = context.client.send_raw(request).await;
    context.stats.count_write(&resource.kind, reply)?;
    let event = Event {
        source: Source::Stage,
        kind: kind.to_owned(),
        reason: "NodeNotReady".to_owned(),
        message: message.to_owned(),
        field_path: String::new(),
        logged: false,
    };
    context.recorder.record(object, event);
    Ok(())
}
