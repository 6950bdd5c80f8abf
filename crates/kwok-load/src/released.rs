//! Adapters that keep programs working which were written against the first release.
#![allow(deprecated)]

use kwok_api::progress::{Event, Reporter};

use crate::Error;

/// What long operations tell their caller.
#[deprecated(note = "use `kwok_api::progress::Reporter`")]
pub trait Progress: Send + Sync {
    /// A new activity, such as "Creating nodes", replaces the last one.
    fn begin(&self, activity: &str, total: Option<u64>);
    fn advance(&self, objects: u64);
    fn warn(&self, message: &str);
}

/// Runs `work` with a reporter whose events go to `progress`, and gives its error in the released form.
pub(crate) async fn with_progress<T, F: Future<Output = Result<T, Error>>>(
    progress: &dyn Progress,
    work: impl FnOnce(Reporter) -> F,
) -> Result<T, Error> {
    // A reporter cannot borrow, so the events take a channel.
    let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
    let mut work = std::pin::pin!(work(Reporter::new(move |event| drop(sender.send(event)))));
    let mut told = 0;
    let mut tell = |event| match event {
        Event::Started { label, total, .. } => {
            told = 0;
            progress.begin(&label, total);
        }
        Event::Advanced { done, .. } => {
            progress.advance(done.saturating_sub(told));
            told = told.max(done);
        }
        Event::Warning(message) => progress.warn(&message),
        _ => {}
    };
    let result = loop {
        tokio::select! {
            biased;
            Some(event) = events.recv() => tell(event),
            result = &mut work => break result,
        }
    };
    while let Ok(event) = events.try_recv() {
        tell(event);
    }
    result.map_err(in_released_form)
}

/// The release's errors showed their hints.
pub(crate) fn in_released_form(error: Error) -> Error {
    match error {
        Error::Kind(error) => Error::Other {
            message: error.to_string(),
            hint: error.way_out().map(str::to_owned),
        },
        other => other,
    }
}
