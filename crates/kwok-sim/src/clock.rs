use std::time::Duration;

use jiff::Timestamp;

/// The simulator's only source of time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    System,
    /// Stands still until its thread moves it; see [`manual`].
    Manual,
    /// Follows tokio's paused time, from the given start.
    #[cfg(test)]
    Virtual(Timestamp, tokio::time::Instant),
}

impl Clock {
    pub(crate) fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
            Self::Manual => manual::NOW.get(),
            #[cfg(test)]
            Self::Virtual(start, origin) => start + origin.elapsed(),
        }
    }

    /// How long ago `moment` was; zero if it is still to come.
    pub(crate) fn since(self, moment: Timestamp) -> Duration {
        self.now()
            .duration_since(moment)
            .try_into()
            .unwrap_or_default()
    }

    /// How long something that fell due has waited for us. Time that a virtual clock skipped is not our lag.
    pub(crate) fn lateness(self, due: Timestamp) -> Duration {
        let skip = kwok_clock::last_skip().and_then(|time| Timestamp::try_from(time).ok());
        self.since(skip.map_or(due, |skip| skip.max(due)))
    }

    /// Returns at `due`, and never for `None`.
    pub(crate) async fn sleep_until(self, due: Option<Timestamp>) {
        let Some(due) = due else {
            return std::future::pending().await;
        };
        if matches!(self, Self::Manual) {
            return manual::sleep_until(due).await;
        }
        // In slices, because timers stand still while a laptop sleeps and the wall clock does not.
        while let Ok(left) = Duration::try_from(due.duration_since(self.now()))
            && !left.is_zero()
        {
            tokio::time::sleep(left.min(Duration::from_secs(5))).await;
        }
    }

    pub(crate) fn after(self, wait: Duration) -> Timestamp {
        self.now().saturating_add(wait).unwrap_or(Timestamp::MAX)
    }
}

/// The controls of [`Clock::Manual`]. Its timers wake no task: whoever moves it polls them again.
pub(crate) mod manual {
    use std::cell::Cell;
    use std::task::Poll;

    use jiff::Timestamp;

    thread_local! {
        pub(super) static NOW: Cell<Timestamp> = const { Cell::new(Timestamp::MIN) };
        static FIRED_UNTIL: Cell<Timestamp> = const { Cell::new(Timestamp::MIN) };
        static EARLIEST_TIMER: Cell<Option<Timestamp>> = const { Cell::new(None) };
    }

    /// Timers that are then due still wait for [`fire_timers`].
    pub(crate) fn set(now: Timestamp) {
        NOW.set(now);
    }

    pub(crate) fn fire_timers() {
        FIRED_UNTIL.set(NOW.get());
    }

    /// Among those that were polled since the last call, and have not fired.
    pub(crate) fn take_earliest_timer() -> Option<Timestamp> {
        EARLIEST_TIMER.take()
    }

    pub(super) fn sleep_until(due: Timestamp) -> impl Future<Output = ()> {
        std::future::poll_fn(move |_| {
            if due <= FIRED_UNTIL.get() {
                return Poll::Ready(());
            }
            EARLIEST_TIMER.set(Some(
                EARLIEST_TIMER.get().map_or(due, |other| other.min(due)),
            ));
            Poll::Pending
        })
    }
}

/// RFC 3339 in whole seconds, as the API stores most times.
pub(crate) fn api_time(time: Timestamp) -> String {
    format!("{time:.0}")
}
