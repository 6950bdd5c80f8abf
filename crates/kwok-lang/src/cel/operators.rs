//! CEL's operators, with Quantity's.

use ::cel::common::ast::operators as op;
use kwok_api::Quantity;

use super::value::Value::{self, Bool, Bytes, Double, Duration, Int, List, Timestamp, Uint};
use crate::error::{Error, Result, bail};
use crate::limits::Budget;

pub(super) fn apply<'a>(operator: &str, args: &[Value<'a>], budget: &Budget) -> Result<Value<'a>> {
    let result = match (operator, args) {
        (op::LOGICAL_NOT, [Bool(flag)]) => Some(Bool(!flag)),
        (op::NOT_STRICTLY_FALSE, [value]) => Some(Bool(!matches!(value, Bool(false)))),
        (op::INDEX, [container, key]) => Some(container.get(key, budget)?),
        (op::IN, [member, container]) => Some(Bool(container.has(member, budget)?)),
        (op::EQUALS | op::NOT_EQUALS, [a, b]) => {
            Some(Bool(a.equals(b, budget)? == (operator == op::EQUALS)))
        }
        (op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS, [a, b]) => {
            let ordering = a.compare(b).ok_or_else(|| no_overload(operator, args))?;
            Some(Bool(match operator {
                op::LESS => ordering.is_lt(),
                op::LESS_EQUALS => ordering.is_le(),
                op::GREATER => ordering.is_gt(),
                _ => ordering.is_ge(),
            }))
        }
        (op::NEGATE, [Int(number)]) => number.checked_neg().map(Int),
        (op::NEGATE, [Double(number)]) => Some(Double(-number)),
        (op::NEGATE, [Duration(duration)]) => duration.checked_neg().map(Duration),
        (op::NEGATE, [Value::Quantity(amount)]) => Some(Value::Quantity(Quantity::ZERO - *amount)),
        (op::DIVIDE | op::MODULO, [Int(_) | Uint(_) | Value::Quantity(_), divisor])
            if divisor.as_double() == Some(0.0) =>
        {
            bail!("division by zero")
        }
        (_, [Int(a), Int(b)]) => integer(operator, (*a).into(), (*b).into())
            .and_then(|result| result.try_into().ok())
            .map(Int),
        (_, [Uint(a), Uint(b)]) => integer(operator, (*a).into(), (*b).into())
            .and_then(|result| result.try_into().ok())
            .map(Uint),
        (op::ADD, [Double(a), Double(b)]) => Some(Double(a + b)),
        (op::SUBSTRACT, [Double(a), Double(b)]) => Some(Double(a - b)),
        (op::MULTIPLY, [Double(a), Double(b)]) => Some(Double(a * b)),
        (op::DIVIDE, [Double(a), Double(b)]) => Some(Double(a / b)),
        (op::ADD, [Value::String(a), Value::String(b)]) => {
            Some(Value::String(format!("{a}{b}").into()))
        }
        (op::ADD, [Bytes(a), Bytes(b)]) => Some(Bytes(a.iter().chain(b.iter()).copied().collect())),
        (op::ADD, [a, b]) if a.is_list() && b.is_list() => {
            Some(List([a.members(budget)?, b.members(budget)?].concat().into()).paid(budget)?)
        }
        (op::ADD, [Timestamp(time), Duration(by)] | [Duration(by), Timestamp(time)]) => {
            time.checked_add(*by).ok().map(Timestamp)
        }
        (op::SUBSTRACT, [Timestamp(time), Duration(by)]) => {
            time.checked_sub(*by).ok().map(Timestamp)
        }
        (op::SUBSTRACT, [Timestamp(a), Timestamp(b)]) => Some(Duration(a.duration_since(*b))),
        (op::ADD, [Duration(a), Duration(b)]) => a.checked_add(*b).map(Duration),
        (op::SUBSTRACT, [Duration(a), Duration(b)]) => a.checked_sub(*b).map(Duration),
        (op::ADD, [Value::Quantity(a), Value::Quantity(b)]) => Some(Value::Quantity(*a + *b)),
        (op::SUBSTRACT, [Value::Quantity(a), Value::Quantity(b)]) => Some(Value::Quantity(*a - *b)),
        (op::MULTIPLY | op::DIVIDE, [Value::Quantity(amount), factor])
        | (op::MULTIPLY, [factor, Value::Quantity(amount)])
            if factor.as_double().is_some() =>
        {
            scale(*amount, operator, factor).map(Value::Quantity)
        }
        _ => return Err(no_overload(operator, args)),
    };
    result.ok_or_else(|| Error::new("the result is out of range"))
}

pub(super) fn no_overload(function: &str, args: &[Value]) -> Error {
    let types: Vec<_> = args.iter().map(Value::type_name).collect();
    Error::new(format!(
        "`{}` does not apply to ({})",
        function.trim_matches(['_', '@']),
        types.join(", ")
    ))
}

fn integer(operator: &str, a: i128, b: i128) -> Option<i128> {
    match operator {
        op::ADD => a.checked_add(b),
        op::SUBSTRACT => a.checked_sub(b),
        op::MULTIPLY => a.checked_mul(b),
        op::DIVIDE => a.checked_div(b),
        _ => a.checked_rem(b),
    }
}

/// Multiplies or divides by the decimal number that was written, so that 100m * 0.29 is 29m, and
/// truncates to thousandths.
fn scale(amount: Quantity, operator: &str, factor: &Value) -> Option<Quantity> {
    const NANOS_PER_THOUSANDTH: i128 = 1_000_000;
    let (numerator, denominator) = match factor.as_integer() {
        Some(whole) => (whole, 1),
        None => decimal_fraction(factor.as_double()?)?,
    };
    let (times, over) = if operator == op::DIVIDE {
        (denominator, numerator)
    } else {
        (numerator, denominator)
    };
    let nanos = match amount.nanos().checked_mul(times) {
        Some(product) => product.checked_div(over)?,
        None => Some(amount.nanos() as f64 * times as f64 / over as f64)
            .filter(|nanos| nanos.abs() < 1e38)? as i128,
    };
    let result = Quantity::from_nanos(nanos - nanos % NANOS_PER_THOUSANDTH);
    Some(if amount.to_string().ends_with('i') {
        result.binary()
    } else {
        result
    })
}

fn decimal_fraction(number: f64) -> Option<(i128, i128)> {
    const MOST_DECIMALS: usize = 24;
    let text = number.to_string();
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let fraction = &fraction[..fraction.len().min(MOST_DECIMALS)];
    Some((
        format!("{whole}{fraction}").parse().ok()?,
        10i128.pow(fraction.len() as u32),
    ))
}
