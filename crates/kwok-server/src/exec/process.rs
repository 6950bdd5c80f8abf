//! A command that lives no longer than the session that started it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use futures::future::OptionFuture;
use kwok_api::pod_rules::LocalExec;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncRead;
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use crate::streams::command::Ending;
use crate::streams::{Input, Output, read_chunk};

/// How long output may pause after the exit. A child left in the background can keep a pipe open.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub(super) type Source = Box<dyn AsyncRead + Unpin + Send>;

pub(super) fn source(reader: impl AsyncRead + Unpin + Send + 'static) -> Source {
    Box::new(reader)
}

/// A command and the surroundings to give it.
pub(crate) struct Launch {
    program: String,
    arguments: Vec<String>,
    local: LocalExec,
}

impl Launch {
    /// `None` if there is not even a program.
    pub(crate) fn new(words: impl IntoIterator<Item = String>, local: LocalExec) -> Option<Self> {
        let mut words = words.into_iter();
        Some(Launch {
            program: words.next()?,
            arguments: words.collect(),
            local,
        })
    }

    /// Starts it with a pipe for each of stdin, stdout and stderr that is wanted.
    pub(crate) fn with_pipes(self, wanted: [bool; 3]) -> Result<Process, String> {
        let [stdin, stdout, stderr] = wanted.map(|wanted| {
            if wanted {
                Stdio::piped()
            } else {
                Stdio::null()
            }
        });
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .envs(self.variables())
            .current_dir(self.directory()?);
        command
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .process_group(0);
        if let Some(user) = self.local.security_context.run_as_user {
            command.uid(user);
        }
        if let Some(group) = self.local.security_context.run_as_group {
            command.gid(group);
        }
        self.started(command.spawn())
    }

    pub(super) fn on_terminal(self, device: pty_process::Pts) -> Result<Process, String> {
        let mut command = pty_process::Command::new(&self.program)
            .args(&self.arguments)
            .env("TERM", "xterm")
            .envs(self.variables())
            .current_dir(self.directory()?);
        if let Some(user) = self.local.security_context.run_as_user {
            command = command.uid(user);
        }
        if let Some(group) = self.local.security_context.run_as_group {
            command = command.gid(group);
        }
        self.started(command.spawn(device).map_err(|error| match error {
            pty_process::Error::Io(error) => error,
            other => io::Error::other(other.to_string()),
        }))
    }

    fn variables(&self) -> impl Iterator<Item = (&String, &String)> {
        self.local
            .envs
            .iter()
            .map(|variable| (&variable.name, &variable.value))
    }

    /// Checked here, because a start that fails on it would blame the program.
    fn directory(&self) -> Result<PathBuf, String> {
        let name = Some(self.local.work_dir.as_str())
            .filter(|name| !name.is_empty())
            .unwrap_or(".");
        Some(kwok_api::config::expand_home(name))
            .filter(|path| path.is_dir())
            .ok_or_else(|| {
                format!("the rule's workDir {name:?} is not a directory on the simulator's host")
            })
    }

    fn started(&self, child: io::Result<Child>) -> Result<Process, String> {
        child
            .map(|child| Process { child })
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => format!(
                    "command {:?} was not found on the simulator's host",
                    self.program
                ),
                _ => format!(
                    "cannot run {:?} on the simulator's host: {error}",
                    self.program
                ),
            })
    }
}

/// The leader of a process group, which is killed if this is dropped before the leader exits.
pub(crate) struct Process {
    child: Child,
}

impl Process {
    /// Connects the pipes that it was started with, and returns its exit code.
    pub(crate) async fn pipe(
        mut self,
        stdin: Option<Input>,
        stdout: Option<Output>,
        stderr: Option<Output>,
    ) -> Ending {
        let input = stdin
            .zip(self.child.stdin.take())
            .map(|(stdin, pipe)| stdin.copy_to(pipe));
        let stdout = stdout.zip(self.child.stdout.take().map(source));
        let stderr = stderr.zip(self.child.stderr.take().map(source));
        self.finish(
            OptionFuture::from(input),
            stdout.into_iter().chain(stderr).collect(),
        )
        .await
    }

    /// Feeds the command through `input`, relays all that it prints, and returns its exit code.
    pub(super) async fn finish(
        mut self,
        input: impl Future,
        outputs: Vec<(Output, Source)>,
    ) -> Ending {
        let exited = CancellationToken::new();
        let relays = outputs.into_iter().map(|(output, mut source)| {
            let exited = &exited;
            async move {
                loop {
                    let read = tokio::select! {
                        biased;
                        read = read_chunk(&mut source) => read,
                        () = async { exited.cancelled().await; tokio::time::sleep(LAST_WORDS).await } => break,
                    };
                    if !output.relay(read).await {
                        break;
                    }
                }
            }
        });
        let wait = async {
            let status = self.child.wait().await;
            exited.cancel();
            status
        };
        let (status, ..) = tokio::join!(
            wait,
            exited.run_until_cancelled(input),
            futures::future::join_all(relays)
        );
        let status = status.map_err(|error| format!("cannot wait for the command: {error}"))?;
        Ok(status
            .code()
            .unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // There is an id only until the child is reaped, so it cannot be another process's.
        if let Some(leader) = self
            .child
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?))
        {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}
