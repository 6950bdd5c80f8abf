//! The program under test, and its log.

use std::ffi::{OsStr, OsString};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use kwok::{Clock, Error, ErrorKind, Result};
use kwok_api::Context;
use rustix::process::{Pid, Signal};
use tempfile::NamedTempFile;

/// Leads the controller's process group, and kills it when we go, however we go.
const KEEPER: &str = "read _; kill -s KILL 0";
const KUBECONFIG: &str = "{kubeconfig}";
const LOG_KEPT: u64 = 64 << 10;

pub(super) fn check_program(program: &OsStr) -> Result<()> {
    let is_runnable = |path: &Path| {
        path.metadata()
            .is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let (path, directories) = (
        Path::new(program),
        std::env::var_os("PATH").unwrap_or_default(),
    );
    let (is_found, why) = match program.as_encoded_bytes().contains(&b'/') {
        true if path.exists() => (is_runnable(path), "it is not an executable file"),
        true => (false, "there is no such file"),
        false => {
            let mut places = std::env::split_paths(&directories);
            (
                places.any(|it| is_runnable(&it.join(path))),
                "it is not on PATH; for a file here, begin with ./",
            )
        }
    };
    match is_found {
        true => Ok(()),
        false => Err(Error::of(
            ErrorKind::NotFound,
            format!("cannot run the controller {}: {why}", path.display()),
        )),
    }
}

/// The controller's output in one run, with lines of ours among it.
pub(super) struct Log(NamedTempFile);

impl Log {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(
            tempfile::Builder::new()
                .prefix("kwok-explore-")
                .append(true)
                .tempfile()?,
        ))
    }

    pub(super) fn clear(&self) -> Result<()> {
        Ok(self.0.as_file().set_len(0)?)
    }

    pub(super) fn note(&self, text: impl std::fmt::Display) {
        // The log only explains, so a run does not fail for it.
        let _ = self
            .0
            .as_file()
            .write_all(format!("[explore] {text}\n").as_bytes());
    }

    pub(super) fn tail(&self) -> String {
        let mut bytes = Vec::new();
        let read = self.0.reopen().and_then(|mut file| {
            file.seek(SeekFrom::Start(
                file.metadata()?.len().saturating_sub(LOG_KEPT),
            ))?;
            file.take(LOG_KEPT).read_to_end(&mut bytes)
        });
        read.map_or_else(
            |error| error.to_string(),
            |_| String::from_utf8_lossy(&bytes).into_owned(),
        )
    }

    /// For a message.
    pub(super) fn last_words(&self) -> String {
        let tail = self.tail();
        let lines: Vec<&str> = tail
            .lines()
            .filter(|line| !line.starts_with("[explore]"))
            .collect();
        match lines.is_empty() {
            true => "It printed nothing.".to_owned(),
            false => format!(
                "Its last output:\n  {}",
                lines[lines.len().saturating_sub(15)..].join("\n  ")
            ),
        }
    }
}

/// Dropping it kills it, and whatever it has started.
pub(super) struct Controller {
    child: Child,
    keeper: Keeper,
}

struct Keeper(Child);

impl Controller {
    pub(super) fn start(
        words: &[OsString],
        kubeconfig: &Path,
        clock: Option<&Clock>,
        log: &Log,
    ) -> Result<Self> {
        let mut keeper = Command::new("/bin/sh");
        keeper
            .args(["-c", KEEPER])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let keeper = Keeper(
            keeper
                .process_group(0)
                .spawn()
                .context("cannot run /bin/sh")?,
        );
        let mut command = match clock {
            Some(clock) => clock.command(&words[0])?,
            None => Command::new(&words[0]),
        };
        let fill_in = |word: &OsString| match word.to_str() {
            Some(word) => word
                .replace(KUBECONFIG, &kubeconfig.to_string_lossy())
                .into(),
            None => word.clone(),
        };
        command
            .args(words[1..].iter().map(fill_in))
            .env("KUBECONFIG", kubeconfig);
        // In a pod, as CI jobs often are, clients would prefer the cluster around them.
        command
            .env_remove("KUBERNETES_SERVICE_HOST")
            .env_remove("KUBERNETES_SERVICE_PORT");
        let output = || log.0.as_file().try_clone();
        command
            .stdin(Stdio::null())
            .stdout(output()?)
            .stderr(output()?);
        let child = command.process_group(keeper.0.id().cast_signed()).spawn();
        let child = child.context(format_args!(
            "cannot run the controller {}",
            words[0].display()
        ))?;
        Ok(Self { child, keeper })
    }

    /// Valid for as long as this value lives.
    pub(super) fn group(&self) -> Pid {
        Pid::from_child(&self.keeper.0)
    }

    pub(super) fn exit(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Only Linux tells, and only there is a virtual clock for which it matters.
    pub(super) fn has_children(&self) -> bool {
        let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
        let is_alive = |pid: &str| {
            let stat = read(Path::new(&format!("/proc/{pid}/stat")));
            stat.rsplit_once(") ")
                .is_some_and(|(_, rest)| !rest.starts_with('Z'))
        };
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.child.id()));
        let mut threads = threads.into_iter().flatten().flatten();
        threads.any(|thread| {
            read(&thread.path().join("children"))
                .split_whitespace()
                .any(is_alive)
        })
    }
}

pub(super) fn kill_group(group: Pid) {
    // It may have been killed already.
    let _ = rustix::process::kill_process_group(group, Signal::KILL);
}

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        kill_group(Pid::from_child(&self.0));
        let _ = self.0.wait();
    }
}
