use libc::user_regs_struct as Registers;

pub(crate) const CLOCK_GETTIME: &str = "__vdso_clock_gettime";

/// `syscall`
pub(crate) const SYSTEM_CALL: &[u8] = &[0x0f, 0x05];
/// `ret`
pub(crate) const RETURN: &[u8] = &[0xc3];
/// `mov eax, 15; syscall`
pub(crate) const RETURN_FROM_SIGNAL: &[u8] = &[0xb8, 15, 0, 0, 0, 0x0f, 0x05];
/// Code to read the real clock with, where the kernel's vDSO will not do.
pub(crate) const OWN_CLOCK_GETTIME: Option<&[u8]> = None;

pub(crate) fn instruction_pointer(registers: &Registers) -> u64 {
    registers.rip
}

pub(crate) fn stack_pointer(registers: &Registers) -> u64 {
    registers.rsp
}

pub(crate) fn set_call(registers: &mut Registers, number: u64, args: [u64; 6]) {
    let to = registers;
    to.rax = number;
    [to.rdi, to.rsi, to.rdx, to.r10, to.r8, to.r9] = args;
}

pub(crate) fn call_result(registers: &Registers) -> u64 {
    registers.rax
}
