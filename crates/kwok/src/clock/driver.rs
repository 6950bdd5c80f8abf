//! Moving the clock step by step, and saying what is in the way.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use kwok_api::progress::Reporter;
use kwok_api::{Context, Error, ErrorKind};
use kwok_clock::{Obstacle, Skip};
use kwok_cluster::Layout;

use crate::Result;

/// How soon a dropped future lets go of the clock.
const SLICE: Duration = Duration::from_millis(100);
const FIRST_WARNING: Duration = Duration::from_secs(5);
const FURTHER_WARNINGS: Duration = Duration::from_secs(60);

/// Moves a [`Clock`](crate::Clock), for those who act between its steps. There is one at a time, until it is dropped.
///
/// Its methods wait for as long as a member is busy or the clock is held, and after some seconds name the
/// cause in a warning. If a component has stopped, they fail with [`ErrorKind::ComponentStopped`].
pub struct Driver {
    inner: Arc<Mutex<kwok_clock::Driver>>,
    layout: Layout,
    reporter: Reporter,
}

impl Driver {
    pub(super) fn new(inner: kwok_clock::Driver, layout: &Layout, reporter: &Reporter) -> Self {
        Self {
            inner: Arc::new(Mutex::new(inner)),
            layout: layout.clone(),
            reporter: reporter.clone(),
        }
    }

    /// Returns when every member is idle.
    pub async fn settle(&mut self) -> Result<()> {
        self.overcome(|driver| driver.settle(SLICE)).await
    }

    /// Skips to `time` once every member is idle, and returns when they are idle again. A time that has
    /// passed skips nothing. Each timer fires once in a step, however long that is, so keep steps to seconds.
    pub async fn step_to(&mut self, time: SystemTime) -> Result<()> {
        self.skip(Skip::To(time)).await?;
        self.settle().await
    }

    pub(super) async fn skip(&mut self, skip: Skip) -> Result<()> {
        self.overcome(move |driver| driver.skip(skip, SLICE)).await
    }

    /// Makes good any wake-up that the last step lost to a race.
    pub(super) async fn finish(&mut self) -> Result<()> {
        self.settle().await?;
        lock(&self.inner).wake();
        self.settle().await
    }

    async fn overcome(
        &mut self,
        attempt: impl Fn(&mut kwok_clock::Driver) -> Result<Option<Obstacle>> + Copy + Send + 'static,
    ) -> Result<()> {
        let (began, mut next_warning, mut stray) = (Instant::now(), FIRST_WARNING, None);
        loop {
            let inner = self.inner.clone();
            let attempted = tokio::task::spawn_blocking(move || attempt(&mut lock(&inner)));
            let Some(obstacle) = attempted.await.context("cannot drive the clock")?? else {
                return Ok(());
            };
            stray.take_if(|(earlier, _)| *earlier != obstacle);
            let cause = match &obstacle {
                Obstacle::Missing(name) => return Err(self.stopped(name)),
                Obstacle::Stray(member) => {
                    let (_, since) = stray.get_or_insert((obstacle.clone(), Instant::now()));
                    if since.elapsed() > FIRST_WARNING * 2 {
                        return Err(left_the_clock(member));
                    }
                    continue;
                }
                Obstacle::Busy(member) => format!("{member} is busy"),
                Obstacle::Held(Some(holder)) => format!("{holder} holds it"),
                Obstacle::Held(None) => "another command holds it".to_owned(),
            };
            if began.elapsed() >= next_warning {
                next_warning += FURTHER_WARNINGS;
                let seconds = began.elapsed().as_secs();
                self.reporter.warn(format_args!(
                    "the clock has not skipped for {seconds}s: {cause}"
                ));
            }
        }
    }

    fn stopped(&self, name: &str) -> Error {
        let [logs, start] =
            [&format!("logs {name}"), "start cluster"].map(|it| self.layout.command(it));
        let message = format!("{name} is stopped, so the clock does not skip");
        Error::of(ErrorKind::ComponentStopped, message)
            .hint(format!("`{start}` starts it, and `{logs}` prints its log"))
    }
}

impl std::fmt::Debug for Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}

fn lock(driver: &Mutex<kwok_clock::Driver>) -> std::sync::MutexGuard<'_, kwok_clock::Driver> {
    driver.lock().unwrap_or_else(PoisonError::into_inner)
}

fn left_the_clock(member: &kwok_clock::Entry) -> Error {
    let message = format!("{member} has become a program that is not on the clock");
    Error::of(ErrorKind::Unsupported, message)
        .hint("end it, and give `time exec` that program itself, with no script or shell around it")
}
