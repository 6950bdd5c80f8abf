//! What an unquoted scalar means to Kubernetes.

use serde_json::{Number, Value};

/// The null, boolean or number that `text` stands for; `None` if it is a string.
pub(super) fn resolve(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            Some(Value::Bool(true))
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            Some(Value::Bool(false))
        }
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => None,
        _ if text.contains('_') => number(&text.replace('_', "")).map(Value::Number),
        _ => number(text).map(Value::Number),
    }
}

pub(super) fn is_foreign_comment(text: &str) -> bool {
    (text.starts_with("//") || text.starts_with("/*")) && text.contains(' ')
}

fn number(text: &str) -> Option<Number> {
    integer(text).or_else(|| float(text))
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') {
        0i64.checked_sub_unsigned(magnitude).map(Number::from)
    } else {
        Some(magnitude.into())
    }
}

fn float(text: &str) -> Option<Number> {
    const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;
    let value: f64 = text.parse().ok()?;
    // Kubernetes goes through JSON text, where 1.0 becomes 1.
    if value.fract() == 0.0 && value.abs() <= EXACT_INTEGERS {
        Some((value as i64).into())
    } else {
        Number::from_f64(value)
    }
}
