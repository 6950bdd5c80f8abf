//! Making the next program of this process a member.
//!
//! A helper traces the process across its exec. Before the program's first instruction it maps the clock and
//! the substitute vDSO, points the auxiliary vector at the latter, and lets go.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use kwok_api::Context;
use rustix::io::FdFlags;
use rustix::process::{PTracer, Pid, WaitOptions};

use super::arch;
use super::image::{self, Addresses, Image, KernelFunctions};
use super::tracee::Tracee;
use crate::Result;

const PRELOAD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));

struct Helper<'a> {
    register: &'a dyn Fn(i32) -> io::Result<()>,
    name: &'a str,
    pid: i32,
    /// The clock's file, which the program inherits.
    descriptor: u64,
    kernel: KernelFunctions,
}

/// Returns once the helper is waiting for this process to exec `command`. The helper gives `register`
/// the process's id when it has the clock in `directory`.
pub(crate) fn prepare(
    directory: &Path,
    name: &str,
    command: &mut Command,
    register: &dyn Fn(i32) -> io::Result<()>,
) -> Result<()> {
    let pid = std::process::id();
    command
        .env("LD_PRELOAD", with_preload(directory)?)
        .env("KWOK_CLOCK_PID", pid.to_string())
        .env("KWOK_CLOCK_LAUNCHER", std::env::current_exe()?)
        .env("KWOK_CLOCK_DIRECTORY", directory)
        .env("KWOK_CLOCK_MEMBER", name);
    let helper = Helper {
        register,
        name,
        pid: pid.cast_signed(),
        descriptor: inherited(fs_err::File::open(directory.join("time"))?)?,
        kernel: KernelFunctions::find()?,
    };
    helper.start().context("cannot trace the program")
}

/// Leaves a file open across the exec.
fn inherited(file: fs_err::File) -> io::Result<u64> {
    rustix::io::fcntl_setfd(&file, FdFlags::empty())?;
    Ok(file.into_raw_fd() as u64)
}

/// `LD_PRELOAD` with our library in it.
fn with_preload(directory: &Path) -> Result<OsString> {
    let file = directory.join("preload.so");
    if std::fs::read(&file).ok().as_deref() != Some(PRELOAD) {
        kwok_api::atomic::write(&file, PRELOAD)?;
    }
    let mut list = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    // The variable has no way to quote these.
    let ours = match file.to_string_lossy().contains([' ', ':', '$']) {
        false => file.to_string_lossy().into_owned(),
        true => {
            let low = fs_err::File::open(&file)?;
            // Above those that shell scripts take for themselves.
            let high = rustix::io::fcntl_dupfd_cloexec(&low, 100).map_err(io::Error::from)?;
            let descriptor = inherited(fs_err::File::from_parts(high.into(), &file))?;
            format!("/proc/{}/fd/{descriptor}", std::process::id())
        }
    };
    if !list.to_string_lossy().contains(&ours) {
        list.push(if list.is_empty() { "" } else { ":" });
        list.push(ours);
    }
    Ok(list)
}

/// `None` in the child.
fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the launcher has one thread, so the child finds no lock held.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

fn send(mut socket: &UnixStream, number: i32) -> io::Result<()> {
    socket.write_all(&number.to_ne_bytes())
}

fn receive(mut socket: &UnixStream) -> io::Result<i32> {
    let mut bytes = [0; 4];
    socket.read_exact(&mut bytes)?;
    Ok(i32::from_ne_bytes(bytes))
}

impl Helper<'_> {
    fn start(&self) -> io::Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        let Some(child) = fork()? else {
            drop(ours);
            // A grandchild, so that the program has no child that it knows nothing of.
            if let Ok(None) = fork()
                && let Err(error) = self.run(&theirs)
            {
                let name = self.name;
                let _ = writeln!(io::stderr(), "error: {name} cannot join the clock: {error}");
            }
            std::process::exit(0);
        };
        drop(theirs);
        // It fails where our caller had children reaped for it.
        let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
        let helper = Pid::from_raw(receive(&ours)?).ok_or(io::ErrorKind::InvalidData)?;
        // Only Yama needs this, and knows it. The permission ends with the helper.
        let _ = rustix::process::set_ptracer(PTracer::ProcessID(helper));
        send(&ours, 0)?;
        match receive(&ours)? {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }

    fn run(&self, socket: &UnixStream) -> io::Result<()> {
        send(socket, std::process::id().cast_signed())?;
        receive(socket)?;
        let tracee = match Tracee::seize(self.pid) {
            Ok(tracee) => tracee,
            Err(error) => return send(socket, error.raw_os_error().unwrap_or(libc::EPERM)),
        };
        send(socket, 0)?;
        if !tracee.run_to_new_program()? {
            return Ok(());
        }
        self.install(&tracee)?;
        (self.register)(self.pid)?;
        tracee.release()
    }

    fn install(&self, tracee: &Tracee) -> io::Result<()> {
        let page = rustix::param::page_size() as u64;
        let map = |address, length, access: i32, kind: i32, file| {
            let args = [address, length, access as u64, kind as u64, file, 0];
            tracee.call(libc::SYS_mmap, args)
        };
        let clock = map(0, page, libc::PROT_READ, libc::MAP_SHARED, self.descriptor)?;
        tracee.call(libc::SYS_close, [self.descriptor, 0, 0, 0, 0, 0])?;
        let (code, fresh) = (
            libc::PROT_READ | libc::PROT_EXEC,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        let entry = vdso_entry(tracee)?;
        let at = Addresses {
            clock,
            image: map(0, image::LENGTH, code, fresh, u64::MAX)?,
            kernel_vdso: tracee.read(entry)?,
        };
        let image = Image::fitted(&self.kernel, &at)?;
        for (address, word) in (at.image..).step_by(8).zip(image.bytes.as_chunks().0) {
            tracee.write(address, u64::from_ne_bytes(*word))?;
        }
        // SIGURG is ignored by default, and an ignored signal interrupts nothing.
        let args = [libc::SIGURG as u64, image.signal_action, 0, 8, 0, 0];
        tracee.call(libc::SYS_rt_sigaction, args)?;
        tracee.write(entry, at.image)
    }
}

/// The place on a new program's stack that holds the address of its vDSO.
fn vdso_entry(tracee: &Tracee) -> io::Result<u64> {
    // The count of arguments, the arguments and the variables. Each list ends with a zero.
    let mut address = arch::stack_pointer(&tracee.registers()?) + 8;
    for _ in 0..2 {
        while tracee.read(address)? != 0 {
            address += 8;
        }
        address += 8;
    }
    loop {
        match tracee.read(address)? {
            libc::AT_SYSINFO_EHDR => return Ok(address + 8),
            libc::AT_NULL => return Err(io::Error::other("the kernel gave it no vDSO")),
            _ => address += 16,
        }
    }
}
