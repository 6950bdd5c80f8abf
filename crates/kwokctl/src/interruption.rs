//! Ctrl-C and SIGTERM.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

/// What shells report for Ctrl-C.
pub(crate) const INTERRUPTED: u8 = 130;

/// One thread: waking another for every request and reply would cost more than the work.
pub(crate) fn single_thread() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// The first signal cancels the command and cleans up. The second exits at once.
#[derive(Default)]
pub(crate) struct Interruption {
    cancel: Notify,
    wind_up: Notify,
    is_taken_over: AtomicBool,
    is_handled: AtomicBool,
    has_stood_down: AtomicBool,
}

impl Interruption {
    pub(crate) fn watch() -> std::io::Result<Arc<Self>> {
        // A thread of its own, so that it hears a signal while the command is busy.
        let runtime = single_thread()?;
        let (mut interrupt, mut terminate) = {
            let _entered = runtime.enter();
            (
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
            )
        };
        let interruption = Arc::new(Self::default());
        let shared = Arc::clone(&interruption);
        let listen = async move {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if shared.has_stood_down.load(Ordering::Relaxed) {
                return;
            }
            if shared.is_taken_over.load(Ordering::Relaxed) {
                shared.is_handled.store(true, Ordering::Relaxed);
                shared.wind_up.notify_one();
            } else {
                shared.cancel.notify_one();
            }
            // A command that is busy computing, or reading a terminal, cannot be cancelled.
            let unheeded = async {
                tokio::time::sleep(Duration::from_secs(3)).await;
                if shared.is_handled() {
                    std::future::pending::<()>().await;
                }
            };
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, () = unheeded => {} }
            std::process::exit(INTERRUPTED.into());
        };
        std::thread::Builder::new().spawn(move || runtime.block_on(listen))?;
        Ok(interruption)
    }

    /// Ends when the command is to be dropped.
    pub(crate) async fn cancellation(&self) {
        self.cancel.notified().await;
        self.is_handled.store(true, Ordering::Relaxed);
    }

    /// From now on a signal ends this future and does not drop the command, which winds itself up.
    pub(crate) fn take_over(&self) -> impl Future<Output = ()> {
        self.is_taken_over.store(true, Ordering::Relaxed);
        self.wind_up.notified()
    }

    /// From now on signals are another program's business, and neither cancel nor end this one.
    pub(crate) fn stand_down(&self) {
        self.has_stood_down.store(true, Ordering::Relaxed);
    }

    /// For a command whose ordinary end is a signal, once it has ended well.
    pub(crate) fn forgive(&self) {
        self.is_handled.store(false, Ordering::Relaxed);
    }

    /// A signal has come, and been acted on.
    pub(crate) fn is_handled(&self) -> bool {
        self.is_handled.load(Ordering::Relaxed)
    }
}
