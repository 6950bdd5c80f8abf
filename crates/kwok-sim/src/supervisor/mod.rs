//! Keeps one controller running for each kind that has stages, as the stages change.

mod stage_objects;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kwok_client::{Backoff, Request, Resource, Update};
use kwok_engine::{InForce, ResourceRef, StageSet};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use self::stage_objects::StageObjects;
use crate::agents;
use crate::context::Context;
use crate::controller::{Command, Controller, HealthReports};
use crate::explain::Explanation;
use crate::kinds;
use crate::readiness::{Pending, Readiness};

const DISCOVERY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));

pub(crate) type Question = (Value, oneshot::Sender<Explanation>);

/// Whether each kind can be watched; absent until that is known.
type Health = BTreeMap<ResourceRef, Result<(), String>>;

struct Running {
    stages: StageSet,
    commands: mpsc::UnboundedSender<Command>,
}

pub(crate) struct Supervisor {
    pub context: Arc<Context>,
    /// From files and built-in sets.
    pub fixed: InForce,
    pub watch_stage_objects: bool,
    pub readiness: Readiness,
    pub rng: StdRng,
}

impl Supervisor {
    /// Ends after `stop`, once the plays under way have finished. Fails only if a controller panics.
    pub(crate) async fn run(
        mut self,
        starting: Pending,
        mut questions: mpsc::Receiver<Question>,
        stop: CancellationToken,
    ) -> Result<(), JoinError> {
        let mut starting = Some(starting);
        let mut running = BTreeMap::new();
        let mut tasks = JoinSet::new();
        let mut health = Health::new();
        let (health_sender, mut health_reports) = mpsc::unbounded_channel();
        let mut objects = StageObjects::new(self.context.clone());
        let mut changes = match self.watch_stage_objects {
            true => self
                .context
                .client
                .updates(Request::list(&Resource::stages(), "")),
            false => futures::stream::iter([Update::ListEnded])
                .chain(futures::stream::pending())
                .boxed(),
        };
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(ended) = tasks.join_next() => ended?,
                Some((kind, state)) = health_reports.recv() => drop(health.insert(kind, state)),
                Some((object, reply)) = questions.recv() => answer(&running, &health, object, reply),
                Some(change) = changes.next() => {
                    // Starting before the Stage objects are known would let the defaults overtake them.
                    if objects.apply(change) {
                        let stages = self.fixed.clone().with(objects.stages());
                        self.adjust(&stages, &mut running, &mut tasks, &health_sender);
                        health.retain(|kind, _| running.contains_key(kind));
                        drop(starting.take());
                    }
                }
                () = objects.status_written() => {}
            }
            objects.write_statuses(&health);
        }
        drop(running);
        while let Some(ended) = tasks.join_next().await {
            ended?;
        }
        Ok(())
    }

    fn adjust(
        &mut self,
        stages: &InForce,
        running: &mut BTreeMap<ResourceRef, Running>,
        tasks: &mut JoinSet<()>,
        health: &HealthReports,
    ) {
        let mut wanted = stages.by_kind();
        for resource in kinds::essential() {
            let kind = ResourceRef::new(&resource.api_version, &resource.kind);
            wanted.entry(kind).or_default();
        }
        for kind in agents::kinds(&self.context.settings) {
            wanted.entry(kind).or_default();
        }
        running.retain(|kind, _| wanted.contains_key(kind));
        for (kind, stages) in wanted {
            let hashes = |set: &StageSet| {
                set.stages()
                    .iter()
                    .map(|stage| stage.content_hash())
                    .collect::<Vec<_>>()
            };
            if running
                .get(&kind)
                .is_some_and(|running| hashes(&running.stages) == hashes(&stages))
            {
                continue;
            }
            let names: Vec<_> = stages.stages().iter().map(|stage| stage.name()).collect();
            tracing::info!(%kind, stages = names.join(","), "Stages in force");
            if let Some(running) = running.get_mut(&kind) {
                running.stages = stages.clone();
                let _ = running.commands.send(Command::Stages(stages));
                continue;
            }
            let (sender, mut commands) = mpsc::unbounded_channel();
            running.insert(
                kind.clone(),
                Running {
                    stages: stages.clone(),
                    commands: sender,
                },
            );
            // A kind that may never be served must not keep the simulator from being ready.
            let first_list = if essential(&kind).is_some() {
                self.readiness.pending()
            } else {
                Readiness::default().pending()
            };
            let (context, health, rng) = (
                self.context.clone(),
                health.clone(),
                StdRng::from_rng(&mut self.rng),
            );
            tasks.spawn(async move {
                let mut stages = stages;
                let mut resolving = std::pin::pin!(resolve(&context, &kind, &health));
                let resource = loop {
                    tokio::select! {
                        biased;
                        resource = &mut resolving => break resource,
                        command = commands.recv() => match command {
                            None => return,
                            Some(Command::Stages(newer)) => stages = newer,
                            Some(Command::Explain(..)) => {}
                        },
                    }
                };
                Controller::new(context.clone(), resource, stages, rng, first_list)
                    .run(commands, health.clone())
                    .await;
            });
        }
    }
}

fn answer(
    running: &BTreeMap<ResourceRef, Running>,
    health: &Health,
    object: Value,
    reply: oneshot::Sender<Explanation>,
) {
    let kind = ResourceRef::of(&object);
    let reason = match (running.get(&kind), health.get(&kind)) {
        (None, _) => format!("no stage in force is for {kind}"),
        (Some(_), Some(Err(error))) => error.clone(),
        (Some(running), _) => return drop(running.commands.send(Command::Explain(object, reply))),
    };
    let _ = reply.send(Explanation::unmanaged(reason));
}

fn essential(kind: &ResourceRef) -> Option<Resource> {
    let mut essential = kinds::essential().into_iter();
    essential.find(|known| known.api_version == kind.api_version && known.kind == kind.kind)
}

/// Waits until the server serves the kind, since its CRD may be installed after its stages.
async fn resolve(context: &Context, kind: &ResourceRef, health: &HealthReports) -> Resource {
    if let Some(resource) = essential(kind) {
        return resource;
    }
    let mut reported = false;
    let mut failures = 0;
    loop {
        match context.client.resolve(&kind.api_version, &kind.kind).await {
            Ok(Some(resource)) => return resource,
            Ok(None) if !std::mem::replace(&mut reported, true) => {
                let message =
                    format!("the cluster does not serve {kind}; its stages start when it does");
                tracing::warn!("{message}");
                let _ = health.send((kind.clone(), Err(message)));
            }
            Ok(None) => {}
            Err(error) => context
                .stats
                .warn_retrying("Cannot discover a kind", &error),
        }
        failures += 1;
        tokio::time::sleep(DISCOVERY.pause(failures)).await;
    }
}
