//! Go's text forms of numbers, strings and durations, which users' files were written against.

use std::fmt::Write;
use std::time::Duration;

/// Nanoseconds, from a duration such as `-1m30s`.
pub fn parse_duration(text: &str) -> Option<i128> {
    kwok_api::duration::parse_signed(text)
        .ok()
        .map(|duration| duration.as_nanos())
}

pub fn format_duration(nanoseconds: i128) -> String {
    let magnitude =
        Duration::from_nanos(u64::try_from(nanoseconds.unsigned_abs()).unwrap_or(u64::MAX));
    format!(
        "{}{}",
        if nanoseconds < 0 { "-" } else { "" },
        kwok_api::duration::format(magnitude)
    )
}

/// An integer with an optional `0x`, `0o`, `0b` or `0` prefix.
pub fn parse_integer(text: &str) -> Option<i64> {
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let digits = digits.to_ascii_lowercase().replace('_', "");
    let (radix, digits) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| {
            Some((
                radix,
                digits
                    .strip_prefix(prefix)
                    .filter(|rest| !rest.is_empty())?,
            ))
        })
        .unwrap_or((10, &digits));
    if digits.starts_with(['+', '-']) {
        return None;
    }
    i64::try_from(sign * i128::from_str_radix(digits, radix).ok()?).ok()
}

/// As `%v` prints a float64: the shortest digits, with an exponent from 1e21 up and below 1e-4.
pub fn format_float(number: f64) -> String {
    match number.abs() {
        _ if number.is_nan() => "NaN".into(),
        f64::INFINITY => if number > 0.0 { "+Inf" } else { "-Inf" }.into(),
        size if size != 0.0 && !(1e-4..1e21).contains(&size) => {
            two_digit_exponent(&format!("{number:e}"))
        }
        _ => number.to_string(),
    }
}

/// Rust's `1e5` as Go's `1e+05`.
pub(crate) fn two_digit_exponent(text: &str) -> String {
    match text.split_once('e') {
        Some((digits, exponent)) => format!(
            "{digits}e{:+03}",
            exponent.parse::<i32>().unwrap_or_default()
        ),
        None => text.to_owned(),
    }
}

/// A double-quoted string that Go, JSON and YAML all read back. `also` picks further characters
/// to write as `\u` escapes.
pub(crate) fn quote(text: &str, also: impl Fn(char) -> bool) -> String {
    let mut quoted = String::with_capacity(text.len() + 2);
    quoted.push('"');
    for c in text.chars() {
        match c {
            '"' => quoted.push_str("\\\""),
            '\\' => quoted.push_str("\\\\"),
            '\n' => quoted.push_str("\\n"),
            '\r' => quoted.push_str("\\r"),
            '\t' => quoted.push_str("\\t"),
            _ if c.is_control()
                || matches!(
                    c,
                    '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
                )
                || also(c) =>
            {
                let _ = write!(quoted, "\\u{:04x}", u32::from(c));
            }
            _ => quoted.push(c),
        }
    }
    quoted.push('"');
    quoted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_take_every_go_prefix() {
        for (text, number) in [
            ("10", 10),
            ("-0x1F", -31),
            ("0o17", 15),
            ("017", 15),
            ("0b11", 3),
            ("0", 0),
            ("+1_000", 1000),
        ] {
            assert_eq!(parse_integer(text), Some(number), "{text}");
        }
        for text in [
            "",
            "1.5",
            "0x",
            "08",
            "--1",
            "0x-1",
            "9223372036854775808",
            " 1",
        ] {
            assert_eq!(parse_integer(text), None, "{text}");
        }
    }
}
