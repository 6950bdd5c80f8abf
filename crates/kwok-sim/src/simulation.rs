//! Wires the parts together. It knows nothing of flags, threads or signals, so tests can run it whole.

use std::sync::Arc;
use std::time::Duration;

use kwok_client::Client;
use kwok_engine::InForce;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;

use crate::clock::Clock;
use crate::context::Context;
use crate::duties::Duties;
use crate::events::Recorder;
use crate::leases::LeaseController;
use crate::nodes::Nodes;
use crate::reader::Reader;
use crate::readiness::{Pending, Readiness};
use crate::settings::Settings;
use crate::sharing::Group;
use crate::stats::Stats;
use crate::supervisor::{Question, Supervisor};

/// How long the last events get after the controllers have ended.
const EVENT_FLUSH: Duration = Duration::from_secs(2);

/// The simulator as the server and tests see it.
pub(crate) struct Handle {
    client: Client,
    nodes: Arc<Nodes>,
    pub stats: Arc<Stats>,
    readiness: Readiness,
    questions: mpsc::Sender<Question>,
}

/// The part that plays stages, not yet started.
pub(crate) struct Stages {
    settings: Settings,
    nodes: Arc<Nodes>,
    stats: Arc<Stats>,
    readiness: Readiness,
    starting: Pending,
    duties: Duties,
    questions: mpsc::Receiver<Question>,
    clock: Clock,
    rng: StdRng,
}

/// `client` serves the leases and questions; the stages get another when they start.
pub(crate) fn assemble(
    settings: Settings,
    client: Client,
    clock: Clock,
    mut rng: StdRng,
    stop: CancellationToken,
) -> (Handle, Stages, impl Future<Output = ()> + Send) {
    let nodes = Arc::new(Nodes::new(&settings));
    let (stats, readiness) = (Arc::<Stats>::default(), Readiness::default());
    let (duties, applications) = Duties::shared();
    let shared = (nodes.clone(), stats.clone());
    let group = Group::new(client.clone(), &settings, shared, clock, applications);
    let duties = group.as_ref().map_or_else(Duties::default, |_| duties);
    let leases = settings.leases.clone().map(|leases| {
        let controller = LeaseController::new(
            client.clone(),
            leases,
            group,
            nodes.clone(),
            stats.clone(),
            clock,
            StdRng::from_rng(&mut rng),
        );
        controller.run(readiness.pending(), stop)
    });
    let (sender, questions) = mpsc::channel(16);
    let handle = Handle {
        client,
        nodes: nodes.clone(),
        stats: stats.clone(),
        readiness: readiness.clone(),
        questions: sender,
    };
    let stages = Stages {
        settings,
        nodes,
        stats,
        starting: readiness.pending(),
        duties,
        readiness,
        questions,
        clock,
        rng,
    };
    (handle, stages, async {
        futures::future::OptionFuture::from(leases).await;
    })
}

impl Stages {
    pub(crate) async fn play(
        self,
        client: Client,
        fixed: InForce,
        watch_stage_objects: bool,
        stop: CancellationToken,
    ) -> Result<(), JoinError> {
        let Self {
            settings,
            nodes,
            stats,
            readiness,
            starting,
            duties,
            questions,
            clock,
            rng,
        } = self;
        let (recorder, deliver_events) = Recorder::start(client.clone(), stats.clone(), clock);
        let deliver_events = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(deliver_events));
        let services = crate::services::follow(client.clone(), nodes.clone(), stats.clone());
        let _services = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(services));
        let context = Arc::new(Context {
            duties,
            ..Context::new(client, settings, nodes, stats, recorder, clock)
        });
        let stopped_nodes = crate::stopped_nodes::report(context.clone());
        let stopped_nodes = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(stopped_nodes));
        let supervisor = Supervisor {
            context,
            fixed,
            watch_stage_objects,
            readiness,
            rng,
        };
        supervisor.run(starting, questions, stop).await?;
        drop(stopped_nodes);
        tokio::time::timeout(EVENT_FLUSH, deliver_events)
            .await
            .unwrap_or(Ok(()))
    }
}

#[async_trait::async_trait]
impl kwok_server::Simulator for Handle {
    fn is_ready(&self) -> bool {
        self.readiness.is_ready()
    }

    fn node_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self
            .nodes
            .managed()
            .iter()
            .map(ToString::to_string)
            .collect();
        names.sort();
        names
    }

    fn metrics(&self) -> String {
        self.stats.render()
    }

    async fn explain(&self, query: Vec<(String, String)>) -> Result<Value, String> {
        let field = |name| {
            query
                .iter()
                .find(|(key, _)| key == name)
                .map_or("", |(_, value)| value.as_str())
        };
        let (api_version, kind) = (field("apiVersion"), field("kind"));
        if api_version.is_empty() || kind.is_empty() || field("name").is_empty() {
            return Err(
                "the query needs apiVersion, kind and name, and namespace where there is one"
                    .into(),
            );
        }
        let resource = self
            .client
            .resolve(api_version, kind)
            .await
            .map_err(|error| error.to_string())?;
        let resource = resource
            .ok_or_else(|| format!("the cluster does not serve {kind} in {api_version}"))?;
        let object = Reader::new(self.client.clone(), resource)
            .read(field("namespace"), field("name"))
            .await
            .map_err(|error| error.to_string())?
            .ok_or_else(|| format!("{kind} {} not found", field("name")))?;
        let (reply, answer) = oneshot::channel();
        let _ = self.questions.send((object, reply)).await;
        let explanation = answer
            .await
            .map_err(|_| "the simulator is starting or stopping; ask again")?;
        serde_json::to_value(explanation).map_err(|error| error.to_string())
    }
}
