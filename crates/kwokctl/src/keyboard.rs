//! Single key presses from a terminal.

use std::io::{Read, stdin};

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

/// Puts the terminal back when it is dropped.
pub(crate) struct Keyboard(Termios);

impl Keyboard {
    /// `None` unless standard input is a terminal that has this process in its foreground. Ctrl-C stays a signal.
    pub(crate) fn listen(mut press: impl FnMut(u8) + Send + 'static) -> Option<Self> {
        let before = termios::tcgetattr(stdin()).ok()?;
        // A background job that changed the terminal would be stopped.
        if termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp()) {
            return None;
        }
        let mut keys = before.clone();
        keys.local_modes
            .remove(LocalModes::ICANON | LocalModes::ECHO);
        keys.special_codes[SpecialCodeIndex::VMIN] = 1;
        keys.special_codes[SpecialCodeIndex::VTIME] = 0;
        termios::tcsetattr(stdin(), OptionalActions::Now, &keys).ok()?;
        let keyboard = Self(before);
        let read = move || {
            stdin()
                .lock()
                .bytes()
                .map_while(Result::ok)
                .for_each(&mut press)
        };
        std::thread::Builder::new().spawn(read).ok()?;
        Some(keyboard)
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        // The terminal may have gone.
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
