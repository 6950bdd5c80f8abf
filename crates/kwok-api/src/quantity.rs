//! Kubernetes quantities, exact to the nano unit.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const NANO: i128 = 1_000_000_000;
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An amount such as `100m` or `1.5Gi`. It prints in canonical form, in the notation that it
/// was written in, and compares by value. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("`{0}` is not a quantity; write one like 2, 500m, 1.5G or 256Mi")]
    Invalid(String),
    #[error("the quantity `{0}` is too large")]
    TooLarge(String),
}

impl Quantity {
    pub const ZERO: Self = Self::from_nanos(0);

    pub const fn from_nanos(nanos: i128) -> Self {
        let notation = Notation::Decimal;
        Self { nanos, notation }
    }

    /// The nearest quantity; NaN gives zero.
    pub fn from_f64(value: f64) -> Self {
        Self::from_nanos((value * NANO as f64).round() as i128)
    }

    /// The same amount, printed with `Ki`, `Mi` and so on.
    #[must_use]
    pub fn binary(self) -> Self {
        let notation = Notation::Binary;
        Self { notation, ..self }
    }

    pub fn nanos(self) -> i128 {
        self.nanos
    }

    /// Thousandths, rounded away from zero.
    pub fn millis(self) -> i64 {
        self.rounded(NANO / 1000)
    }

    /// Whole units, rounded away from zero.
    pub fn value(self) -> i64 {
        self.rounded(NANO)
    }

    pub fn as_f64(self) -> f64 {
        self.nanos as f64 / NANO as f64
    }

    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    fn rounded(self, unit: i128) -> i64 {
        let value = self.nanos / unit + (self.nanos % unit).signum();
        value.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    fn combined(self, other: Self, nanos: i128) -> Self {
        let notation = if self.is_zero() { other } else { self }.notation;
        Self { nanos, notation }
    }
}

impl From<i64> for Quantity {
    fn from(value: i64) -> Self {
        Self::from_nanos(i128::from(value) * NANO)
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let invalid = || QuantityError::Invalid(text.to_owned());
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(end.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return Err(invalid());
        }
        let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
        let (notation, tens, twos) = match (position(&DECIMAL), position(&BINARY)) {
            (Some(index), _) => (Notation::Decimal, 3 * index as i64, 0),
            (_, Some(index)) => (Notation::Binary, 9, 10 * index as u32),
            _ => {
                let exponent = suffix.strip_prefix(['e', 'E']).ok_or_else(invalid)?;
                let exponent: i32 = exponent.parse().map_err(|_| invalid())?;
                (Notation::Exponent, 9 + i64::from(exponent), 0)
            }
        };
        let nanos = scale(whole, fraction.trim_end_matches('0'), tens, twos)
            .ok_or_else(|| QuantityError::TooLarge(text.to_owned()))?;
        let nanos = if text.starts_with('-') { -nanos } else { nanos };
        Ok(Self { nanos, notation })
    }
}

/// `whole.fraction` times 10^`tens` times 2^`twos`, rounded up.
fn scale(whole: &str, fraction: &str, tens: i64, twos: u32) -> Option<i128> {
    let digits: u128 = format!("0{whole}{fraction}").parse().ok()?;
    let mantissa = digits.checked_mul(1 << twos)?;
    let tens = tens - fraction.len() as i64;
    let power = u32::try_from(tens.abs())
        .ok()
        .and_then(|n| 10u128.checked_pow(n));
    let nanos = match power {
        _ if mantissa == 0 => 0,
        Some(power) if tens < 0 => mantissa.div_ceil(power),
        None if tens < 0 => 1,
        power => mantissa.checked_mul(power?)?,
    };
    nanos.try_into().ok()
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reduce = |mut number: i128, base: i128, suffixes: usize| {
            let mut index = 0;
            while number % base == 0 && index + 1 < suffixes {
                (number, index) = (number / base, index + 1);
            }
            (number, index)
        };
        if self.is_zero() {
            return f.write_str("0");
        }
        let whole = self.nanos / NANO;
        if self.notation == Notation::Binary && self.nanos % NANO == 0 && whole.abs() >= 1024 {
            let (number, index) = reduce(whole, 1024, BINARY.len());
            return write!(f, "{number}{}", BINARY[index]);
        }
        let (number, index) = reduce(self.nanos, 1000, DECIMAL.len());
        match 3 * index as i32 - 9 {
            tens if self.notation == Notation::Exponent && tens != 0 => {
                write!(f, "{number}e{tens}")
            }
            _ => write!(f, "{number}{}", DECIMAL[index]),
        }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combined(other, self.nanos.saturating_add(other.nanos))
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combined(other, self.nanos.saturating_sub(other.nanos))
    }
}

impl std::iter::Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl schemars::JsonSchema for Quantity {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "description": "A quantity, such as 2, 500m or 16Gi."})
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        text.trim().parse().map_err(serde::de::Error::custom)
    }
}
