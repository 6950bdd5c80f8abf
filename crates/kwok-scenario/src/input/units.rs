//! Times and amounts, as people write them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use kwok_api::{Quantity, duration};

/// Keeps every sum of times far from the limits of the clock.
pub(super) const LONGEST: f64 = 10.0 * 365.0 * 86400.0;

/// Seconds, a Go duration, or `H:MM:SS`.
pub(super) fn seconds(text: &str) -> Result<f64, String> {
    match any_seconds(text)? {
        seconds if seconds > LONGEST => Err(format!("`{text}` is more than ten years")),
        seconds => Ok(seconds),
    }
}

fn any_seconds(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let number = text.parse().ok().filter(|it: &f64| it.is_finite());
    let go = || {
        // `1 5s` must not read as 15 s.
        let mut words = text.split_whitespace().collect::<Vec<_>>();
        let last = words.pop()?;
        let is_cut = |word: &&str| !word.ends_with(char::is_alphabetic);
        if words.iter().any(is_cut) && (words.len() > 1 || !last.starts_with(char::is_alphabetic)) {
            return None;
        }
        let joined = (words.concat() + last).to_lowercase();
        Some(duration::parse_signed(&joined).ok()?.as_secs_f64())
    };
    match number.or_else(go).or_else(|| hours_minutes_seconds(text)) {
        Some(seconds) if seconds < 0.0 => Err(format!("`{text}` is negative")),
        Some(seconds) => Ok(seconds.abs()),
        None => Err(format!(
            "`{text}` is not a length of time; write seconds, or a duration such as 90s or 36h30m"
        )),
    }
}

fn hours_minutes_seconds(text: &str) -> Option<f64> {
    let [hours, minutes, seconds] = text.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (hours, minutes): (u32, u8) = (hours.parse().ok()?, minutes.parse().ok()?);
    let seconds: f64 = seconds.parse().ok()?;
    (minutes < 60 && (0.0..60.0).contains(&seconds))
        .then(|| f64::from(hours) * 3600.0 + f64::from(minutes) * 60.0 + seconds)
}

/// What a time of submission counts from. Times of different origins cannot be put in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Start,
    Unix,
    /// A date and time with no zone.
    Local,
}

impl Origin {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Start => "a time from the start",
            Self::Unix => "a date with its zone, or a Unix time",
            Self::Local => "a date with no zone",
        }
    }
}

pub(super) fn moment(text: &str) -> Result<(f64, Origin), String> {
    let since_1970 = |time: Timestamp| time.as_duration().as_secs_f64();
    match any_seconds(text) {
        Ok(seconds) if seconds > 1e11 => {
            return Err(format!("`{text}` is too large for a time in seconds"));
        }
        Ok(seconds) if seconds > LONGEST => return Ok((seconds, Origin::Unix)),
        Ok(seconds) => return Ok((seconds, Origin::Start)),
        Err(negative) if text.starts_with('-') => return Err(negative),
        Err(_) => {}
    }
    if let Ok(time) = text.parse() {
        return Ok((since_1970(time), Origin::Unix));
    }
    let local = text.parse::<DateTime>().ok();
    let local = local.and_then(|time| jiff::tz::Offset::UTC.to_timestamp(time).ok());
    local.map(|time| (since_1970(time), Origin::Local)).ok_or_else(|| {
        format!(
            "`{text}` is not a time; write seconds, a duration such as 1h30m, or a date such as 2025-01-31T09:00:00Z"
        )
    })
}

pub(super) fn quantity(text: &str) -> Result<Quantity, String> {
    match text.parse::<Quantity>() {
        Ok(amount) if amount < Quantity::ZERO => Err(format!("`{text}` is negative")),
        Ok(amount) => Ok(amount),
        Err(_) => Err(format!(
            "`{text}` is not a quantity; write one such as 2, 500m or 16Gi"
        )),
    }
}

/// Also takes `2.0`, as spreadsheets and data frames write whole numbers.
pub(super) fn whole(text: &str, least: i64, most: i64) -> Result<i64, String> {
    let number = text.parse::<f64>().ok().filter(|it| it.fract() == 0.0);
    let number = number.map(|it| it as i64);
    number
        .filter(|it| (least..=most).contains(it))
        .ok_or_else(|| format!("`{text}` is not a whole number from {least} to {most}"))
}
