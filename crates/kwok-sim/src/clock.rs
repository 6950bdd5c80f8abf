use std::time::Duration;

use jiff::Timestamp;

/// The simulator's only source of time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    System,
    /// Follows tokio's paused time, from the given start.
    #[cfg(test)]
    Virtual(Timestamp, tokio::time::Instant),
}

impl Clock {
    pub(crate) fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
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

    /// Returns at `due`, and never for `None`.
    pub(crate) async fn sleep_until(self, due: Option<Timestamp>) {
        let Some(due) = due else {
            return std::future::pending().await;
        };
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

/// RFC 3339 in whole seconds, as the API stores most times.
pub(crate) fn api_time(time: Timestamp) -> String {
    format!("{time:.0}")
}
