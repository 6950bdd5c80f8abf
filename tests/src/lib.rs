//! What end-to-end tests stand on: a private home, real components, and clusters that clean up after themselves.
//!
//! The helpers block, and panic with everything that they know. A test with tasks of its own uses
//! `#[tokio::test(flavor = "multi_thread")]`, so that they keep running meanwhile.

mod cluster;
mod command;
mod components;
pub mod debian;
mod executables;
mod http;
mod poll;
mod python;
pub mod released;
mod sandbox;
mod terminal;
pub mod timers;

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

pub use cluster::Cluster;
pub use command::{Background, Cmd, Output};
pub use components::{Components, cache_dir, fetch, helm, prometheus};
pub use executables::{cargo, kwok_path, kwokctl_path, xtask_path};
pub use http::{Reply, WebServer, http_get};
pub use poll::{DEADLINE, Outcome, block_on, eventually, eventually_async, eventually_within};
pub use python::python_with;
pub use sandbox::Sandbox;
pub use terminal::Terminal;

/// A path in the source tree, such as `examples/crash-loop`.
pub fn repository(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(relative)
}

/// A path in the collection of other projects' files. Without `KWOK_TEST_CORPUS`, says that the test is skipped.
pub fn corpus(relative: &str) -> Option<PathBuf> {
    let Some(root) = std::env::var_os("KWOK_TEST_CORPUS").filter(|root| !root.is_empty()) else {
        skipped("KWOK_TEST_CORPUS is not set");
        return None;
    };
    let path = Path::new(&root).join(relative);
    assert!(path.exists(), "KWOK_TEST_CORPUS has no {}", path.display());
    Some(path)
}

/// Says that the running test is skipped, past the capture of its output.
pub fn skipped(reason: &str) {
    use std::io::Write;
    let thread = std::thread::current();
    let _ = writeln!(
        std::io::stderr(),
        "skipped {}: {reason}",
        thread.name().unwrap_or("a test")
    );
}

/// A loopback port that is free, and that no other test of this run is given.
pub fn free_port() -> u16 {
    // Below the kernel's range for outgoing connections, and far below the ports that kwokctl picks.
    static NEXT: LazyLock<AtomicU32> =
        LazyLock::new(|| AtomicU32::new(rand::random_range(0..8000)));
    (0..8000)
        .map(|_| 12000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 8000) as u16)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .expect("a free port")
}

fn tail(text: &str, count: usize) -> String {
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..]
        .iter()
        .map(|line| format!("{line:.300}\n"))
        .collect()
}
