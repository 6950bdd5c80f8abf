//! Brings the clock to the times at which a replay acts.

use std::time::{Duration, SystemTime};

use kwok_clock::Skip;

use super::{Clock, Driver};
use crate::Result;

/// The shortest skip, since each waits for every member to be idle. With the controllers running, also the longest.
const STEP: Duration = Duration::from_secs(1);
/// Real time makes up so much by itself.
const TOLERANCE: Duration = Duration::from_millis(100);

pub(crate) struct Leaper {
    clock: Clock,
    driver: Driver,
    is_paused: bool,
}

impl Leaper {
    /// `is_paused`: the caller has the cluster's lock, and has stopped the controllers, so no timer needs short steps.
    pub(crate) fn new(clock: Clock, is_paused: bool) -> Result<Self> {
        let driver = match is_paused {
            true => Driver::new(
                kwok_clock::Driver::beside_any_other(&clock.shared)?,
                clock.cluster.layout(),
                &clock.environment.reporter,
            ),
            false => clock.drive()?,
        };
        Ok(Self {
            clock,
            driver,
            is_paused,
        })
    }

    /// Skips towards `time`, and gives the time then. That may be up to a second after it.
    pub(crate) async fn approach(&mut self, time: SystemTime) -> Result<SystemTime> {
        let gap = time.duration_since(self.clock.now()).unwrap_or_default();
        let skip = match self.is_paused {
            _ if gap <= TOLERANCE => return Ok(time.max(self.clock.now())),
            true => Skip::ToOffsetDespiteHolds(self.clock.offset().saturating_add(gap.max(STEP))),
            false => Skip::By(STEP),
        };
        self.driver.skip(skip).await?;
        Ok(self.clock.now())
    }

    pub(crate) async fn finish(mut self) -> Result<()> {
        self.driver.finish().await
    }
}
