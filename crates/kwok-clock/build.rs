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
    build(
        "vdso",
        "-ffreestanding -fno-stack-protector -fno-asynchronous-unwind-tables",
        "-nostdlib -Wl,-T,guest/vdso.ld,--hash-style=both,--no-undefined,--build-id=none,-soname,linux-vdso.so.1",
    );
    build("preload", "-U_FORTIFY_SOURCE", "-ldl");
}

/// In two steps, since Zig's compiler has no C headers under `-nostdlib`.
fn build(name: &str, compile: &str, link: &str) {
    let output = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join(name);
    let (object, source) = (output.with_extension("o"), format!("guest/{name}.c"));
    let compiler = cc::Build::new().opt_level(2).debug(false).get_compiler();
    let run = |mode: &[&str], input: &Path, output: &Path, flags: &str| {
        let mut command = compiler.to_command();
        command.args(mode).arg("-o").args([output, input]);
        let status = command.args(flags.split_whitespace()).status();
        assert!(
            status.expect("the C compiler runs").success(),
            "{source} does not build"
        );
    };
    run(&["-c", "-fPIC"], Path::new(&source), &object, compile);
    run(
        &["-shared", "-s"],
        &object,
        &output.with_extension("so"),
        link,
    );
}
