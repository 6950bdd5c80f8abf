//! A clock that stock programs share, and that can be skipped while they are idle.
//!
//! Virtual time is real time plus an offset, which is in a file that every member maps. The launcher
//! gives a program a vDSO that adds it. A driver waits until every thread of every member is asleep,
//! raises the offset, and interrupts their waits. docs/concepts/clock.md has the user's view.
//!
//! This crate serves our other crates, and promises nothing to anyone else.

#![doc(hidden)]
#![allow(
    unsafe_code,
    reason = "shared memory, fork and ptrace have no safe interface"
)]
#![warn(clippy::undocumented_unsafe_blocks)]

mod clock;
mod driver;
#[cfg(not(has_clock))]
mod elsewhere;
mod launcher;
#[cfg(has_clock)]
mod linux;
mod page;
mod registry;

pub use clock::{Clock, Hold, LONGEST_OFFSET};
pub use driver::{Driver, Obstacle, Skip};
#[cfg(not(has_clock))]
use elsewhere as system;
pub use launcher::{JOIN_COMMAND, check, join};
#[cfg(has_clock)]
use linux as system;
pub use registry::Entry;

/// Where the last skip of this process's own clock ended. `None` if the process is no member.
pub fn last_skip() -> Option<std::time::SystemTime> {
    system::own_page().map(page::Fields::last_skip)
}

type Result<T, E = kwok_api::Error> = std::result::Result<T, E>;
