//! On a saturated machine, interrupting the apiserver for each of its messages costs both sides more
//! than the message. Linux's batch policy lets them gather; it has the same share of the CPU, and no
//! delay while a core is free.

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
