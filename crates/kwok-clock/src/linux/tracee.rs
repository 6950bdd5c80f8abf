//! A process under ptrace.

use std::io;
use std::mem::MaybeUninit;

use libc::c_long;

use super::arch::{self, Registers};

const AT_EXEC: i32 = libc::SIGTRAP | libc::PTRACE_EVENT_EXEC << 8;
const AT_SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;

/// It is killed if this process ends before it lets go, so no program runs half prepared.
pub(super) struct Tracee(i32);

impl Tracee {
    pub(super) fn seize(pid: i32) -> io::Result<Self> {
        let options =
            libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL;
        let tracee = Self(pid);
        tracee.request(libc::PTRACE_SEIZE as _, 0, options as u64)?;
        Ok(tracee)
    }

    /// Stops it at the first instruction of its next program. `false` if it ends first.
    pub(super) fn run_to_new_program(&self) -> io::Result<bool> {
        Ok(self.wait(AT_EXEC, libc::PTRACE_CONT as _)? && self.run_to_system_call()?)
    }

    pub(super) fn release(self) -> io::Result<()> {
        self.request(libc::PTRACE_DETACH as _, 0, 0)
    }

    pub(super) fn read(&self, address: u64) -> io::Result<u64> {
        let mut word = 0_u64;
        self.request(libc::PTRACE_PEEKDATA as _, address, &raw mut word as u64)?;
        Ok(word)
    }

    /// Also to memory that the process itself may not write.
    pub(super) fn write(&self, address: u64, word: u64) -> io::Result<()> {
        self.request(libc::PTRACE_POKEDATA as _, address, word)
    }

    pub(super) fn registers(&self) -> io::Result<Registers> {
        // SAFETY: the registers are plain integers, for which zero is a value.
        let mut registers = unsafe { MaybeUninit::zeroed().assume_init() };
        self.transfer(libc::PTRACE_GETREGSET as _, &mut registers)?;
        Ok(registers)
    }

    /// Has it make a system call, and leaves its code and registers as they were.
    pub(super) fn call(&self, number: c_long, args: [u64; 6]) -> io::Result<u64> {
        let mut saved = self.registers()?;
        let place = arch::instruction_pointer(&saved);
        let code = self.read(place)?;
        let mut call = code.to_ne_bytes();
        call[..arch::SYSTEM_CALL.len()].copy_from_slice(arch::SYSTEM_CALL);
        self.write(place, u64::from_ne_bytes(call))?;

        let mut registers = saved;
        arch::set_call(&mut registers, number as u64, args);
        self.transfer(libc::PTRACE_SETREGSET as _, &mut registers)?;
        // Into the call, and out of it.
        if !(self.run_to_system_call()? && self.run_to_system_call()?) {
            return Err(io::Error::other("it has ended"));
        }
        let result = arch::call_result(&self.registers()?);

        self.write(place, code)?;
        self.transfer(libc::PTRACE_SETREGSET as _, &mut saved)?;
        match result.cast_signed() {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            _ => Ok(result),
        }
    }

    fn run_to_system_call(&self) -> io::Result<bool> {
        self.request(libc::PTRACE_SYSCALL as _, 0, 0)?;
        self.wait(AT_SYSTEM_CALL, libc::PTRACE_SYSCALL as _)
    }

    /// Waits for the `wanted` stop, and hands on any signal that comes first.
    fn wait(&self, wanted: i32, resume: c_long) -> io::Result<bool> {
        loop {
            let mut status = 0;
            // SAFETY: it writes one integer, to a place that is ours.
            if unsafe { libc::waitpid(self.0, &raw mut status, libc::__WALL) } < 0 {
                match io::Error::last_os_error() {
                    error if error.kind() == io::ErrorKind::Interrupted => continue,
                    error => return Err(error),
                }
            }
            match status >> 8 {
                _ if !libc::WIFSTOPPED(status) => return Ok(false),
                stop if stop == wanted => return Ok(true),
                signal @ ..0x80 => self.request(resume, 0, signal as u64)?,
                _ => self.request(resume, 0, 0)?,
            }
        }
    }

    fn transfer(&self, request: c_long, registers: &mut Registers) -> io::Result<()> {
        let mut buffer = libc::iovec {
            iov_base: std::ptr::from_mut(registers).cast(),
            iov_len: size_of::<Registers>(),
        };
        self.request(request, libc::NT_PRSTATUS as u64, &raw mut buffer as u64)?;
        match buffer.iov_len == size_of::<Registers>() {
            true => Ok(()),
            false => Err(io::Error::other("it is not a 64-bit program")),
        }
    }

    fn request(&self, request: c_long, address: u64, data: u64) -> io::Result<()> {
        let pid = c_long::from(self.0);
        // SAFETY: where `data` is a pointer, each caller above points it at a live value of the size
        // that its request uses. Everything else acts on the other process.
        match unsafe { libc::syscall(libc::SYS_ptrace, request, pid, address, data) } {
            0.. => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
