//! The steps of a change, at which tests of recovery interrupt it.

use std::sync::atomic::{AtomicBool, Ordering};

/// Names a step at which the command stands still until it is interrupted.
const VARIABLE: &str = "KWOK_TEST_HOLD_AT";

pub(crate) async fn checkpoint(step: &str, progress: &kwok_api::progress::Reporter) {
    tracing::debug!(step, "Reached");
    // Only once, since cleaning up after the interruption passes the same steps.
    static HAS_HELD: AtomicBool = AtomicBool::new(false);
    if std::env::var_os(VARIABLE).is_some_and(|held| held == step)
        && !HAS_HELD.swap(true, Ordering::Relaxed)
    {
        progress.warn(format_args!("holding at {step}, as {VARIABLE} asks"));
        std::future::pending::<()>().await;
    }
}
