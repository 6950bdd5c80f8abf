//! Arithmetic and sequences. As in sprig, integers wrap and anything unreadable counts as 0.

use rand::Rng;

use crate::error::{Result, bail};
use crate::limits::Cost::{Lookup, Parse};
use crate::limits::{ITEM_SIZE, check_size};
use crate::template::function::{Call, Function, MANY, function as f};
use crate::template::text::join;
use crate::template::value::Val;

pub(super) static FUNCTIONS: &[Function] = &[
    f("int int64", 1..=1, Parse, |c| Ok(c.args[0].to_int().into())),
    f("float64", 1..=1, Parse, |c| Ok(c.args[0].to_float().into())),
    f("atoi", 1..=1, Parse, |c| {
        Ok(c.text(0)?.parse::<i64>().unwrap_or(0).into())
    }),
    f("toDecimal", 1..=1, Parse, |c| {
        Ok(i64::from_str_radix(&c.args[0].to_string(), 8)
            .unwrap_or(0)
            .into())
    }),
    f("add1", 1..=1, Parse, |c| {
        Ok(c.args[0].to_int().wrapping_add(1).into())
    }),
    f("add", 0..=MANY, Parse, |c| integers(c, i64::wrapping_add)),
    f("sub", 2..=2, Parse, |c| integers(c, i64::wrapping_sub)),
    f("mul", 1..=MANY, Parse, |c| integers(c, i64::wrapping_mul)),
    f("div", 2..=2, Parse, |c| {
        check_divisors(c, |value| value.to_int() == 0).and_then(|()| integers(c, i64::wrapping_div))
    }),
    f("mod", 2..=2, Parse, |c| {
        check_divisors(c, |value| value.to_int() == 0).and_then(|()| integers(c, i64::wrapping_rem))
    }),
    f("max biggest", 1..=MANY, Parse, |c| integers(c, i64::max)),
    f("min", 1..=MANY, Parse, |c| integers(c, i64::min)),
    f("add1f", 1..=1, Parse, |c| {
        Ok(decimal(c.args[0].to_float() + 1.0).into())
    }),
    f("addf", 0..=MANY, Parse, |c| {
        floats(c, |a, b| decimal(a + b))
    }),
    f("subf", 1..=MANY, Parse, |c| {
        floats(c, |a, b| decimal(a - b))
    }),
    f("mulf", 1..=MANY, Parse, |c| {
        floats(c, |a, b| decimal(a * b))
    }),
    f("divf", 1..=MANY, Parse, |c| {
        check_divisors(c, |value| value.to_float() == 0.0).and_then(|()| floats(c, |a, b| a / b))
    }),
    f("maxf", 1..=MANY, Parse, |c| floats(c, f64::max)),
    f("minf", 1..=MANY, Parse, |c| floats(c, f64::min)),
    f("floor", 1..=1, Parse, |c| {
        Ok(c.args[0].to_float().floor().into())
    }),
    f("ceil", 1..=1, Parse, |c| {
        Ok(c.args[0].to_float().ceil().into())
    }),
    f("round", 2..=3, Parse, |c| {
        let scale = 10f64.powi(c.int(1)?.clamp(-300, 300) as i32);
        let scaled = c.args[0].to_float() * scale;
        let up = scaled - scaled.floor() >= c.args.get(2).map_or(0.5, Val::to_float);
        Ok((if up { scaled.ceil() } else { scaled.floor() } / scale).into())
    }),
    f("randInt", 2..=2, Lookup, |c| match c.int(0)?..c.int(1)? {
        range if range.is_empty() => bail!("the range {range:?} is empty"),
        range => Ok(c.rng.random_range(range).into()),
    }),
    f("until", 1..=1, Lookup, |c| {
        Ok(steps(c, 0, c.int(0)?, c.int(0)?.signum())?
            .into_iter()
            .collect())
    }),
    f("untilStep", 3..=3, Lookup, |c| {
        Ok(steps(c, c.int(0)?, c.int(1)?, c.int(2)?)?
            .into_iter()
            .collect())
    }),
    f("seq", 1..=3, Lookup, |c| {
        let first = if c.args.len() == 1 { 1 } else { c.int(0)? };
        let last = c.int(c.args.len() - 1)?;
        let direction = if last < first { -1 } else { 1 };
        let step = if c.args.len() == 3 {
            c.int(1)?
        } else {
            direction
        };
        let numbers = steps(c, first, last.saturating_add(direction), step)?;
        c.budget.pay(Parse, 0, numbers.len())?;
        Ok(join(&numbers, " ")?.into())
    }),
];

fn integers<'a>(call: &Call, combine: fn(i64, i64) -> i64) -> Result<Val<'a>> {
    Ok(call
        .args
        .iter()
        .map(Val::to_int)
        .reduce(combine)
        .unwrap_or(0)
        .into())
}

fn floats<'a>(call: &Call, combine: fn(f64, f64) -> f64) -> Result<Val<'a>> {
    Ok(call
        .args
        .iter()
        .map(Val::to_float)
        .reduce(combine)
        .unwrap_or(0.0)
        .into())
}

/// Sprig computes in decimal, so that 0.1 + 0.2 is 0.3.
fn decimal(number: f64) -> f64 {
    format!("{number:.14e}").parse().unwrap_or(number)
}

fn check_divisors(call: &Call, is_zero: fn(&Val) -> bool) -> Result<()> {
    if call.args[1..].iter().any(is_zero) {
        bail!("division by zero");
    }
    Ok(())
}

fn steps<'a>(call: &Call, start: i64, stop: i64, step: i64) -> Result<Vec<Val<'a>>> {
    let count = match step.signum() == stop.cmp(&start) as i64 && step != 0 {
        true => start.abs_diff(stop).div_ceil(step.unsigned_abs()),
        false => 0,
    };
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    check_size(count.saturating_mul(ITEM_SIZE))?;
    call.budget.pay(Lookup, 0, 4 * count)?;
    Ok(
        std::iter::successors(Some(start), |number| number.checked_add(step))
            .take(count)
            .map(Val::Int)
            .collect(),
    )
}
