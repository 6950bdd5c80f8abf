/* One segment that starts with the ELF header, so that an address in it is also a place in the file. */
PHDRS {
    text PT_LOAD FLAGS(5) FILEHDR PHDRS;
    dynamic PT_DYNAMIC FLAGS(4);
}

SECTIONS {
    . = SIZEOF_HEADERS;
    .hash : { *(.hash) } :text
    .gnu.hash : { *(.gnu.hash) }
    .dynsym : { *(.dynsym) }
    .dynstr : { *(.dynstr) }
    .gnu.version : { *(.gnu.version) }
    .gnu.version_d : { *(.gnu.version_d) }
    .dynamic : { *(.dynamic) } :text :dynamic
    .link : { *(.link) *(.rodata*) } :text
    .text : { *(.text*) }
    /DISCARD/ : { *(.note*) *(.eh_frame*) *(.comment) }
}

VERSION {
    LINUX_2.6 { global: __vdso_*; kwok_link; kwok_forward; };
    LINUX_2.6.39 { global: __kernel_*; local: *; };
}
