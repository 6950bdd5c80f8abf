//! Builds the two pieces of `guest/` that run inside members.

use std::env;
use std::path::Path;

fn main() {
    println!("cargo::rerun-if-changed=guest");
    println!("cargo::rustc-check-cfg=cfg(has_clock)");
    let target = |part| env::var(format!("CARGO_CFG_TARGET_{part}")).unwrap_or_default();
    if target("OS") != "linux" || !["x86_64", "aarch64"].contains(&target("ARCH").as_str()) {
        return;
    }
    println!("cargo::rustc-cfg=has_clock");
    link(
        "vdso",
        "-nostdlib -ffreestanding -fno-stack-protector -fno-asynchronous-unwind-tables \
         -Wl,-T,guest/vdso.ld,--hash-style=both,--no-undefined,--build-id=none,-soname,linux-vdso.so.1",
    );
    link("preload", "-U_FORTIFY_SOURCE -ldl");
}

fn link(name: &str, flags: &str) {
    let directory = env::var_os("OUT_DIR").expect("cargo sets it");
    let compiler = cc::Build::new().opt_level(2).debug(false).get_compiler();
    let status = compiler
        .to_command()
        .args(["-shared", "-fPIC", "-s", "-o"])
        .arg(Path::new(&directory).join(format!("{name}.so")))
        .arg(format!("guest/{name}.c"))
        .args(flags.split_whitespace())
        .status();
    assert!(
        status.expect("the C compiler runs").success(),
        "guest/{name}.c does not build"
    );
}
