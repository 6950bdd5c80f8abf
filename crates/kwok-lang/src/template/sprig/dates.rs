//! Times and durations. The local zone is UTC.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::error::{Error, Result, bail};
use crate::go::{format_duration, parse_duration};
use crate::limits::Cost::{Lookup, Parse, Slow};
use crate::template::function::{Call, Function, function as f};
use crate::template::value::Val;

const SECOND: i128 = 1_000_000_000;

pub(super) static FUNCTIONS: &[Function] = &[
    f("now", 0..=0, Lookup, |c| Ok(c.now.into())),
    f("date", 2..=2, Slow, |c| {
        format(&c.text(0)?, time(c, 1)?, "UTC")
    }),
    f("dateInZone date_in_zone", 3..=3, Slow, |c| {
        format(&c.text(0)?, time(c, 1)?, &c.text(2)?)
    }),
    f("htmlDate", 1..=1, Parse, |c| {
        format("2006-01-02", time(c, 0)?, "UTC")
    }),
    f("htmlDateInZone", 2..=2, Parse, |c| {
        format("2006-01-02", time(c, 0)?, &c.text(1)?)
    }),
    f("unixEpoch", 1..=1, Parse, |c| {
        Ok(time(c, 0)?.as_second().to_string().into())
    }),
    f(
        "dateModify date_modify must_date_modify",
        2..=2,
        Parse,
        |c| {
            let change = kwok_api::duration::parse_signed(&c.text(0)?).map_err(described)?;
            Ok(time(c, 1)?.checked_add(change).map_err(described)?.into())
        },
    ),
    f("toDate", 2..=2, Slow, |c| {
        parse(&c.text(0)?, &c.text(1)?)
            .map(Val::Time)
            .map_err(described)
    }),
    f("ago", 1..=1, Parse, |c| {
        let elapsed = c
            .now
            .duration_since(time(c, 0)?)
            .saturating_add(SignedDuration::from_millis(500));
        Ok(format_duration(i128::from(elapsed.as_secs()) * SECOND).into())
    }),
    f("duration", 1..=1, Parse, |c| {
        Ok(format_duration(i128::from(c.args[0].to_int()) * SECOND).into())
    }),
    f("durationRound", 1..=1, Parse, |c| {
        let nanoseconds = match &c.args[0] {
            Val::Time(time) => c.now.duration_since(*time).as_nanos(),
            other => other
                .as_str()
                .map_or(Some(other.to_int().into()), parse_duration)
                .unwrap_or(0),
        };
        const DAY: i128 = 86_400;
        let units = [
            (365 * DAY, "y"),
            (30 * DAY, "mo"),
            (DAY, "d"),
            (3600, "h"),
            (60, "m"),
            (1, "s"),
        ];
        let unit = units
            .into_iter()
            .find(|(seconds, _)| nanoseconds.abs() > seconds * SECOND);
        Ok(unit.map_or("0s".into(), |(seconds, name)| {
            format!("{}{name}", nanoseconds.abs() / SECOND / seconds).into()
        }))
    }),
];

/// The methods of Go's `time.Time` that take no argument.
pub(in crate::template) fn time_method<'a>(time: Timestamp, name: &str) -> Result<Val<'a>> {
    let civil = TimeZone::UTC.to_datetime(time);
    Ok(Val::Int(match name {
        "UTC" | "Local" => return Ok(time.into()),
        "Unix" => time.as_second(),
        "UnixMilli" => time.as_millisecond(),
        "UnixMicro" => time.as_microsecond(),
        "UnixNano" => time.as_nanosecond() as i64,
        "Year" => civil.year().into(),
        "Day" => civil.day().into(),
        "Hour" => civil.hour().into(),
        "Minute" => civil.minute().into(),
        "Second" => civil.second().into(),
        _ => bail!("a time has no method `{name}`; `date` and `dateModify` format and move times"),
    }))
}

fn described(error: impl ToString) -> Error {
    Error::new(error.to_string())
}

/// A time, Unix seconds, or the RFC 3339 text that objects hold. Anything absent is now.
fn time(call: &Call, index: usize) -> Result<Timestamp> {
    match &call.args[index] {
        Val::Time(time) => Ok(*time),
        Val::Int(seconds) => Timestamp::from_second(*seconds).map_err(described),
        Val::Missing | Val::Nil => Ok(call.now),
        other => other.text()?.parse().map_err(described),
    }
}

/// Parts of Go's reference time, longest first, and their strftime forms.
const LAYOUT: [(&str, &str); 32] = [
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", "%Z"),
    (".000000000", "%.9f"),
    (".000000", "%.6f"),
    (".000", "%.3f"),
    (".999999999", "%.f"),
    (".999999", "%.f"),
    (".999", "%.f"),
    ("Z07:00", "%:z"),
    ("Z0700", "%z"),
    ("-07:00", "%:z"),
    ("-0700", "%z"),
    ("2006", "%Y"),
    ("002", "%j"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("_2", "%e"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("4", "%-M"),
    ("5", "%-S"),
    ("PM", "%p"),
    ("pm", "%P"),
];

/// `zulu` says that an offset which may be written `Z` is.
fn strftime_format(mut layout: &str, zulu: bool) -> String {
    let mut format = String::new();
    while let Some(first) = layout.chars().next() {
        let (taken, written) = match LAYOUT.iter().find(|(part, _)| layout.starts_with(part)) {
            Some((part, _)) if zulu && first == 'Z' => (part.len(), "Z"),
            Some((part, directive)) => (part.len(), *directive),
            None if first == '%' => (1, "%%"),
            None => (first.len_utf8(), &layout[..first.len_utf8()]),
        };
        format.push_str(written);
        layout = &layout[taken..];
    }
    format
}

/// As in sprig, an unknown zone is UTC.
fn format<'a>(layout: &str, time: Timestamp, zone: &str) -> Result<Val<'a>> {
    let zone = if zone == "UTC" {
        TimeZone::UTC
    } else {
        TimeZone::get(zone).unwrap_or(TimeZone::UTC)
    };
    let time = time.to_zoned(zone);
    jiff::fmt::strtime::format(strftime_format(layout, time.offset().is_zero()), &time)
        .map(Val::from)
        .map_err(described)
}

fn parse(layout: &str, text: &str) -> Result<Timestamp, jiff::Error> {
    if let (true, Ok(time)) = (layout.starts_with("2006-01-02T15:04:05"), text.parse()) {
        return Ok(time);
    }
    let parts = jiff::fmt::strtime::parse(strftime_format(layout, text.ends_with('Z')), text)?;
    parts
        .offset()
        .unwrap_or(jiff::tz::Offset::UTC)
        .to_timestamp(parts.to_datetime()?)
}
