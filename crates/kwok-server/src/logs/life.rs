//! The log of a container that has no Logs rule: its simulated life, told from the pod's status.

use futures::stream::{self, StreamExt};
use jiff::Timestamp;
use kwok_api::object;
use kwok_client::{Client, Mirror, Request, Resource, Update};
use serde_json::Value;

use super::Records;
use super::query::LogQuery;
use super::record::Record;
use crate::refusal::Refusal;
use crate::target::{Pod, container_status};

pub(super) fn read(
    client: &Client,
    pod: Pod,
    container: String,
    query: &LogQuery,
) -> Result<Records, Refusal> {
    let status = container_status(&pod.object, &container);
    let state = if query.previous {
        Some(&status["lastState"])
            .filter(|state| state["terminated"].is_object())
            .ok_or_else(|| {
                Refusal::bad_request(format!(
                    "previous terminated container {container:?} in pod {:?} not found",
                    pod.name
                ))
            })?
    } else {
        latest_state(status)
    };
    let told = tell(&pod.object, &container, state);
    let first = told[told.len().saturating_sub(query.tail.unwrap_or(usize::MAX))..].to_vec();
    let first = stream::iter([first]);
    if !query.follow || state["terminated"].is_object() {
        return Ok(first.boxed());
    }
    Ok(first.chain(follow(client, pod, container, told)).boxed())
}

/// The state of the run that the log is of. While a container waits to restart, that is the last.
fn latest_state(status: &Value) -> &Value {
    let waits_to_restart =
        status["state"]["waiting"].is_object() && status["lastState"]["terminated"].is_object();
    &status[if waits_to_restart {
        "lastState"
    } else {
        "state"
    }]
}

/// The lines that come after `told`, until the run ends or the pod goes.
fn follow(client: &Client, pod: Pod, container: String, told: Vec<Record>) -> Records {
    let list = Request::list(&Resource::pods(), &pod.namespace)
        .query("fieldSelector", format!("metadata.name={}", pod.name));
    let restarts = container_status(&pod.object, &container)["restartCount"]
        .as_u64()
        .unwrap_or(0);
    let uid = pod.object["metadata"]["uid"].clone();
    let (mut mirror, key) = (
        Mirror::default(),
        object::join_key(&pod.namespace, &pod.name),
    );
    let versions = client
        .updates::<Value>(list)
        .flat_map(move |update| stream::iter(mirror.apply(update, [&key])))
        .filter_map(move |update| {
            std::future::ready(match update {
                Update::Applied(pod) => Some(Some(pod).filter(|pod| pod["metadata"]["uid"] == uid)),
                Update::Deleted(_) | Update::Gone(_) | Update::Unreadable(_) => Some(None),
                Update::ListStarted | Update::ListEnded | Update::Failed(_) => None,
            })
        });
    stream::unfold(
        Some((versions.boxed(), container, told)),
        move |following| async move {
            let (mut versions, container, told) = following?;
            let pod = versions.next().await??;
            let status = container_status(&pod, &container);
            let restarted = status["restartCount"].as_u64().unwrap_or(0) > restarts;
            let state = if restarted {
                &status["lastState"]
            } else {
                latest_state(status)
            };
            let over = restarted || state["terminated"].is_object();
            let story = tell(&pod, &container, state);
            let news = story
                .iter()
                .filter(|line| told.iter().all(|old| old.text != line.text))
                .cloned()
                .collect();
            Some((news, (!over).then_some((versions, container, story))))
        },
    )
    .boxed()
}

fn tell(pod: &Value, container: &str, state: &Value) -> Vec<Record> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let time = |value: &Value| {
        value
            .as_str()
            .and_then(|time| time.parse::<Timestamp>().ok())
    };
    let accepted = time(&pod["status"]["startTime"])
        .or(time(&pod["metadata"]["creationTimestamp"]))
        .unwrap_or_default();
    let line = |at: &Value, words: String| Record {
        time: time(at).unwrap_or(accepted),
        is_stderr: false,
        text: format!("{words}\n").into_bytes(),
    };
    let (name, node) = (
        text(&pod["metadata"]["name"]),
        text(&pod["spec"]["nodeName"]),
    );
    let mut lines = vec![line(
        &Value::Null,
        format!("pod {name} is simulated on node {node}; a Logs rule can give it a real log"),
    )];
    let ended = &state["terminated"];
    let started = &state.get("running").unwrap_or(ended)["startedAt"];
    if started.is_string() {
        let image = text(&container_status(pod, container)["image"]);
        lines.push(line(
            started,
            format!("container {container} started from image {image}"),
        ));
    }
    if ended.is_object() {
        let (code, reason) = (&ended["exitCode"], text(&ended["reason"]));
        lines.push(line(
            &ended["finishedAt"],
            format!("container {container} exited with code {code} ({reason})"),
        ));
    } else if !started.is_string() {
        let reason = state["waiting"]["reason"]
            .as_str()
            .unwrap_or("no status yet");
        lines.push(line(
            &Value::Null,
            format!("container {container} is waiting to start ({reason})"),
        ));
    }
    lines
}
