//! Host processes, known by id and start time so that a reused id is never mistaken for ours.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{Error, Result};

/// How long a killed process may take to leave, with gigabytes to unmap.
const EXIT_LIMIT: Duration = Duration::from_secs(60);

/// One process, for all time.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Identity {
    pid: i32,
    started: String,
}

impl Identity {
    /// The living process with this id. A zombie is not living.
    pub fn of(pid: i32) -> Option<Self> {
        (pid > 0).then(|| platform::identify(pid)).flatten()
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    pub fn is_running(&self) -> bool {
        Self::of(self.pid).as_ref() == Some(self)
    }

    /// The process that [`spawn_detached`] wrote to this file.
    pub(crate) fn read(stamp: &Path) -> Option<Self> {
        platform::parse_stamp(&String::from_utf8_lossy(&std::fs::read(stamp).ok()?))
    }

    /// Ends the process and its group: SIGTERM, then SIGKILL after `grace`.
    pub(crate) async fn end(&self, grace: Duration) -> Result<()> {
        if !grace.is_zero() && self.signal_and_wait(Signal::TERM, grace).await {
            return Ok(());
        }
        if self.signal_and_wait(Signal::KILL, EXIT_LIMIT).await {
            return Ok(());
        }
        Err(
            Error::new(format!("process {} still runs after SIGKILL", self.pid))
                .hint("run the command as the user who created the cluster"),
        )
    }

    async fn signal_and_wait(&self, signal: Signal, limit: Duration) -> bool {
        if let Some(leader) = Pid::from_raw(self.pid).filter(|_| self.is_running()) {
            // Whether it worked shows below.
            let _ = rustix::process::kill_process_group(leader, signal);
        }
        let deadline = Instant::now() + limit;
        while self.is_running() {
            if Instant::now() > deadline {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        true
    }
}

/// Starts a process in a session of its own, with its output in `log` and its identity in `stamp`.
/// On Linux the child writes the stamp itself before it becomes the program, so there is no moment at
/// which killing kwokctl leaves a process that nothing records.
pub(crate) fn spawn_detached(mut command: Command, log: File, stamp: File) -> io::Result<u32> {
    command
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    platform::before_spawn(&stamp)?;
    let childs_stamp = stamp.try_clone()?;
    // A pipe that our caller left open for us must not stay open for the cluster's whole life.
    let inherited: Vec<i32> = std::fs::read_dir("/dev/fd")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&descriptor| descriptor > 2)
        .collect();
    #[allow(
        unsafe_code,
        reason = "the standard library has no safe way to call setsid in a child"
    )]
    // SAFETY: the closure only makes system calls, and neither allocates nor takes a lock. The child has
    // one thread, so nothing closes a descriptor under it; one closed earlier only gives EBADF.
    unsafe {
        command.pre_exec(move || {
            rustix::process::setsid()?;
            for &descriptor in &inherited {
                let descriptor = std::os::fd::BorrowedFd::borrow_raw(descriptor);
                let _ = rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC);
            }
            platform::in_child(&childs_stamp)
        });
    }
    // Through tokio, which reaps the child if it ends before we do.
    let pid = tokio::process::Command::from(command)
        .spawn()?
        .id()
        .unwrap_or_default();
    platform::after_spawn(&stamp, pid)?;
    Ok(pid)
}

#[cfg(target_os = "linux")]
mod platform {
    use std::fs::File;
    use std::io::{self, Write};

    use rustix::fs::{Mode, OFlags};

    use super::Identity;

    /// Start times count from boot, so they mean nothing without it.
    fn boot() -> String {
        let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        id.trim().to_owned()
    }

    pub(super) fn identify(pid: i32) -> Option<Identity> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        parse_stat(&boot(), &String::from_utf8_lossy(&stat))
    }

    pub(super) fn parse_stamp(stamp: &str) -> Option<Identity> {
        let (boot, stat) = stamp.split_once('\n')?;
        parse_stat(boot, stat)
    }

    fn parse_stat(boot: &str, stat: &str) -> Option<Identity> {
        // The program's name, in parentheses, may hold anything.
        let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let (state, threads, started) = (*fields.first()?, *fields.get(17)?, fields.get(19)?);
        // A dead first thread shows as a zombie while the others still hold the ports and files.
        if matches!(state, "Z" | "X") && matches!(threads, "0" | "1") {
            return None;
        }
        Some(Identity {
            pid: stat.split(' ').next()?.parse().ok()?,
            started: format!("{boot}+{started}"),
        })
    }

    pub(super) fn before_spawn(mut stamp: &File) -> io::Result<()> {
        writeln!(stamp, "{}", boot())
    }

    pub(super) fn in_child(stamp: &File) -> io::Result<()> {
        let mut buffer = [0; 1024];
        let stat = rustix::fs::open(
            c"/proc/self/stat",
            OFlags::RDONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        let length = rustix::io::read(stat, &mut buffer)?;
        rustix::io::write(stamp, &buffer[..length])?;
        Ok(())
    }

    pub(super) fn after_spawn(_: &File, _: u32) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::fs::File;
    use std::io;

    use super::Identity;

    pub(super) fn identify(pid: i32) -> Option<Identity> {
        let output = std::process::Command::new("/bin/ps")
            .args(["-o", "state=", "-o", "lstart=", "-p", &pid.to_string()])
            .envs([("LC_ALL", "C"), ("TZ", "UTC")])
            .output()
            .ok()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let (state, started) = text.trim().split_once(' ')?;
        (!state.starts_with('Z')).then(|| Identity {
            pid,
            started: started.trim().to_owned(),
        })
    }

    pub(super) fn parse_stamp(stamp: &str) -> Option<Identity> {
        serde_json::from_str(stamp).ok()
    }

    pub(super) fn before_spawn(_: &File) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn in_child(_: &File) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn after_spawn(stamp: &File, pid: u32) -> io::Result<()> {
        Ok(serde_json::to_writer(stamp, &identify(pid.cast_signed()))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_process_that_was_started_is_signalled() {
        let dir = tempfile::tempdir().unwrap();
        let create = |name| File::create(dir.path().join(name)).unwrap();
        let mut command = Command::new("sleep");
        command.arg("60");
        let pid = spawn_detached(command, create("log"), create("stamp")).unwrap();
        let ours = Identity::read(&dir.path().join("stamp")).unwrap();
        assert_eq!(ours.pid.cast_unsigned(), pid);

        let earlier_holder_of_the_id = Identity {
            started: "long ago".to_owned(),
            ..ours.clone()
        };
        earlier_holder_of_the_id.end(Duration::ZERO).await.unwrap();
        assert!(ours.is_running());

        ours.end(Duration::from_secs(5)).await.unwrap();
        assert!(!ours.is_running());
    }
}
