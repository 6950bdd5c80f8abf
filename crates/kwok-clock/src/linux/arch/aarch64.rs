//! This side has not been run.

use libc::user_regs_struct as Registers;

pub(crate) const CLOCK_GETTIME: &str = "__kernel_clock_gettime";

/// `svc #0`
pub(crate) const SYSTEM_CALL: &[u8] = &[0x01, 0, 0, 0xd4];
/// `ret`
pub(crate) const RETURN: &[u8] = &[0xc0, 0x03, 0x5f, 0xd6];
/// `mov x8, #139; svc #0`
pub(crate) const RETURN_FROM_SIGNAL: &[u8] = &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4];
/// `mov x8, #113; svc #0; ret`. The kernel's vDSO may borrow the register in which Go keeps its
/// goroutine, and Go's signal handler allows for that only in the vDSO that it knows, which is ours.
pub(crate) const OWN_CLOCK_GETTIME: Option<&[u8]> = Some(&[
    0x28, 0x0e, 0x80, 0xd2, 0x01, 0, 0, 0xd4, 0xc0, 0x03, 0x5f, 0xd6,
]);

pub(crate) fn instruction_pointer(registers: &Registers) -> u64 {
    registers.pc
}

pub(crate) fn stack_pointer(registers: &Registers) -> u64 {
    registers.sp
}

pub(crate) fn set_call(registers: &mut Registers, number: u64, args: [u64; 6]) {
    registers.regs[8] = number;
    registers.regs[..6].copy_from_slice(&args);
}

pub(crate) fn call_result(registers: &Registers) -> u64 {
    registers.regs[0]
}
