//! The substitute vDSO, fitted to the addresses of one process.

use std::collections::HashMap;
use std::io;
use std::mem::offset_of;
use std::time::SystemTime;

use libc::{Elf64_Ehdr, Elf64_Sym};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol};

use super::arch;
use crate::page::Fields;

const VDSO: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/vdso.so"));
/// In the padding of the ELF header, to say that its entry point is the clock's address.
const MARK: &[u8] = b"kwok";
const MARK_AT: usize = libc::EI_PAD;
const SA_RESTORER: u64 = 0x0400_0000;
/// Room for the image and what is put after it.
pub(super) const LENGTH: u64 = VDSO.len() as u64 + 256;

/// How far into the kernel's vDSO each function lies, which is the same in every process.
pub(super) struct KernelFunctions(HashMap<String, u64>);

impl KernelFunctions {
    pub(super) fn find() -> io::Result<Self> {
        let maps = fs_err::read_to_string("/proc/self/maps")?;
        let range = || {
            let line = maps.lines().find(|line| line.ends_with("[vdso]"))?;
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            let [start, end] = [start, end].map(|text| usize::from_str_radix(text, 16).ok());
            start.zip(end)
        };
        let (start, end) = range().ok_or_else(|| io::Error::other("the kernel has no vDSO"))?;
        // SAFETY: the kernel keeps its vDSO mapped, readable and unchanged for the life of the process.
        let bytes = unsafe { std::slice::from_raw_parts(start as *const u8, end - start) };
        let vdso = parse(bytes)?;
        let named = vdso.dynamic_symbols().map(|symbol| {
            let name = symbol.name().unwrap_or_default();
            (name.to_owned(), symbol.address())
        });
        Ok(Self(named.collect()))
    }
}

fn parse(bytes: &[u8]) -> io::Result<ElfFile64<'_, Endianness>> {
    ElfFile64::parse(bytes).map_err(io::Error::other)
}

/// Where things are in the member.
pub(super) struct Addresses {
    pub(super) clock: u64,
    pub(super) image: u64,
    pub(super) kernel_vdso: u64,
}

pub(super) struct Image {
    pub(super) bytes: Vec<u8>,
    /// The address of the kernel's form of a `sigaction` whose handler does nothing.
    pub(super) signal_action: u64,
}

impl Image {
    pub(super) fn fitted(kernel: &KernelFunctions, at: &Addresses) -> io::Result<Self> {
        // A copy, since the parser wants it aligned.
        let original = VDSO.to_vec();
        let (vdso, mut bytes) = (parse(&original)?, original.clone());
        let lacks = |name: &str| io::Error::other(format!("the vDSO has no {name}"));
        let own = |name| {
            let found = vdso.dynamic_symbols().find(|it| it.name() == Ok(name));
            found.map(|it| it.address()).ok_or_else(|| lacks(name))
        };
        let real = |name: &str| Some(at.kernel_vdso + kernel.0.get(name)?);

        let mut append = |code: &[u8]| {
            bytes.resize(bytes.len().next_multiple_of(8), 0);
            bytes.extend(code);
            at.image + (bytes.len() - code.len()) as u64
        };
        let flags = (libc::SA_RESTART | libc::SA_ONSTACK) as u64 | SA_RESTORER;
        let [handler, restorer] = [arch::RETURN, arch::RETURN_FROM_SIGNAL].map(&mut append);
        let action = [handler, flags, restorer, 0].map(u64::to_ne_bytes);
        let signal_action = append(&action.concat());
        let read_clock = (arch::OWN_CLOCK_GETTIME.map(append))
            .or_else(|| real(arch::CLOCK_GETTIME))
            .ok_or_else(|| lacks(arch::CLOCK_GETTIME))?;

        let mut put = |place: usize, new: &[u8]| bytes[place..][..new.len()].copy_from_slice(new);
        put(MARK_AT, MARK);
        put(offset_of!(Elf64_Ehdr, e_entry), &at.clock.to_ne_bytes());
        let link = [read_clock, at.clock].map(u64::to_ne_bytes);
        put(own("kwok_link")? as usize, &link.concat());

        let table = vdso.section_by_name(".dynsym");
        let table = table.ok_or_else(|| lacks("symbols"))?.address() as usize;
        let forward = own("kwok_forward")?;
        for symbol in vdso.dynamic_symbols().filter(|it| it.address() == forward) {
            let entry = table + symbol.index().0 * size_of::<Elf64_Sym>();
            match real(symbol.name().unwrap_or_default()) {
                Some(address) => put(
                    entry + offset_of!(Elf64_Sym, st_value),
                    &address.wrapping_sub(at.image).to_ne_bytes(),
                ),
                None => put(entry + offset_of!(Elf64_Sym, st_name), &[0; 4]),
            }
        }
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        Ok(Self {
            bytes,
            signal_action,
        })
    }
}

/// The clock that this process is a member of.
pub(crate) fn own_page() -> Option<&'static Fields> {
    // SAFETY: the entry is 0, or the address of an ELF header that stays mapped.
    let header = unsafe { (libc::getauxval(libc::AT_SYSINFO_EHDR) as *const Elf64_Ehdr).as_ref() }?;
    let is_ours = header.e_ident[MARK_AT..].starts_with(MARK);
    // SAFETY: with the mark, the launcher has mapped the clock there for good. Atomics of this size
    // may be loaded from read-only memory, and nothing stores through this reference.
    is_ours.then(|| unsafe { &*(header.e_entry as *const Fields) })
}

pub(crate) fn real_now() -> SystemTime {
    let Some(page) = own_page() else {
        return SystemTime::now();
    };
    loop {
        let (offset, now) = (page.offset(), SystemTime::now());
        if offset == page.offset() {
            return now - offset;
        }
    }
}
