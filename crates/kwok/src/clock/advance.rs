//! A whole fast-forward: its length, step, top speed and goal.

use std::time::{Duration, Instant};

use kwok_api::{Error, ErrorKind, duration};
use kwok_clock::{LONGEST_OFFSET, Skip};

use super::until::Until;
use crate::Result;

const SHORTEST_STEP: Duration = Duration::from_millis(1);
/// Leases last 15 s, and a leader that has not renewed its own for 10 s gives up.
const SAFE_STEP: Duration = Duration::from_secs(5);
const LONGEST_STEP: Duration = Duration::from_secs(60);
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// How to fast-forward a [`Clock`](crate::Clock). As `kwokctl time advance`; a `Duration` converts into one.
///
/// ```
/// use std::time::Duration;
///
/// let advance = kwok::Advance::by(Duration::from_hours(2))
///     .step(Duration::from_secs(5))
///     .until("job/train:condition=Complete");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Advance {
    length: Option<Duration>,
    step: Duration,
    speed: Option<f64>,
    until: Option<String>,
    namespace: String,
}

impl From<Duration> for Advance {
    fn from(length: Duration) -> Self {
        Self::by(length)
    }
}

impl Advance {
    /// Adds `length` to the offset. The real time that this takes passes too.
    pub fn by(length: Duration) -> Self {
        Self {
            length: Some(length),
            ..Self::endless()
        }
    }

    /// Goes on until its future is dropped, or what it waits for has come.
    pub fn endless() -> Self {
        Self {
            length: None,
            step: Duration::from_secs(1),
            speed: None,
            until: None,
            namespace: "default".to_owned(),
        }
    }

    /// By default a second, and at most a minute. A timer fires up to one step late.
    pub fn step(mut self, step: Duration) -> Self {
        self.step = step;
        self
    }

    /// Goes at most this many times as fast as real time.
    pub fn speed(mut self, times: f64) -> Self {
        self.speed = Some(times);
        self
    }

    /// Ends at the first step at which this holds: `KIND/NAME:` and then what `kubectl wait --for` takes.
    /// If it never does, the error is [`ErrorKind::TimedOut`].
    pub fn until(mut self, goal: impl Into<String>) -> Self {
        self.until = Some(goal.into());
        self
    }

    /// The namespace of that object, in place of `default`.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// Refuses what is wrong, for a clock at `offset`.
    #[doc(hidden)]
    pub fn check(&self, offset: Duration) -> Result<()> {
        let wrong = |message: String| Error::of(ErrorKind::Input, message);
        if !(SHORTEST_STEP..=LONGEST_STEP).contains(&self.step) {
            let step = duration::format(self.step);
            return Err(wrong(format!("a step of {step} is not between 1ms and 1m"))
                .hint("each timer fires only once in a step, so use 1s, or 5s for long runs"));
        }
        if let Some(speed) = self
            .speed
            .filter(|speed| !(speed.is_finite() && *speed >= 1.001))
        {
            return Err(wrong(format!("a speed of {speed} is not above 1"))
                .hint("the clock runs at the ordinary rate by itself, and never slower"));
        }
        if offset.saturating_add(self.length.unwrap_or_default()) > LONGEST_OFFSET {
            return Err(wrong(
                "the clock cannot be more than 50 years ahead".to_owned(),
            ));
        }
        self.goal().map(drop)
    }

    fn goal(&self) -> Result<Option<Until<'_>>> {
        let parse = |text| Until::parse(text, &self.namespace);
        self.until.as_deref().map(parse).transpose()
    }

    /// Waits for as long as keeps the speed below its ceiling.
    async fn pace(&self, step: Duration, last_skip: Instant) {
        if let Some(speed) = self.speed {
            tokio::time::sleep_until((last_skip + step.div_f64(speed - 1.0)).into()).await;
        }
    }
}

impl super::Clock {
    /// Fast-forwards, and returns with the cluster settled. Dropping the future leaves an ordinary
    /// running cluster. The errors are those of [`drive`](Self::drive) and [`Driver`](crate::Driver).
    pub async fn advance(&self, advance: impl Into<Advance>) -> Result<()> {
        let (advance, reporter) = (advance.into(), &self.environment.reporter);
        advance.check(self.offset())?;
        if advance.step > SAFE_STEP {
            reporter.warn(
                "with a step above 5s, leaders may lose their leases and requests may time out",
            );
        }
        let mut driver = self.drive()?;
        driver.settle().await?;
        let goal = match advance.goal()? {
            Some(until) => Some(until.on(self.cluster.client().await?).await?),
            None => None,
        };
        let task = reporter.begin("Fast-forwarding");
        let mut left = advance.length;
        let (mut last_skip, mut next_report) = (Instant::now(), Instant::now());
        loop {
            if last_skip >= next_report {
                next_report = last_skip + REPORT_INTERVAL;
                task.clock_shows(self.now(), left.map(|left| self.now() + left));
            }
            let step = left.map_or(advance.step, |left| left.min(advance.step));
            if step.is_zero() {
                driver.finish().await?;
            }
            if let Some(goal) = &goal {
                driver.settle().await?;
                match goal.check().await? {
                    Ok(()) => return driver.finish().await,
                    Err(state) if step.is_zero() => return Err(missed(&advance, &state)),
                    Err(_) => {}
                }
            }
            if step.is_zero() {
                return Ok(());
            }
            advance.pace(step, last_skip).await;
            driver.skip(Skip::By(step)).await?;
            (last_skip, left) = (Instant::now(), left.map(|left| left - step));
        }
    }
}

fn missed(advance: &Advance, state: &str) -> Error {
    let goal = advance.until.as_deref().unwrap_or_default();
    let length = duration::format(advance.length.unwrap_or_default());
    let message = format!("{goal} did not come about within {length}: {state}");
    Error::of(ErrorKind::TimedOut, message)
}
