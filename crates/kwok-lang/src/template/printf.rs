//! Go's `fmt.Sprintf`.

use std::iter::Peekable;
use std::str::Chars;

use super::text::append;
use super::value::Val;
use crate::error::Result;
use crate::go::{format_float, quote, two_digit_exponent};
use crate::limits::{Budget, Cost, check_size};

/// The most digits that Rust's formatter takes, and far more than a float has.
const MAX_PRECISION: usize = 1000;

#[derive(Default)]
struct Verb {
    flags: String,
    width: usize,
    precision: Option<usize>,
    letter: char,
}

pub(super) fn sprintf(format: &str, args: &[Val], budget: &Budget) -> Result<String> {
    budget.pay(Cost::Parse, format.len(), 0)?;
    let mut out = String::new();
    let mut chars = format.chars().peekable();
    let (mut next, mut reordered) = (0, false);
    while let Some(c) = chars.next() {
        if c != '%' {
            out.push(c);
            continue;
        }
        let mut verb = Verb {
            flags: std::iter::from_fn(|| chars.next_if(|c| "+-# 0".contains(*c))).collect(),
            ..Verb::default()
        };
        let mut amount = |chars: &mut Peekable<Chars>| -> Result<usize> {
            if chars.next_if_eq(&'*').is_none() {
                return Ok(digits(chars));
            }
            next += 1;
            let Some(arg) = args.get(next - 1) else {
                return Ok(0);
            };
            arg.pay(Cost::Parse, budget)?;
            Ok(usize::try_from(arg.to_int()).unwrap_or(0))
        };
        verb.width = amount(&mut chars)?;
        verb.precision = chars
            .next_if_eq(&'.')
            .map(|_| amount(&mut chars))
            .transpose()?;
        check_size(verb.width)?;
        budget.pay(Cost::Copy, verb.width, 4)?;
        if chars.next_if_eq(&'[').is_some() {
            (next, reordered) = (digits(&mut chars).saturating_sub(1).min(args.len()), true);
            chars.next_if_eq(&']');
        }
        let text = match (chars.next(), args.get(next)) {
            (None, _) => "%!(NOVERB)".into(),
            (Some('%'), _) => "%".into(),
            (Some(letter), None) => format!("%!{letter}(MISSING)"),
            (Some(letter), Some(arg)) => {
                (verb.letter, next) = (letter, next + 1);
                // One argument can be named any number of times.
                match (letter, verb.precision, arg.as_str()) {
                    ('s' | 'v', None, Some(text)) if verb.width == 0 => {
                        budget.spend(text.len())?;
                        text.to_owned()
                    }
                    _ => {
                        arg.pay(Cost::Parse, budget)?;
                        budget.pay(
                            Cost::Slow,
                            verb.precision.unwrap_or(0).min(MAX_PRECISION),
                            0,
                        )?;
                        verb.format(arg)
                    }
                }
            }
        };
        append(&mut out, &text)?;
    }
    if !reordered && next < args.len() {
        for (index, arg) in args[next..].iter().enumerate() {
            append(
                &mut out,
                &format!(
                    "{}{}",
                    if index == 0 { "%!(EXTRA " } else { ", " },
                    typed(arg)
                ),
            )?;
        }
        out.push(')');
    }
    Ok(out)
}

fn digits(chars: &mut Peekable<Chars>) -> usize {
    std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)?.to_digit(10))
        .fold(0, |number: usize, digit| {
            number.saturating_mul(10).saturating_add(digit as usize)
        })
}

fn typed(value: &Val) -> String {
    if value.is_absent() {
        value.to_string()
    } else {
        format!("{}={value}", value.go_type())
    }
}

impl Verb {
    fn format(&self, value: &Val) -> String {
        let is_number = matches!(value, Val::Int(_) | Val::Float(_));
        let text = match (self.letter, value) {
            ('d' | 'v' | 'b' | 'o' | 'x' | 'X', Val::Int(number)) => return self.integer(*number),
            ('c', Val::Int(code)) => u32::try_from(*code)
                .ok()
                .and_then(char::from_u32)
                .unwrap_or('\u{fffd}')
                .into(),
            ('f' | 'F' | 'e' | 'E' | 'g' | 'G' | 'v', _) if is_number => {
                return self.float(value.to_float());
            }
            ('T', _) => value.go_type().into(),
            ('x', _) if !is_number && value.as_str().is_some() => hex::encode(value.to_string()),
            ('X', _) if !is_number && value.as_str().is_some() => {
                hex::encode_upper(value.to_string())
            }
            ('t', Val::Bool(_)) | ('v', _) => self.truncated(value),
            ('s', _) if !value.is_absent() && !matches!(value, Val::Bool(_)) => {
                self.truncated(value)
            }
            ('q', _) if value.text().is_ok() => quote(&self.truncated(value), |_| false),
            (letter, _) => return format!("%!{letter}({})", typed(value)),
        };
        self.pad("", &text)
    }

    fn truncated(&self, value: &Val) -> String {
        value
            .to_string()
            .chars()
            .take(self.precision.unwrap_or(usize::MAX))
            .collect()
    }

    fn integer(&self, number: i64) -> String {
        let size = number.unsigned_abs();
        let (prefix, digits) = match self.letter {
            'b' => ("0b", format!("{size:b}")),
            'o' => ("0", format!("{size:o}")),
            'x' => ("0x", format!("{size:x}")),
            'X' => ("0X", format!("{size:X}")),
            _ => ("", size.to_string()),
        };
        let least = self.precision.unwrap_or(0).min(MAX_PRECISION);
        let prefix = format!(
            "{}{}",
            self.sign(number < 0),
            if self.flags.contains('#') { prefix } else { "" }
        );
        self.pad(&prefix, &format!("{digits:0>least$}"))
    }

    fn float(&self, number: f64) -> String {
        let (size, precision) = (number.abs(), self.precision.unwrap_or(6).min(MAX_PRECISION));
        let digits = match self.letter {
            'f' | 'F' => format!("{size:.precision$}"),
            'e' | 'E' => two_digit_exponent(&format!("{size:.precision$e}")),
            _ if self.precision.is_some() => format_float(
                format!("{size:.0$e}", precision.max(1) - 1)
                    .parse()
                    .unwrap_or(size),
            ),
            _ => format_float(size),
        };
        self.pad(
            self.sign(number < 0.0),
            &if self.letter.is_uppercase() {
                digits.to_uppercase()
            } else {
                digits
            },
        )
    }

    fn sign(&self, negative: bool) -> &'static str {
        match negative {
            true => "-",
            false => ["+", " "]
                .into_iter()
                .find(|flag| self.flags.contains(flag))
                .unwrap_or_default(),
        }
    }

    fn pad(&self, prefix: &str, text: &str) -> String {
        let room = self
            .width
            .saturating_sub(prefix.len() + text.chars().count());
        match (self.flags.contains('-'), self.flags.contains('0')) {
            (true, _) => format!("{prefix}{text}{}", " ".repeat(room)),
            (_, true) => format!("{prefix}{}{text}", "0".repeat(room)),
            _ => format!("{}{prefix}{text}", " ".repeat(room)),
        }
    }
}
