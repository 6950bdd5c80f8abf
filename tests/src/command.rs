//! Running programs, with their output kept in files so that no full pipe can stall them.

use std::ffi::OsStr;
use std::fmt;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use tempfile::NamedTempFile;

use crate::{eventually, tail};

const RUN_DEADLINE: Duration = Duration::from_secs(600);

/// A command that has not started.
#[must_use = "call ok, fails, run or spawn"]
pub struct Cmd(Command);

impl Cmd {
    /// A program in the test's own environment. [`crate::Sandbox::command`] gives the private one.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        command.stdin(Stdio::null());
        Self(command)
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.args(args);
        self
    }

    /// Adds the words of `line`, split as a shell would. Nothing is expanded.
    #[track_caller]
    pub fn words(self, line: &str) -> Self {
        self.args(shlex::split(line).expect("balanced quotes"))
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.0.env_remove(name);
        self
    }

    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.0.current_dir(directory);
        self
    }

    pub fn stdin(mut self, input: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().expect("a file for stdin");
        file.write_all(input.as_ref())
            .and_then(|()| file.rewind())
            .expect("stdin is written");
        self.0.stdin(file);
        self
    }

    /// For tests that need pipes or another user.
    pub fn into_std(self) -> Command {
        self.0
    }

    /// Runs it, requires success and returns stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        self.run().success().stdout
    }

    /// Runs it, requires a non-zero exit and returns stderr.
    #[track_caller]
    pub fn fails(self) -> String {
        let output = self.run();
        assert!(
            output.code.is_some_and(|code| code != 0),
            "expected a failure of {}\n{output}",
            output.command
        );
        assert!(
            !output.stderr.contains("panicked at"),
            "{} panicked\n{output}",
            output.command
        );
        output.stderr
    }

    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().wait()
    }

    #[track_caller]
    pub fn spawn(mut self) -> Background {
        let words = std::iter::once(self.0.get_program()).chain(self.0.get_args());
        let command = words
            .map(OsStr::to_string_lossy)
            .collect::<Vec<_>>()
            .join(" ");
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a file for output"));
        self.0
            .stdout(stdout.reopen().expect("stdout"))
            .stderr(stderr.reopen().expect("stderr"));
        match self.0.spawn() {
            Ok(child) => Background {
                command,
                child,
                is_collected: false,
                stdout,
                stderr,
            },
            Err(error) => panic!("cannot start {command}: {error}"),
        }
    }
}

/// A running program. Dropping it kills it, and shows the end of its output if the test is failing.
pub struct Background {
    command: String,
    child: Child,
    is_collected: bool,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Background {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has written so far.
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Does nothing once it has ended.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            rustix::process::kill_process(Pid::from_child(&self.child), signal)
                .expect("our own child");
        }
    }

    /// Waits until `text` is on stdout or stderr.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        eventually(&format!("{text:?} from {}", self.command), || {
            let running = self.is_running();
            let found = self.stdout().contains(text) || self.stderr().contains(text);
            assert!(
                found || running,
                "{} ended without printing {text:?}",
                self.command
            );
            found
        });
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        let started = Instant::now();
        while self.is_running() {
            assert!(
                started.elapsed() < RUN_DEADLINE,
                "{} did not end",
                self.command
            );
            std::thread::sleep(Duration::from_millis(10));
        }
        self.is_collected = true;
        let code = self.child.wait().expect("it has ended").code();
        Output {
            command: self.command.clone(),
            code,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // Whoever has waited for it has its output.
        if self.is_collected {
            return;
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!(
                "----- {}\n{}\n{}",
                self.command,
                tail(&self.stdout(), 20),
                tail(&self.stderr(), 40)
            );
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file.path()).unwrap_or_default()).into_owned()
}

/// A program that has ended. It displays as exit code, stdout and stderr together, for snapshots.
#[derive(Clone, Debug)]
pub struct Output {
    command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Requires exit code 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.code == Some(0), "{} failed\n{self}", self.command);
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let code = self
            .code
            .map_or_else(|| "signal".to_owned(), |code| code.to_string());
        write!(
            f,
            "exit: {code}\n----- stdout\n{}----- stderr\n{}",
            self.stdout, self.stderr
        )
    }
}

impl From<Command> for Cmd {
    fn from(command: Command) -> Self {
        Self(command)
    }
}
