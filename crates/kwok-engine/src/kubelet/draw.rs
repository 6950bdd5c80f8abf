//! Values that look random, and are the same on every run.

use kwok_api::kubelet_step::Wait;

use super::clock::{NEVER, Nanos};

/// The length within `wait` that `random` picks.
pub(crate) fn within(wait: Wait, random: u64) -> Nanos {
    let Wait::Between(low, high) = wait else {
        return NEVER;
    };
    let extra = u128::from(random) % (high.saturating_sub(low).as_nanos() + 1);
    (low.as_nanos() + extra).try_into().unwrap_or(NEVER)
}

/// FNV-1a. The standard hasher may change between Rust releases, and draws must not.
pub(crate) fn hash(parts: &[&str]) -> u64 {
    let bytes = parts.iter().flat_map(|part| part.bytes().chain([0]));
    bytes.fold(0xcbf2_9ce4_8422_2325, |state, byte| {
        (state ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// One round of SplitMix64.
pub(crate) fn mix(state: u64) -> u64 {
    let state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}

/// 64 hexadecimal digits that look like a SHA-256.
pub(super) fn digest(seed: u64) -> String {
    let [a, b, c, d] = [0, 1, 2, 3].map(|word| mix(seed.wrapping_add(word)));
    format!("{a:016x}{b:016x}{c:016x}{d:016x}")
}
