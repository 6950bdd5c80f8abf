//! CEL's standard functions, and KWOK's. Each may be called as a function or as a method.

use std::ops::RangeInclusive;

use jiff::tz::{Offset, TimeZone};
use rand::{Rng, RngCore};

use super::operators::no_overload;
use super::value::Value::{
    self, Bool, Bytes, Double, Duration, Int, Object, Quantity, String as Text, Timestamp, Uint,
};
use crate::error::{Error, Result};
use crate::go::{format_float, parse_duration};
use crate::limits::{Budget, Cost};
use crate::regex::Regexes;

/// Name, number of arguments counting a receiver, result type if that is fixed, and what is paid
/// for each byte of text among the arguments. Only a function that is listed here can be called.
pub(super) const SIGNATURES: &[(&str, RangeInclusive<usize>, &str, Cost)] = &[
    ("Now", 0..=0, "timestamp", Cost::Lookup),
    ("Rand", 0..=0, "double", Cost::Lookup),
    ("UnixSecond", 1..=1, "double", Cost::Lookup),
    ("SinceSecond", 1..=1, "double", Cost::Lookup),
    ("Quantity", 1..=1, "Quantity", Cost::Slow),
    ("size", 1..=1, "int", Cost::Copy),
    ("contains", 2..=2, "bool", Cost::Scan),
    ("startsWith", 2..=2, "bool", Cost::Lookup),
    ("endsWith", 2..=2, "bool", Cost::Lookup),
    ("matches", 2..=2, "bool", Cost::Copy),
    ("bool", 1..=1, "bool", Cost::Parse),
    ("int", 1..=1, "int", Cost::Parse),
    ("uint", 1..=1, "uint", Cost::Parse),
    ("double", 1..=1, "double", Cost::Parse),
    ("string", 1..=1, "string", Cost::Copy),
    ("bytes", 1..=1, "bytes", Cost::Copy),
    ("duration", 1..=1, "duration", Cost::Slow),
    ("timestamp", 1..=1, "timestamp", Cost::Parse),
    ("type", 1..=1, "type", Cost::Lookup),
    ("dyn", 1..=1, "", Cost::Lookup),
    ("getFullYear", 1..=2, "int", Cost::Slow),
    ("getMonth", 1..=2, "int", Cost::Slow),
    ("getDate", 1..=2, "int", Cost::Slow),
    ("getDayOfMonth", 1..=2, "int", Cost::Slow),
    ("getDayOfWeek", 1..=2, "int", Cost::Slow),
    ("getDayOfYear", 1..=2, "int", Cost::Slow),
    ("getHours", 1..=2, "int", Cost::Slow),
    ("getMinutes", 1..=2, "int", Cost::Slow),
    ("getSeconds", 1..=2, "int", Cost::Slow),
    ("getMilliseconds", 1..=2, "int", Cost::Slow),
];

pub(super) fn call<'a>(
    name: &str,
    args: &[Value<'a>],
    now: jiff::Timestamp,
    rng: &mut dyn RngCore,
    budget: &Budget,
    regexes: &Regexes,
) -> Result<Value<'a>> {
    Ok(match (name, args) {
        ("Now", []) => Timestamp(now),
        ("Rand", []) => Double(rng.random()),
        ("UnixSecond", [Timestamp(time)]) => Double(time.as_duration().as_secs_f64()),
        ("SinceSecond", [Object(object, _)]) => {
            let created = kwok_api::object::meta(object, "creationTimestamp")
                .parse()
                .ok();
            Double(
                now.duration_since(
                    created.ok_or_else(|| Error::new("the object has no creationTimestamp"))?,
                )
                .as_secs_f64(),
            )
        }
        ("Quantity", [Text(text)]) => Quantity(
            text.parse()
                .map_err(|error: kwok_api::QuantityError| Error::new(error.to_string()))?,
        ),
        ("size", [Text(text)]) => Int(text.chars().count() as i64),
        ("size", [Bytes(bytes)]) => Int(bytes.len() as i64),
        ("size", [container]) => {
            Int(container.len().ok_or_else(|| no_overload(name, args))? as i64)
        }
        ("contains", [Text(text), Text(part)]) => Bool(text.contains(&**part)),
        ("startsWith", [Text(text), Text(part)]) => Bool(text.starts_with(&**part)),
        ("endsWith", [Text(text), Text(part)]) => Bool(text.ends_with(&**part)),
        ("matches", [Text(text), Text(pattern)]) => Bool(
            regexes
                .get(pattern, Default::default(), budget)?
                .is_match(text.as_bytes(), budget)?,
        ),
        ("type", [value]) => Value::Type(value.type_name()),
        (_, [value]) if name == "dyn" || name == value.type_name() => value.clone(),
        ("getHours", [Duration(duration)]) => Int(duration.as_hours()),
        ("getMinutes", [Duration(duration)]) => Int(duration.as_mins()),
        ("getSeconds", [Duration(duration)]) => Int(duration.as_secs()),
        ("getMilliseconds", [Duration(duration)]) => Int(duration.as_millis() as i64),
        (_, [Timestamp(time)]) if name.starts_with("get") => {
            Int(part_of(name, TimeZone::UTC.to_datetime(*time)))
        }
        (_, [Timestamp(time), Text(zone)]) if name.starts_with("get") => {
            Int(part_of(name, time_zone(zone)?.to_datetime(*time)))
        }
        (_, [value]) => convert(name, value).ok_or_else(|| match value {
            Text(text) => Error::new(format!(
                "cannot convert {:?} to {name}",
                &text[..text.floor_char_boundary(200)]
            )),
            _ => no_overload(name, args),
        })?,
        _ => return Err(no_overload(name, args)),
    })
}

