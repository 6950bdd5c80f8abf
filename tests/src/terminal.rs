//! Running a program on a terminal, with a deadline for every wait.

use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use pty_process::{Size, blocking};

use crate::{Cmd, eventually};

/// A program with a terminal of its own, 30 rows by 100 columns at first. Dropping it kills the program.
pub struct Terminal {
    device: Arc<blocking::Pty>,
    child: Child,
    unread: Arc<Mutex<Vec<u8>>>,
}

impl Cmd {
    #[track_caller]
    pub fn on_terminal(self) -> Terminal {
        let wanted = self.into_std();
        let mut command = blocking::Command::new(wanted.get_program()).args(wanted.get_args());
        if let Some(directory) = wanted.get_current_dir() {
            command = command.current_dir(directory);
        }
        for (name, value) in wanted.get_envs() {
            command = match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let (device, other_end) = blocking::open().expect("a terminal");
        device.resize(Size::new(30, 100)).expect("a size");
        let terminal = Terminal {
            device: Arc::new(device),
            child: command.spawn(other_end).expect("the program starts"),
            unread: Arc::default(),
        };
        let (device, unread) = (terminal.device.clone(), terminal.unread.clone());
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = (&*device).read(&mut chunk) {
                let mut unread = unread.lock().expect("no holder panics");
                unread.extend(&chunk[..length]);
            }
        });
        terminal
    }
}

impl Terminal {
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let typed = (&*self.device).write_all(keys.as_bytes());
        typed.expect("the terminal is open");
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let size = Size::new(rows, columns);
        self.device.resize(size).expect("a size");
    }

    /// Waits for `text`, and returns what was shown since the last call, up to the end of `text`.
    #[track_caller]
    pub fn read_until(&self, text: &str) -> String {
        eventually(&format!("{text:?} on the terminal"), || {
            let mut unread = self.unread.lock().expect("no holder panics");
            let mut places = unread.windows(text.len());
            let Some(start) = places.position(|place| place == text.as_bytes()) else {
                return Err(String::from_utf8_lossy(&unread).into_owned());
            };
            let shown: Vec<u8> = unread.drain(..start + text.len()).collect();
            Ok(String::from_utf8_lossy(&shown).into_owned())
        })
    }

    /// Waits for the program to end by itself. `None` if a signal ended it.
    #[track_caller]
    pub fn exit_code(mut self) -> Option<i32> {
        let status = || self.child.try_wait().expect("our own child");
        eventually("the program on the terminal to end", status).code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
