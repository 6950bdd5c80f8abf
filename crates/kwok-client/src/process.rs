//! Settings of the whole process, for a program that makes many requests. Only `main` should call these.

use rustix::process::{Resource, getrlimit, setrlimit};

/// The most that every macOS allows.
const OPEN_FILES: u64 = 10_240;

/// Each request in flight holds a connection, and macOS starts programs at 256 files. Go programs do the same.
#[doc(hidden)]
pub fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let allowed = limit.maximum.unwrap_or(u64::MAX).min(OPEN_FILES);
    limit.current = limit.current.map(|current| current.max(allowed));
    // A refusal leaves the limit as it was, which is usually enough.
    let _ = setrlimit(Resource::Nofile, limit);
}

/// On a saturated machine, interrupting the apiserver for each of its messages costs both sides more
/// than the message. Linux's batch policy lets them gather; it has the same share of the CPU, and no
/// delay while a core is free.
///
/// Applies to the calling thread, and to the threads and processes that it starts afterwards.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "rustix has no sched_setscheduler")]
pub fn work_in_bursts() {
    // SAFETY: both calls concern only this thread, and the parameter is valid when all zeroes.
    unsafe {
        // Any other policy is the user's choice. A refusal costs only some speed.
        if libc::sched_getscheduler(0) == libc::SCHED_OTHER {
            libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn work_in_bursts() {}
