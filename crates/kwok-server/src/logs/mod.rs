//! `kubectl logs`.

pub(crate) mod file;
mod life;
mod query;
pub(crate) mod record;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::header;
use kwok_api::pod_rules::{Log, LogsSpec};

use self::query::LogQuery;
use self::record::Record;
use crate::refusal::Refusal;
use crate::rules::container_entry;
use crate::shared::{Context, Pairs};
use crate::target::Pod;

/// A log, in batches of whatever could be read at once.
pub(crate) type Records = BoxStream<'static, Vec<Record>>;

container_entry!(Log, "Logs", "logs", LogsSpec.logs);

pub(crate) async fn handle(
    State(shared): Context,
    Path(path): Path<String>,
    Query(query): Pairs,
) -> Result<Response, Refusal> {
    let query = LogQuery::parse(&query, jiff::Timestamp::now()).map_err(Refusal::bad_request)?;
    let (pod, container) = Pod::find_container(&shared.client, &path).await?;
    let records = match shared
        .rules
        .logs
        .find(&pod.namespace, &pod.name, &container)
    {
        None => life::read(&shared.client, pod, container, &query)?,
        Some(rule) => {
            let (field, name) = if query.previous {
                ("previousLogsFile", rule.previous_logs_file)
            } else {
                ("logsFile", rule.logs_file)
            };
            if name.is_empty() {
                return Err(Refusal::bad_request(format!(
                    "the Logs rule for container {container:?} of pod {pod} has no {field}"
                )));
            }
            let log = file::LogFile::open(&name, query.tail).await?;
            if query.follow && !query.previous {
                log.follow()
            } else {
                log.read_to_end()
            }
        }
    };
    let text = print(records, query).map(Ok::<_, std::convert::Infallible>);
    Ok((
        [(header::CONTENT_TYPE, "text/plain")],
        Body::from_stream(text),
    )
        .into_response())
}

/// Applies the time filter, timestamps and the byte limit.
fn print(records: Records, query: LogQuery) -> impl futures::Stream<Item = Bytes> {
    stream::unfold(
        (records, query.limit_bytes, true),
        move |(mut records, room, mut at_line_start)| async move {
            if room == 0 {
                return None;
            }
            let mut text = Vec::new();
            for record in records
                .next()
                .await?
                .into_iter()
                .filter(|record| record.time >= query.since)
            {
                if query.timestamps && at_line_start {
                    text.extend(format!("{:.9} ", record.time).into_bytes());
                }
                at_line_start = record.text.ends_with(b"\n");
                text.extend(record.text);
            }
            text.truncate(room);
            let room = room - text.len();
            Some((text.into(), (records, room, at_line_start)))
        },
    )
}
