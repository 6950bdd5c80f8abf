//! Pauses between attempts, and waiting for a condition.

use std::time::Duration;

use crate::Error;

/// A server's wish for a longer pause than this is not believed.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);
const TRIES_AT_A_START: u32 = 6;

/// A pause that doubles with each failure in a row.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The pause after this many failures, counted from 1.
    pub fn pause(self, failures: u32) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        self.first.saturating_mul(factor).min(self.longest)
    }

    /// As [`Self::pause`], but no shorter than the server asked.
    pub fn after(self, failures: u32, error: &Error) -> Duration {
        // An apiserver that is starting asks for 5 s, and needs a tenth of one.
        let may_be_starting = error.code() == Some(503) && failures <= TRIES_AT_A_START;
        let asked = error.retry_after().filter(|_| !may_be_starting);
        let asked = asked.unwrap_or_default();
        self.pause(failures).max(asked.min(LONGEST_RETRY_AFTER))
    }
}

/// A wait reached its limit.
#[derive(Debug)]
pub struct TimedOut<E> {
    /// Why the last check that ended did not pass; `None` if none ended.
    pub last: Option<E>,
}

/// Checks at once and then every `interval`, until a check gives `Ok`. A check that hangs is cut off at the limit.
pub async fn wait_for<T, E, F: Future<Output = Result<T, E>>>(
    limit: Duration,
    interval: Duration,
    mut check: impl FnMut() -> F,
) -> Result<T, TimedOut<E>> {
    let mut last = None;
    let poll = async {
        loop {
            match check().await {
                Ok(value) => return value,
                Err(reason) => last = Some(reason),
            }
            tokio::time::sleep(interval).await;
        }
    };
    let result = tokio::time::timeout(limit, poll).await;
    result.map_err(|_| TimedOut { last })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn pauses_double_up_to_the_longest_unless_the_server_asks_for_more() {
        let backoff = Backoff::new(SECOND, SECOND * 5);
        let pauses = [1, 2, 3, 4, u32::MAX].map(|failures| backoff.pause(failures).as_secs());
        assert_eq!(pauses, [1, 2, 4, 5, 5]);
        let busy = Error::from_reply(429, br#"{"details": {"retryAfterSeconds": 8}}"#);
        assert_eq!(backoff.after(1, &busy), SECOND * 8);
        let starting = Error::from_reply(503, br#"{"details": {"retryAfterSeconds": 8}}"#);
        let pauses = [1, 7].map(|failures| backoff.after(failures, &starting).as_secs());
        assert_eq!(pauses, [1, 8]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_keeps_the_last_reason_even_if_the_next_check_hangs() {
        let mut checks = 0;
        let waited = wait_for(SECOND * 10, SECOND, || {
            checks += 1;
            async move {
                if checks > 2 {
                    std::future::pending::<()>().await;
                }
                Err::<(), _>(checks)
            }
        });
        assert_eq!(waited.await.unwrap_err().last, Some(2));
    }
}
