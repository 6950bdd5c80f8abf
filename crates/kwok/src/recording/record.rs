//! Starting and ending a recording.

use std::path::Path;
use std::time::{Duration, SystemTime};

use kwok_api::{Context as _, Error, ErrorKind};
use kwok_client::Client;
use kwok_load::recording::{self, Ending, RecordSettings, Timekeeper};
use kwok_load::snapshot::{Purpose, Secrets};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::Result;
use crate::cluster::Cluster;
use crate::environment::Environment;
use crate::external::ExternalCluster;
use crate::snapshot::Export;

/// A new file for a cluster's objects and the changes to them, which a [`Replay`](crate::Replay)
/// plays. As `kwokctl snapshot record`; an [`Export`] converts into one.
///
/// ```
/// use kwok::{Cluster, Recording, Replay, Scale};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("run.yaml");
/// let cluster = Cluster::builder().create().await?;
/// let recorder = cluster.record(&Recording::to(&path).filter(["node"])).await?;
/// cluster.scale(&Scale::nodes(2)).await?;
/// let recorded = recorder.finish().await?;
///
/// let replayed = cluster.replay(&Replay::of(&path).speed(10.0)).await?;
/// assert_eq!(replayed.changes, recorded.changes);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Recording {
    export: Export,
    first_part_only: bool,
    replaces_file: bool,
}

/// A recording under way, on a task of the runtime. Dropping it ends the recording at once.
#[derive(Debug)]
#[must_use = "the recording ends when this is dropped"]
pub struct Recorder {
    stop: oneshot::Sender<Ending>,
    task: JoinHandle<Result<recording::Recorded>>,
}

/// What a recording holds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Recorded {
    /// The objects at its start.
    pub objects: u64,
    /// The creations, updates and deletions after that.
    pub changes: u64,
    /// On the cluster's clock.
    pub length: Duration,
    /// Each kind or object that was left out because it cannot be read, with the reason.
    pub unread: Vec<String>,
}

impl From<Export> for Recording {
    fn from(export: Export) -> Self {
        Self {
            export,
            first_part_only: false,
            replaces_file: false,
        }
    }
}

impl Recording {
    /// A name that ends in `.gz` is compressed.
    pub fn to(path: impl AsRef<Path>) -> Self {
        Export::yaml(path).into()
    }

    /// Only these resources, such as `node` or `deployment.apps`.
    pub fn filter(mut self, resources: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.export = self.export.filter(resources);
        self
    }

    /// Keeps the values of Secrets, which are otherwise left out.
    pub fn include_secrets(mut self) -> Self {
        self.export = self.export.include_secrets();
        self
    }

    /// For kwokctl's `--snapshot`, and for kectl's way with a file that exists.
    #[doc(hidden)]
    pub fn manner(self, first_part_only: bool, replaces_file: bool) -> Self {
        Self {
            first_part_only,
            replaces_file,
            ..self
        }
    }

    /// `own`: the cluster, if kwokctl made it.
    async fn start(
        &self,
        client: Client,
        own: Option<&kwok_cluster::Cluster>,
        environment: &Environment,
    ) -> Result<Recorder> {
        let (path, mut selection) = (&self.export.path, self.export.settings.clone());
        if path == Path::new("-") {
            let error = Error::of(ErrorKind::Input, "a recording is written to a file");
            return Err(error.hint("name one with --path"));
        }
        let secrets = match selection.purpose {
            Purpose::Export(secrets) => secrets,
            Purpose::Save => Secrets::Redact,
        };
        if own.is_some() {
            selection.purpose = Purpose::Save;
        }
        let clock = own.map(kwok_cluster::Cluster::clock).transpose()?.flatten();
        let settings = RecordSettings {
            selection,
            secrets,
            replaces_file: self.replaces_file,
            clock: clock.map(|clock| Box::new(VirtualTime(clock)) as _),
        };
        let start = recording::Recorder::start(
            self.export.acting(client),
            path,
            settings,
            &environment.reporter,
        );
        let recorder = Box::pin(start).await?;
        let (stop, stopped) = oneshot::channel();
        let task = match self.first_part_only {
            true => tokio::spawn(async { recorder.finish() }),
            false => tokio::spawn(Box::pin(
                recorder.run(async { stopped.await.unwrap_or(Ending::AtOnce) }),
            )),
        };
        Ok(Recorder { stop, task })
    }
}

struct VirtualTime(kwok_clock::Clock);

impl Timekeeper for VirtualTime {
    fn now(&self) -> SystemTime {
        self.0.now()
    }

    fn hold(&self) -> Option<Box<dyn Send + Sync>> {
        Some(Box::new(self.0.hold().ok()?))
    }
}

impl Recorder {
    /// Ends the recording with the cluster's state as it is now, so that nothing done before this call is missing.
    pub async fn finish(self) -> Result<Recorded> {
        self.end(std::future::ready(Ending::CaughtUp)).await
    }

    /// Records until `stop` ends, and not a moment longer. It returns earlier if the recording fails.
    pub async fn until(self, stop: impl Future<Output = ()>) -> Result<Recorded> {
        self.end(async {
            stop.await;
            Ending::AtOnce
        })
        .await
    }

    async fn end(mut self, ending: impl Future<Output = Ending>) -> Result<Recorded> {
        let ended = tokio::select! {
            ended = &mut self.task => ended,
            ending = ending => {
                // If it has ended by itself, the task has the reason.
                let _ = self.stop.send(ending);
                self.task.await
            }
        };
        let recorded = ended.context("the recording broke off")??;
        Ok(Recorded {
            objects: recorded.objects,
            changes: recorded.changes,
            length: recorded.length,
            unread: recorded.unread,
        })
    }
}

impl Cluster {
    /// Starts a recording, and returns once its file holds the objects as they are. A file that exists is refused.
    pub async fn record(&self, recording: &Recording) -> Result<Recorder> {
        let (cluster, client) = self.connect().await?;
        recording
            .start(client, Some(&cluster), &self.environment)
            .await
    }
}

impl ExternalCluster {
    /// As [`Cluster::record`], but without webhooks and aggregated APIs, as in an export. It only reads the cluster.
    pub async fn record(&self, recording: &Recording) -> Result<Recorder> {
        recording
            .start(self.client().await?, None, &self.environment)
            .await
    }
}
