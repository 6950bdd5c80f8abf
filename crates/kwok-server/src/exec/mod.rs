//! `kubectl exec`: runs the client's command on the simulator's host.

pub(crate) mod process;
mod terminal;

use axum::extract::{Path, Query, Request, State};
use axum::response::Response;
use kwok_api::pod_rules::{Exec, ExecSpec};

use self::process::Launch;
use crate::refusal::Refusal;
use crate::rules::container_entry;
use crate::shared::{Context, Pairs};
use crate::streams::command::{self, Console, Wanted};
use crate::target::Pod;

container_entry!(Exec, "Exec", "execs", ExecSpec.execs);

pub(crate) async fn handle(
    State(shared): Context,
    Path(path): Path<String>,
    Query(query): Pairs,
    request: Request,
) -> Result<Response, Refusal> {
    let wanted = Wanted::parse(&query)?;
    let (pod, container) = Pod::find_container(&shared.client, &path).await?;
    let what = format!("container {container:?}");
    let rule = shared
        .rules
        .execs
        .find(&pod.namespace, &pod.name, &container);
    let local = rule.ok_or_else(|| Refusal::bad_request(pod.lacks_rule("Exec", &what)))?.local.ok_or_else(|| {
        Refusal::bad_request(format!("the Exec rule for {what} of pod {pod} has no `local`; `local: {{}}` allows commands"))
    })?;
    let words = query
        .into_iter()
        .filter(|(key, _)| key == "command")
        .map(|(_, word)| word);
    let launch = Launch::new(words, local)
        .ok_or_else(|| Refusal::bad_request("the request names no command"))?;
    command::serve(&shared.sessions, request, wanted, |console| async {
        if console.tty {
            return terminal::run(launch, console).await;
        }
        let Console {
            stdin,
            stdout,
            stderr,
            ..
        } = console;
        launch
            .with_pipes([stdin.is_some(), stdout.is_some(), stderr.is_some()])?
            .pipe(stdin, stdout, stderr)
            .await
    })
}
