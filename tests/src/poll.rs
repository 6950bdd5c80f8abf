//! Waiting for a condition.

use std::fmt::Debug;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it is set for a badly overloaded machine.
pub const DEADLINE: Duration = Duration::from_secs(180);

/// What a check returns: `bool`, `Option`, or a `Result` whose last error is shown if time runs out.
pub trait Outcome {
    type Value;
    fn settle(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();
    fn settle(self) -> Result<(), String> {
        self.then_some(()).settle()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn settle(self) -> Result<T, String> {
        self.ok_or_else(|| "not yet".to_owned())
    }
}

impl<T, E: Debug> Outcome for Result<T, E> {
    type Value = T;
    fn settle(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

/// Repeats `check` until it holds, and panics after [`DEADLINE`].
#[track_caller]
pub fn eventually<O: Outcome>(what: &str, check: impl FnMut() -> O) -> O::Value {
    eventually_within(DEADLINE, what, check)
}

#[track_caller]
pub fn eventually_within<O: Outcome>(
    deadline: Duration,
    what: &str,
    mut check: impl FnMut() -> O,
) -> O::Value {
    let started = Instant::now();
    loop {
        match check().settle() {
            Ok(value) => return value,
            Err(last) => std::thread::sleep(pause(started, deadline, what, &last)),
        }
    }
}

/// [`eventually`] for an `async ||` check.
pub async fn eventually_async<O: Outcome>(
    what: &str,
    mut check: impl AsyncFnMut() -> O,
) -> O::Value {
    let started = Instant::now();
    loop {
        match check().await.settle() {
            Ok(value) => return value,
            Err(last) => tokio::time::sleep(pause(started, DEADLINE, what, &last)).await,
        }
    }
}

/// Grows with the wait, so that polling does not starve what it waits for.
#[track_caller]
fn pause(started: Instant, deadline: Duration, what: &str, last: &str) -> Duration {
    assert!(
        started.elapsed() < deadline,
        "waited {deadline:?} for: {what}\nlast seen: {last}"
    );
    (started.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_secs(1))
}

/// Runs a future to its end, from a plain test or an async one. Tasks that it spawns live on.
pub fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()
            .expect("a runtime")
    });
    std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(future)).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
