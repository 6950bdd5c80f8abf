//! `kubectl attach`: follows a log file from its end.

use axum::extract::{Path, Query, Request, State};
use axum::response::Response;
use futures::StreamExt;
use kwok_api::pod_rules::{Attach, AttachSpec};

use crate::logs::file::LogFile;
use crate::refusal::Refusal;
use crate::rules::container_entry;
use crate::shared::{Context, Pairs};
use crate::streams::command::{self, Console, Ending, Wanted};
use crate::target::Pod;

container_entry!(Attach, "Attach", "attaches", AttachSpec.attaches);

pub(crate) async fn handle(
    State(shared): Context,
    Path(path): Path<String>,
    Query(query): Pairs,
    request: Request,
) -> Result<Response, Refusal> {
    let wanted = Wanted::parse(&query)?;
    let (pod, container) = Pod::find_container(&shared.client, &path).await?;
    let rule = shared
        .rules
        .attaches
        .find(&pod.namespace, &pod.name, &container);
    let rule = rule
        .filter(|rule| !rule.logs_file.is_empty())
        .ok_or_else(|| {
            Refusal::bad_request(pod.lacks_rule("Attach", &format!("container {container:?}")))
        })?;
    let log = LogFile::open(&rule.logs_file, Some(0)).await?;
    command::serve(&shared.sessions, request, wanted, |console| {
        relay(log, console)
    })
}

async fn relay(log: LogFile, console: Console) -> Ending {
    // Input that nobody reads would back up and hide the client's leaving.
    let Console {
        stdin,
        sizes,
        stdout,
        stderr,
        tty,
    } = console;
    drop((stdin, sizes));
    let mut batches = log.follow();
    while let Some(batch) = batches.next().await {
        for mut record in batch {
            // The client's terminal is raw, and no terminal on this side adds the carriage return.
            if tty && record.text.ends_with(b"\n") && !record.text.ends_with(b"\r\n") {
                record.text.insert(record.text.len() - 1, b'\r');
            }
            if let Some(output) = if record.is_stderr && !tty {
                &stderr
            } else {
                &stdout
            } {
                output.send(record.text).await;
            }
        }
    }
    Err("the simulator can no longer read the log file".to_owned())
}