fn convert<'a>(target: &str, value: &Value) -> Option<Value<'a>> {
    let whole = || match value {
        Text(text) => text.parse().ok(),
        Double(number) => number.is_finite().then_some(*number as i128),
        Timestamp(time) => Some(time.as_second().into()),
        Duration(duration) => Some(duration.as_nanos()),
        other => other.as_integer(),
    };
    Some(match (target, value) {
        ("int", _) => Int(whole()?.try_into().ok()?),
        ("uint", _) => Uint(whole()?.try_into().ok()?),
        ("double", Text(text)) => Double(text.parse().ok()?),
        ("double", Quantity(amount)) => Double(amount.as_f64()),
        ("double", number) => Double(number.as_double()?),
        ("bool", Text(text)) => Bool(match text.to_lowercase().as_str() {
            "true" | "t" | "1" => true,
            "false" | "f" | "0" => false,
            _ => return None,
        }),
        ("bytes", Text(text)) => Bytes(text.as_bytes().into()),
        ("duration", Text(text)) => Duration(jiff::SignedDuration::from_nanos(
            parse_duration(text)?.try_into().ok()?,
        )),
        ("timestamp", Text(text)) => Timestamp(text.parse().ok()?),
        ("timestamp", Int(seconds)) => Timestamp(jiff::Timestamp::from_second(*seconds).ok()?),
        ("string", _) => Text(text_of(value)?.into()),
        _ => return None,
    })
}

fn text_of(value: &Value) -> Option<String> {
    Some(match value {
        Bool(flag) => flag.to_string(),
        Double(number) => format_float(*number),
        Bytes(bytes) => String::from_utf8(bytes.to_vec()).ok()?,
        Timestamp(time) => time.to_string(),
        Duration(duration) => format!("{}s", duration.as_secs_f64()),
        Quantity(amount) => amount.to_string(),
        other => other.as_integer()?.to_string(),
    })
}

fn time_zone(name: &str) -> Result<TimeZone> {
    let offset = || {
        let (hours, minutes) = name.split_once(':')?;
        let seconds = i32::from(hours.parse::<i8>().ok()?).abs() * 3600
            + i32::from(minutes.parse::<u8>().ok()?) * 60;
        Offset::from_seconds(if name.starts_with('-') {
            -seconds
        } else {
            seconds
        })
        .ok()
        .map(TimeZone::fixed)
    };
    offset()
        .or_else(|| TimeZone::get(name).ok())
        .ok_or_else(|| Error::new(format!("unknown time zone {name:?}")))
}

fn part_of(getter: &str, time: jiff::civil::DateTime) -> i64 {
    match getter {
        "getFullYear" => time.year().into(),
        "getMonth" => i64::from(time.month()) - 1,
        "getDate" => time.day().into(),
        "getDayOfMonth" => i64::from(time.day()) - 1,
        "getDayOfWeek" => time.weekday().to_sunday_zero_offset().into(),
        "getDayOfYear" => i64::from(time.day_of_year()) - 1,
        "getHours" => time.hour().into(),
        "getMinutes" => time.minute().into(),
        "getSeconds" => time.second().into(),
        _ => time.millisecond().into(),
    }
}
