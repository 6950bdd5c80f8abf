//! Letting time pass, on a virtual clock or a real one.

use std::time::{Duration, Instant};

use kwok::{Clock, Cluster, Driver, Error, ErrorKind, Result};

use crate::proxy::Traffic;

const REAL_TICK: Duration = Duration::from_millis(200);
/// A request may be waiting for a timer in the cluster, which only a skip brings nearer.
const LONGEST_REQUEST: Duration = Duration::from_secs(1);
const LONGEST_CHILD: Duration = Duration::from_secs(20);

pub(super) struct Pace {
    virtual_clock: Option<(Clock, Driver)>,
    traffic: Traffic,
    origin: Instant,
}

impl Pace {
    pub(super) fn new(cluster: &Cluster, traffic: Traffic) -> Result<Self> {
        let virtual_clock = match cluster.clock() {
            Ok(clock) => Some((clock.clone(), clock.drive()?)),
            Err(error) if error.kind() == ErrorKind::Unsupported => None,
            Err(error) => return Err(error),
        };
        Ok(Self {
            virtual_clock,
            traffic,
            origin: Instant::now(),
        })
    }

    pub(super) fn clock(&self) -> Option<&Clock> {
        self.virtual_clock.as_ref().map(|(clock, _)| clock)
    }

    /// The cluster's time, from some origin.
    pub(super) fn now(&self) -> Duration {
        self.origin.elapsed() + self.clock().map_or(Duration::ZERO, Clock::offset)
    }

    /// Skips `step` when all is idle, and waits until it is again. The clock would take a controller
    /// that waits for a child for an idle one, so it is not moved while `has_children`.
    pub(super) async fn tick(
        &mut self,
        step: Duration,
        has_children: impl Fn() -> bool,
    ) -> Result<()> {
        self.settle(&has_children).await?;
        match &mut self.virtual_clock {
            Some((clock, driver)) => driver.step_to(clock.now() + step).await?,
            None => tokio::time::sleep(REAL_TICK).await,
        }
        self.settle(&has_children).await
    }

    /// Likewise, whoever waits for the proxy looks idle.
    async fn settle(&mut self, has_children: &impl Fn() -> bool) -> Result<()> {
        let Some((_, driver)) = &mut self.virtual_clock else {
            return Ok(());
        };
        let (mut moved, mut childless) = (Instant::now(), Instant::now());
        // Amid traffic, one calm round may only have fallen between two requests.
        let mut rounds_left = 1;
        while rounds_left > 0 {
            let moves = self.traffic.moves();
            driver.settle().await?;
            // Lets the proxy read its sockets.
            tokio::time::sleep(Duration::from_millis(1)).await;
            tokio::task::yield_now().await;
            if has_children() {
                if childless.elapsed() > LONGEST_CHILD {
                    let message =
                        "the controller has started a program, which is not on the virtual clock";
                    let hint = "name that program itself, with no script or `go run` around it, or use --clock real";
                    return Err(Error::of(ErrorKind::Unsupported, message).hint(hint));
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            }
            childless = Instant::now();
            if self.traffic.moves() != moves {
                (moved, rounds_left) = (Instant::now(), 2);
            } else if !self.traffic.is_waiting() || moved.elapsed() > LONGEST_REQUEST {
                rounds_left -= 1;
            }
        }
        Ok(())
    }
}
