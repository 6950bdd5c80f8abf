//! The cluster's Stage objects: compiles each, and says on it whether it works.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kwok_api::{Diagnostic, Document, object};
use kwok_client::{Mirror, MissingRight, PatchType, Request, Resource, Update};
use kwok_engine::Stage;
use serde_json::{Value, json};

use super::Health;
use crate::clock::api_time;
use crate::context::Context;

const CONDITION: &str = "Ready";

/// The stage and its warnings, or its error, as its condition words them.
type Compiled = Result<(Arc<Stage>, Vec<String>), String>;

struct StageObject {
    object: Value,
    compiled: Compiled,
    /// What we last said. Saying it once only keeps two simulators that disagree from fighting.
    said: Option<Condition>,
}

#[derive(Clone, PartialEq)]
struct Condition {
    status: &'static str,
    reason: &'static str,
    message: String,
}

pub(super) struct StageObjects {
    context: Arc<Context>,
    objects: BTreeMap<String, StageObject>,
    mirror: Mirror,
    /// Each gives the name of its stage if the write has to be made again.
    writes: FuturesUnordered<BoxFuture<'static, Option<String>>>,
    said_unavailable: bool,
}

impl StageObjects {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            objects: BTreeMap::new(),
            mirror: Mirror::default(),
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
    pub(super) fn apply(&mut self, update: Update) -> bool {
        for update in self.mirror.apply(update, self.objects.keys()) {
            match update {
                Update::ListStarted | Update::ListEnded => {}
                Update::Applied(object) => self.observe(object, compile),
                Update::Unreadable(stage) => {
                    // Enough of it to say on it what is wrong.
                    let metadata = json!({"name": stage.name, "uid": stage.uid, "resourceVersion": stage.version});
                    self.observe(json!({"metadata": metadata}), |_| Err(stage.to_string()));
                }
                Update::Deleted(object) => drop(self.objects.remove(object::name(&object))),
                Update::Gone(name) => drop(self.objects.remove(&name)),
                Update::Failed(error) => return self.watch_failed(&error),
            }
        }
        !self.mirror.is_listing()
    }

    /// Returns whether there are no Stage objects to wait for.
    fn watch_failed(&mut self, error: &kwok_client::Error) -> bool {
        let expected = self.context.settings.stage_crd_comes_later;
        if !error.is_not_found() {
            let stats = &self.context.stats;
            stats.warn_retrying("Cannot watch Stage objects", error);
        } else if !expected && !std::mem::replace(&mut self.said_unavailable, true) {
            tracing::warn!(%error, "Cannot read Stage objects, and will keep trying; `kwokctl get manifests` has the CRD");
        }
        matches!(error.code(), Some(403 | 404))
    }

    fn observe(&mut self, object: Value, compile: impl FnOnce(&Value) -> Compiled) {
        let name = object::name(&object).to_owned();
        let unchanged = |known: &&mut StageObject| {
            known.object["spec"] == object["spec"]
                && object::uid(&known.object) == object::uid(&object)
        };
        if let Some(known) = self.objects.get_mut(&name).filter(unchanged) {
            known.object = object;
            return;
        }
        let compiled = compile(&object);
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
            let Some(condition) = known
                .condition(health)
                .filter(|condition| known.said.as_ref() != Some(condition))
            else {
                continue;
            };
            known.said = Some(condition.clone());
            let Some(patch) = known.status_patch(condition, self.context.clock.now()) else {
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
                if let Some(right) = MissingRight::named_in(&error.to_string()) {
                    let what = "Stage objects are in force, but get no status";
                    context.stats.name_missing_right(what, &right);
                    return None;
                } else if !error.is_conflict() && !error.is_transient() {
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
    fn condition(&self, health: &Health) -> Option<Condition> {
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
        Some(Condition {
            status,
            reason,
            message: message[..message.floor_char_boundary(4096)].to_owned(),
        })
    }

    /// `None` if the object says so already.
    fn status_patch(
        &self,
        Condition {
            status,
            reason,
            message,
        }: Condition,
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

fn compile(object: &Value) -> Compiled {
    let origin = format!("stage/{}", object::name(object));
    let (stage, warnings) = Stage::compile(&Document::from_value(object.clone(), origin))
        .map_err(|error| describe(&error))?;
    Ok((Arc::new(stage), warnings.iter().map(describe).collect()))
}

fn describe(diagnostic: &Diagnostic) -> String {
    let hint = diagnostic
        .hint_text()
        .map(|hint| format!("; {hint}"))
        .unwrap_or_default();
    format!("{}{hint}", diagnostic.summary())
}
