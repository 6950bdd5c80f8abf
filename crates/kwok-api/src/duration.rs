//! Durations as Go writes them: `90s`, `1m30s`, `1.5h`, `250ms`.

use std::time::Duration;

use jiff::SignedDuration;

const UNITS: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("m", 60 * SECOND),
    ("h", 3600 * SECOND),
];
const SECOND: u128 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("`{0}` is not a duration; write one like 90s, 1m30s or 250ms")]
    Invalid(String),
    #[error("the duration `{0}` is longer than 292 years")]
    TooLong(String),
    #[error("the duration `{0}` is negative")]
    Negative(String),
}

/// Reads a duration that is not negative. Fits clap's `value_parser`.
pub fn parse(text: &str) -> Result<Duration, DurationError> {
    Duration::try_from(parse_signed(text)?).map_err(|_| DurationError::Negative(text.to_owned()))
}

/// Reads whatever Go's `time.ParseDuration` does.
pub fn parse_signed(text: &str) -> Result<SignedDuration, DurationError> {
    let invalid = || DurationError::Invalid(text.to_owned());
    let too_long = || DurationError::TooLong(text.to_owned());
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Ok(SignedDuration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0u128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(invalid)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let (_, scale) = UNITS.iter().find(|(u, _)| *u == unit).ok_or_else(invalid)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return Err(invalid());
        }
        let digits = |text: &str| format!("0{text}").parse::<u64>().map_err(|_| too_long());
        let fraction = &fraction[..fraction.len().min(18)];
        nanos += u128::from(digits(whole)?) * scale
            + u128::from(digits(fraction)?) * scale / 10u128.pow(fraction.len() as u32);
        rest = tail;
        if rest.is_empty() || nanos > u128::from(u64::MAX) {
            break;
        }
    }
    let nanos = i64::try_from(nanos).map_err(|_| too_long())?;
    let sign = if text.starts_with('-') { -1 } else { 1 };
    Ok(SignedDuration::from_nanos(sign * nanos))
}

/// Writes a duration as Go's `Duration.String` does.
pub fn format(duration: Duration) -> String {
    let nanos = duration.as_nanos();
    let seconds = decimal(nanos % (60 * SECOND), SECOND);
    match (
        nanos,
        duration.as_secs() / 3600,
        duration.as_secs() / 60 % 60,
    ) {
        (0, ..) => "0s".to_owned(),
        (..1_000, ..) => format!("{nanos}ns"),
        (..1_000_000, ..) => format!("{}\u{b5}s", decimal(nanos, 1_000)),
        (..SECOND, ..) => format!("{}ms", decimal(nanos, 1_000_000)),
        (_, 0, 0) => format!("{seconds}s"),
        (_, 0, minutes) => format!("{minutes}m{seconds}s"),
        (_, hours, minutes) => format!("{hours}h{minutes}m{seconds}s"),
    }
}

fn decimal(nanos: u128, unit: u128) -> String {
    let width = unit.ilog10() as usize;
    let text = format!("{}.{:0width$}", nanos / unit, nanos % unit);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}
