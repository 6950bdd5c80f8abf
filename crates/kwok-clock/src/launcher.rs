//! The command that turns its own process into a member, and the trial of it.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, SystemTime};

use kwok_api::{Context, Error, ErrorKind};

use crate::clock::{Clock, JOIN};
use crate::{Result, system};

/// The launcher's first argument. `guest/preload.c` has it too.
pub const JOIN_COMMAND: &str = JOIN;

/// Takes the arguments after [`JOIN_COMMAND`]: a clock's directory, the member's name, the program, and its
/// whole command line. Returns only on failure. With no arguments it prints the time, for [`check`].
///
/// The process must have one thread.
pub fn join(args: &[OsString]) -> ExitCode {
    let [directory, name, program, own_name, rest @ ..] = args else {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let written = writeln!(std::io::stdout(), "{}", now.as_secs());
        return ExitCode::from(u8::from(written.is_err()));
    };
    let mut command = Command::new(program);
    command.arg0(own_name).args(rest);
    let (directory, name) = (Path::new(directory), name.to_string_lossy());
    let prepared = Clock::open(directory).and_then(|clock| {
        system::prepare(directory, &name, &mut command, &|pid| {
            clock.member_registry().add(pid, &name)?;
            clock.page.count_arrival();
            Ok(())
        })
    });
    // As a shell reports them.
    let (code, message) = match prepared.map(|()| command.exec()) {
        Err(error) => (126, error.to_string()),
        Ok(error) => (
            126 + u8::from(error.kind() == std::io::ErrorKind::NotFound),
            format!("cannot run {}: {error}", program.display()),
        ),
    };
    let _ = writeln!(std::io::stderr(), "error: {message}");
    ExitCode::from(code)
}

/// Runs a program on a clock of its own, to see that this machine allows it.
pub fn check(launcher: &Path) -> Result<()> {
    const AHEAD: Duration = Duration::from_hours(1000);
    let refuse = |why: &str| {
        let message = format!("a virtual clock cannot work here: {why}");
        Error::of(ErrorKind::Unsupported, message)
    };
    if !cfg!(has_clock) {
        return Err(refuse("it needs Linux on x86-64 or arm64"));
    }
    let directory = tempfile::tempdir()?;
    let clock = Clock::create(directory.path())?;
    clock.page.raise_offset(AHEAD, system::real_now());
    let earliest = clock.now() - AHEAD / 2;
    let mut trial = clock.command(launcher, "trial", launcher.as_os_str());
    let output = trial.arg(JOIN).stdin(Stdio::null()).output();
    let output = output.context(format_args!("cannot run {}", launcher.display()))?;
    let seconds = String::from_utf8_lossy(&output.stdout).trim().parse();
    match seconds.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)) {
        Ok(seen) if seen > earliest => Ok(()),
        Ok(_) => Err(refuse("programs do not take the time from the vDSO")),
        Err(_) => {
            let complaint = String::from_utf8_lossy(&output.stderr);
            let line = complaint.lines().next().unwrap_or("the launcher failed");
            Err(refuse(line.trim_start_matches("error: ")).hint(
                "each program is traced for a moment as it starts: that needs kernel.yama.ptrace_scope \
                 at 0 or 1, no debugger, and in a container a seccomp profile that allows ptrace",
            ))
        }
    }
}
