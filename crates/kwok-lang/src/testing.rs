//! What the crate's unit tests share.

use proptest::test_runner::{Config, RngSeed};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::limits::SPENT;

pub(crate) fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

pub(crate) fn fixed_rng() -> SmallRng {
    SmallRng::seed_from_u64(0)
}

/// The length of a large text. A large list or map has a sixteenth as many items.
pub(crate) const LARGE: usize = 16_000;

/// Arguments of every shape that can make a function work hard, and two small ones to go beside them.
pub(crate) fn hard_inputs() -> Map<String, Value> {
    let items = 0..LARGE / 16;
    let deep = (0..95).fold(
        json!("\n".repeat(LARGE / 16)),
        |inner, _| json!({"k": inner}),
    );
    let inputs = json!({
        "text": "x".repeat(LARGE),
        "marks": "A b,<%c/'$1\n\u{1}é.5".repeat(LARGE / 16),
        "json": format!("[{}0]", r#"{"":0},"#.repeat(LARGE / 8)),
        "digits": "9".repeat(LARGE / 4),
        "list": items.clone().map(|at| json!({"key": format!("{}", at * 7 % 1000), "value": at})).collect::<Value>(),
        "numbers": items.clone().map(|at| at % 100).collect::<Value>(),
        "map": items.map(|at| (format!("key-{at}"), at)).collect::<Value>(),
        "deep": deep,
        "many": LARGE,
        "most": i32::MAX,
        "one": 1,
        "empty": "",
    });
    serde_json::from_value(inputs).unwrap()
}

/// Runs `work`, and complains if it allocated more than it paid for. Allocation stands in for
/// work, since a test can count it exactly.
pub(crate) fn unpaid_work<T>(label: &str, work: impl FnOnce() -> Result<T>) -> Option<String> {
    /// What a run may use to set itself up, or to word an error.
    const FREE: u64 = 48 << 10;
    let before = SPENT.get();
    let used = allocation_counter::measure(|| drop(work()));
    let paid = (SPENT.get() - before) as u64;
    let (bytes, count, peak) = (used.bytes_total, used.count_total, used.bytes_max);
    (bytes > 4 * paid + FREE || peak > 2 * paid + FREE || count * 64 > paid + FREE).then(|| {
        format!("{label}: paid {paid} for {count} allocations of {bytes} bytes, {peak} at once")
    })
}

/// Asserts that `work` ends at a limit, and never holds more than 128 MiB on the way.
#[track_caller]
pub(crate) fn assert_stops<T>(label: &str, work: impl FnOnce() -> Result<T>) {
    let mut error = None;
    let used = allocation_counter::measure(|| error = work().err());
    assert!(
        error.as_ref().is_some_and(Error::is_limit),
        "{label:.100}: {error:?}"
    );
    assert!(
        used.bytes_max < 128 << 20,
        "{label:.100}: held {} bytes",
        used.bytes_max
    );
}

pub(crate) fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty())
}

#[test]
fn work_that_is_not_paid_for_is_noticed() {
    let allocate = || Ok(std::hint::black_box(vec![1u8; 1 << 20]));
    assert!(unpaid_work("unpaid", allocate).is_some());
    let budget = crate::limits::Budget::default();
    assert_eq!(
        unpaid_work("paid", || budget.spend(1 << 20).and_then(|()| allocate())),
        None
    );
}
