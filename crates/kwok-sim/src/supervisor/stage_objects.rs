//! The cluster's Stage objects: compiles each, and says on it whether it works.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kwok_api::{Diagnostic, Document};
use kwok_client::{Change, PatchType, Request, Resource};
use kwok_engine::Stage;
use serde_json::{Value, json};

use super::Health;
use crate::clock::api_time;
use crate::context::Context;
use crate::object;

const CONDITION: &str = "Ready";

struct StageObject {
    object: Value,
    /// The stage and its warnings, or its error.
    compiled: Result<(Arc<Stage>, Vec<String>), String>,
    /// What we last said. Saying it once only keeps two simulators that disagree from fighting.
    said: Option<Verdict>,
}

#[derive(Clone, PartialEq)]
struct Verdict {
    status: &'static str,
    reason: &'static str,
    message: String,
}

pub(super) struct StageObjects {
    context: Arc<Context>,
    objects: BTreeMap<String, StageObject>,
    /// Those that the list under way has not shown yet; `None` between lists.
    unlisted: Option<BTreeSet<String>>,
    /// Each gives the name of its stage if the write has to be made again.
    writes: FuturesUnordered<BoxFuture<'static, Option<String>>>,
    said_unavailable: bool,
}

impl StageObjects {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            objects: BTreeMap::new(),
            unlisted: None,
            writes: FuturesUnordered::new(),
            said_unavailable: false,
        }
    }

    pub(super) fn stages(&self) -> impl Iterator<Item = Arc<Stage>> {
        self.objects
            .values()
            .filter_map(|known| Some(known.compiled.as_ref().ok()?.0.clone()))
    }

    /// Returns whether [`Self::stages`] is now as complete as it can be.
    pub(super) fn apply(&mut self, change: Change) -> bool {
        match change {
            Change::ListStarted => self.unlisted = Some(self.objects.keys().cloned().collect()),
            Change::Applied(object) => self.observe(object),
            Change::Deleted(object) => drop(self.objects.remove(object::meta(&object, "name"))),
            Change::ListEnded => {
                let gone = self.unlisted.take().unwrap_or_default();
                self.objects.retain(|name, _| !gone.contains(name));
            }
            Change::Failed(error) if matches!(error.code(), Some(403 | 404)) => {
                let expected = self.context.settings.stage_crd_comes_later && error.is_not_found();
                if !expected && !std::mem::replace(&mut self.said_unavailable, true) {
                    tracing::warn!(%error, "Cannot read Stage objects, and will keep trying; `kwokctl get manifests` has the CRD and RBAC");
                }
                return true;
            }
            Change::Failed(error) => {
                self.context
                    .stats
                    .complain("Cannot watch Stage objects", &error);
                return false;
            }
        }
        self.unlisted.is_none()
    }

    fn observe(&mut self, object: Value) {
        let name = object::meta(&object, "name").to_owned();
        if let Some(unlisted) = &mut self.unlisted {
            unlisted.remove(&name);
        }
        let unchanged = |known: &&mut StageObject| {
            known.object["spec"] == object["spec"]
                && object::uid(&known.object) == object::uid(&object)
        };
        if let Some(known) = self.objects.get_mut(&name).filter(unchanged) {
            known.object = object;
            return;
        }
        let compiled = match Stage::compile(&Document::from_value(
            object.clone(),
            format!("stage/{name}"),
        )) {
            Ok((stage, warnings)) => Ok((
                Arc::new(stage),
                warnings.iter().map(describe).collect::<Vec<_>>(),
            )),
            Err(error) => Err(describe(&error)),
        };
        match &compiled {
            Ok((_, warnings)) => warnings
                .iter()
                .for_each(|warning| tracing::warn!("{warning}")),
            Err(error) => tracing::error!("{error}"),
        }
        self.objects.insert(
            name,
            StageObject {
                object,
                compiled,
                said: None,
            },
        );
    }

    pub(super) fn write_statuses(&mut self, health: &Health) {
        for (name, known) in &mut self.objects {
            let Some(verdict) = known
                .verdict(health)
                .filter(|verdict| known.said.as_ref() != Some(verdict))
            else {
                continue;
            };
            known.said = Some(verdict.clone());
            let Some(patch) = known.status_patch(verdict, self.context.clock.now()) else {
                continue;
            };
            let request = Request::patch(&Resource::stages(), "", name, PatchType::Merge, &patch)
                .subresource("status");
            let (context, name) = (self.context.clone(), name.clone());
            let write = async move {
                let error = context
                    .stats
                    .count_write("Stage", context.client.send_raw(request).await)
                    .err()?;
                if !error.is_conflict() && !error.is_transient() {
                    tracing::warn!(stage = name, %error, "Cannot write a Stage's status");
                    return None;
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
                Some(name)
            };
            self.writes.push(write.boxed());
        }
    }

    /// Never returns while no write is under way.
    pub(super) async fn status_written(&mut self) {
        let Some(retry) = self.writes.next().await else {
            return std::future::pending().await;
        };
        if let Some(known) = retry.and_then(|name| self.objects.get_mut(&name)) {
            known.said = None;
        }
    }
}

impl StageObject {
    fn verdict(&self, health: &Health) -> Option<Verdict> {
        let (status, reason, message) = match &self.compiled {
            Err(error) => ("False", "CompileFailed", error.clone()),
            Ok((stage, warnings)) => match health.get(stage.resource())? {
                Err(error) => ("False", "KindNotWatched", error.clone()),
                Ok(()) if warnings.is_empty() => (
                    "True",
                    "Compiled",
                    format!("in force for {}", stage.resource()),
                ),
                Ok(()) => ("True", "CompiledWithWarnings", warnings.join("\n")),
            },
        };
        Some(Verdict {
            status,
            reason,
            message: message[..message.floor_char_boundary(4096)].to_owned(),
        })
    }

    /// `None` if the object says so already.
    fn status_patch(
        &self,
        Verdict {
            status,
            reason,
            message,
        }: Verdict,
        now: jiff::Timestamp,
    ) -> Option<Value> {
        let conditions = object::items(&self.object["status"]["conditions"]);
        let (ours, mut others): (Vec<_>, Vec<_>) = conditions
            .iter()
            .partition(|condition| condition["type"] == CONDITION);
        let unflipped = ours
            .into_iter()
            .find(|condition| condition["status"] == status);
        if unflipped.is_some_and(|condition| {
            condition["reason"] == reason && condition["message"] == message
        }) {
            return None;
        }
        let since = unflipped.map_or_else(
            || api_time(now).into(),
            |condition| condition["lastTransitionTime"].clone(),
        );
        let condition = json!({"type": CONDITION, "status": status, "reason": reason, "message": message, "lastTransitionTime": since});
        others.push(&condition);
        Some(
            json!({"metadata": {"resourceVersion": object::version(&self.object)}, "status": {"conditions": others}}),
        )
    }
}

fn describe(diagnostic: &Diagnostic) -> String {
    let hint = diagnostic
        .hint_text()
        .map(|hint| format!("; {hint}"))
        .unwrap_or_default();
    format!("{}{hint}", diagnostic.summary())
}
