//! Passing this process's signals on to a command.

use kwok::internal::Recipient;
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook_registry::SigId;

/// Once it is dropped, those signals are ignored.
pub(crate) struct Forwarding(Vec<SigId>);

impl Forwarding {
    pub(crate) fn to(recipient: Recipient) -> std::io::Result<Self> {
        let signals = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2].into_iter();
        let hooks = signals.map(|signal| forward(signal, recipient));
        hooks.collect::<Result<_, _>>().map(Self)
    }
}

#[allow(unsafe_code, reason = "only a signal's handler is told who sent it")]
fn forward(signal: i32, recipient: Recipient) -> std::io::Result<SigId> {
    let may_be_typed = recipient.shares_terminal && matches!(signal, SIGINT | SIGQUIT);
    // SAFETY: the handler reads a field that every signal has and calls kill, which is async-signal-safe.
    unsafe {
        signal_hook_registry::register_sigaction(signal, move |info| {
            // Ctrl-C has reached the command already, and a second would cut its cleaning short.
            if !(may_be_typed && info.si_pid() == 0) {
                libc::kill(recipient.pid, signal);
            }
        })
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        for hook in self.0.drain(..) {
            signal_hook_registry::unregister(hook);
        }
    }
}
