#!/bin/sh
# Wraps the Rust 1.94 of `cargo xtask check`, where a macro that sysinfo uses is still unstable.
[ "${CARGO_PKG_NAME:-}" = sysinfo ] && RUSTC_BOOTSTRAP=1 exec "$@" '-Zcrate-attr=feature(cfg_select)'
exec "$@"
