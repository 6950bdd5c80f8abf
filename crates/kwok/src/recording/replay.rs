//! Playing a recording into a cluster.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use kwok_api::config::expand_home;
use kwok_api::{Context as _, Error, ErrorKind, duration, shell};
use kwok_cluster::Watched;
use kwok_load::recording::{Player, Tape};

use super::pace::{Controls, LOWEST_SPEED, Pace};
use crate::Result;
use crate::clock::Leaper;
use crate::cluster::Cluster;

/// Between two looks at the keys.
const MOST_AT_ONCE: u64 = 500;

/// A recording's file, and how to play it. As `kwokctl snapshot replay`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Replay {
    path: PathBuf,
    speed: Option<f64>,
    is_live: bool,
    first_part_only: bool,
    prefix: Option<String>,
    controls: Option<Controls>,
}

/// What became of a recording. `Display` sums it up for people.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Replayed {
    /// The objects of its start that were written.
    pub objects: u64,
    /// The changes that were made.
    pub changes: u64,
    /// The objects and changes that were left out on purpose.
    pub skipped: u64,
}

impl fmt::Display for Replayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} objects and {} changes", self.objects, self.changes)?;
        match self.skipped {
            0 => Ok(()),
            count => write!(f, ", with {count} skipped"),
        }
    }
}

impl Replay {
    /// A file of ours or of upstream KWOK's, compressed or not.
    pub fn of(path: impl AsRef<Path>) -> Self {
        Self {
            path: expand_home(path),
            speed: None,
            is_live: false,
            first_part_only: false,
            prefix: None,
            controls: None,
        }
    }

    /// This many times as fast as it was recorded. By default 1, and on a virtual clock as fast as that goes.
    pub fn speed(mut self, times: f64) -> Self {
        self.speed = Some(times);
        self
    }

    /// Leaves the cluster's controllers running, so that they act on what is replayed.
    pub fn live(mut self) -> Self {
        self.is_live = true;
        self
    }

    /// For kwokctl's `--snapshot`, `--prefix` and keys.
    #[doc(hidden)]
    pub fn manner(self, first_part_only: bool, prefix: Option<String>, controls: Controls) -> Self {
        Self {
            first_part_only,
            prefix,
            controls: Some(controls),
            ..self
        }
    }

    async fn read(&self, cluster: &Cluster) -> Result<Tape> {
        if let Some(speed) = self
            .speed
            .filter(|speed| !(speed.is_finite() && *speed >= LOWEST_SPEED))
        {
            let message = format!("a speed of {speed} is not a number from {LOWEST_SPEED} up");
            return Err(Error::of(ErrorKind::Input, message)
                .hint("1 is as it was recorded, and 10 ten times as fast"));
        }
        let (reporter, path) = (&cluster.environment.reporter, self.path.clone());
        let _task = reporter.begin("Checking the recording");
        let read = tokio::task::spawn_blocking(move || Tape::open(&path));
        let mut tape = read.await.context("cannot read the recording")??;
        tape.warnings()
            .iter()
            .for_each(|warning| reporter.warn(warning));
        if self.first_part_only {
            tape.drop_changes();
        }
        Ok(tape)
    }
}

impl Cluster {
    /// Writes a recording's objects straight to etcd, and then each change at its time. The
    /// controllers are stopped meanwhile, and the cluster is ready again when this returns.
    ///
    /// If some objects or changes fail, the rest are played and the error is [`ErrorKind::Incomplete`].
    pub async fn replay(&self, replay: &Replay) -> Result<Replayed> {
        Box::pin(self.replay_whole(replay)).await
    }

    async fn replay_whole(&self, replay: &Replay) -> Result<Replayed> {
        let (cluster, client) = self.connect().await?;
        let mut access = cluster.etcd()?;
        access.prefix = replay.prefix.clone().unwrap_or(access.prefix);
        let is_virtual = cluster.clock()?.is_some();
        let controls = replay.controls.clone().unwrap_or_default();
        controls.set_speed(
            replay
                .speed
                .unwrap_or(if is_virtual { f64::INFINITY } else { 1.0 }),
        );
        let tape = replay.read(self).await?;
        if replay.is_live {
            let player = Player::new(tape, client, access).await?;
            return cluster
                .watching(
                    Watched::Api,
                    self.play(player, replay, controls, is_virtual),
                )
                .await;
        }
        let mut cluster = self.lock().await?;
        let player = Player::new(tape, client, access).await?;
        let played = match cluster.pause().await {
            Ok(()) => {
                cluster
                    .watching(
                        Watched::Api,
                        self.play(player, replay, controls, is_virtual),
                    )
                    .await
            }
            Err(error) => Err(error),
        };
        let resumed = cluster.resume().await;
        played.and_then(|played| resumed.map(|()| played))
    }

    async fn play(
        &self,
        mut player: Player,
        replay: &Replay,
        controls: Controls,
        is_virtual: bool,
    ) -> Result<Replayed> {
        let reporter = &self.environment.reporter;
        let (length, changes) = (player.tape().last_change(), player.tape().changes());
        let leaper = (is_virtual && changes > 0)
            .then(|| Leaper::new(self.clock()?, !replay.is_live))
            .transpose()?;
        let speed = replay.speed.unwrap_or(1.0);

        // A real clock cannot keep up with a fast replay, whose times would then lie in the future.
        let gain = match is_virtual {
            true => Duration::ZERO,
            false => length.mul_f64((1.0 - 1.0 / speed).max(0.0)),
        };
        let now = Timestamp::try_from(self.now()?).unwrap_or_default();
        let start = player
            .begin(now.saturating_sub(gain).unwrap_or(now), reporter)
            .await?;

        let mut pace = Pace::new(controls, leaper.map(|leaper| (leaper, start.into())));
        let task = (changes > 0).then(|| reporter.count("Replaying changes", changes as u64));
        while let (Some(due), Some(task)) = (player.next_change(), &task) {
            let position = pace.reach(due).await?;
            task.advance(player.play(position, MOST_AT_ONCE).await?);
        }
        drop(task);
        pace.finish().await?;
        let played = player.finish(reporter).await?;
        Ok(Replayed {
            objects: played.objects,
            changes: played.changes,
            skipped: played.skipped,
        })
    }

    #[doc(hidden)]
    pub async fn describe_replay(&self, replay: &Replay) -> Result<String> {
        let tape = replay.read(self).await?;
        let length = duration::format(Duration::from_secs(tape.last_change().as_secs()));
        let (objects, changes, path) = (tape.objects(), tape.changes(), replay.path.display());
        let step =
            format!("Replay {objects} objects and {changes} changes over {length} from {path}");
        Ok(match replay.is_live {
            true => shell::comment(step),
            false => shell::comment(format_args!(
                "Pause the controllers\n{step}\nResume the controllers"
            )),
        })
    }
}
