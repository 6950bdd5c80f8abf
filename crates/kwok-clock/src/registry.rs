//! A directory with a file for each process that is a member, or holds the clock.

use std::io;
use std::path::PathBuf;

/// A process that has registered, and still runs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub name: String,
    pub pid: i32,
    /// In ticks since the boot, to tell it from a later process of the same id.
    started: String,
}

impl Entry {
    pub(crate) fn is_running(&self) -> bool {
        start_of(self.pid).as_ref() == Some(&self.started)
    }
}

impl std::fmt::Display for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (process {})", self.name, self.pid)
    }
}

/// The fields of a `stat` file from the state on. The name before them may hold anything.
pub(crate) fn after_name(stat: &[u8]) -> &[u8] {
    let end = stat.iter().rposition(|&byte| byte == b')');
    end.and_then(|end| stat.get(end + 2..)).unwrap_or_default()
}

/// `None` for one that has ended, whether or not it has been reaped.
fn start_of(pid: i32) -> Option<String> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = str::from_utf8(after_name(&stat)).ok()?.split(' ');
    fields.next().filter(|state| !["Z", "X"].contains(state))?;
    fields.nth(18).map(str::to_owned)
}

#[derive(Clone, Debug)]
pub(crate) struct Registry(pub(crate) PathBuf);

impl Registry {
    pub(crate) fn add(&self, pid: i32, name: &str) -> io::Result<()> {
        // Otherwise each kubectl would leave a file.
        self.list()?;
        let started = start_of(pid).ok_or(io::ErrorKind::NotFound)?;
        kwok_api::atomic::write(&self.0.join(pid.to_string()), format!("{started} {name}"))
    }

    /// Sorted by name. Forgets those that have ended.
    pub(crate) fn list(&self) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for file in fs_err::read_dir(&self.0)? {
            let file = file?;
            let Ok(pid) = file.file_name().to_string_lossy().parse() else {
                continue;
            };
            let text = std::fs::read_to_string(file.path()).unwrap_or_default();
            let (started, name) = text.split_once(' ').unwrap_or_default();
            let (name, started) = (name.to_owned(), started.to_owned());
            let entry = Entry { name, pid, started };
            match entry.is_running() {
                true => entries.push(entry),
                // Another process may be doing the same.
                false => drop(std::fs::remove_file(file.path())),
            }
        }
        entries.sort();
        Ok(entries)
    }
}
