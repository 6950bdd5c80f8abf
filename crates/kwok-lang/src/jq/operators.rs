//! Arithmetic and comparison on metered values. Each pays first, and then lets jaq do the work.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use jaq_core::ops::Math;
use jaq_json::Val;
use jaq_std::ValT as _;

use super::compare;
use super::meter::{Extent, enforce, pay, pay_for_change, pay_for_copy};
use super::value::{Error, Metered, ValR};
use crate::limits::{Cost, ITEM_SIZE, check_size};

fn calculate(left: Metered, operator: Math, right: Metered) -> ValR {
    pay(Cost::Copy, 0, 1);
    match (&left.0, operator, &right.0) {
        (Val::Null, Math::Add, _) => return Ok(right),
        (_, Math::Add, Val::Null) => return Ok(left),
        (Val::Num(_), _, Val::Num(_))
        | (Val::TStr(_), Math::Add, Val::TStr(_))
        | (Val::BStr(_), Math::Add, Val::BStr(_))
        | (Val::Arr(_), Math::Add, Val::Arr(_))
        | (Val::Obj(_), Math::Add, Val::Obj(_)) => {
            pay_for_change(&left.0);
            pay_for_copy(&right.0);
        }
        (Val::Arr(_), Math::Sub, Val::Arr(_)) => {
            let unwanted: BTreeSet<Metered> = right.into_seq().unwrap_or_default();
            let items: Vec<Metered> = left.into_seq().unwrap_or_default();
            return Ok(items
                .into_iter()
                .filter(|item| !unwanted.contains(item))
                .collect());
        }
        (Val::Obj(_), Math::Mul, Val::Obj(_)) => {
            Extent::of(&left.0).pay(Cost::Copy);
            Extent::of(&right.0).pay(Cost::Copy);
        }
        (Val::TStr(text) | Val::BStr(text), Math::Mul, times @ Val::Num(_))
        | (times @ Val::Num(_), Math::Mul, Val::TStr(text) | Val::BStr(text)) => {
            pay_for_copy(times);
            let size = (text.len() as f64 * times.as_f64().unwrap_or_default()) as usize;
            enforce(check_size(size));
            pay(Cost::Copy, size, 0);
        }
        (Val::TStr(text), Math::Div, Val::TStr(separator))
        | (Val::BStr(text), Math::Div, Val::BStr(separator)) => {
            pay(Cost::Parse, text.len() + separator.len(), 0);
            let parts = memchr::memmem::find_iter(text, &separator[..]).count();
            enforce(check_size(parts * ITEM_SIZE));
            pay(Cost::Copy, 0, parts);
        }
        _ => return Err(Error::math(left, operator, right)),
    }
    Metered::lift(operator.run(left.0, right.0))
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl $name for Metered {
            type Output = ValR;

            fn $method(self, right: Self) -> ValR {
                calculate(self, Math::$name, right)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div, Rem rem);

impl Neg for Metered {
    type Output = ValR;

    fn neg(self) -> ValR {
        Self::lift(-self.0)
    }
}

impl Ord for Metered {
    fn cmp(&self, other: &Self) -> Ordering {
        compare::order(&self.0, &other.0)
    }
}

impl PartialOrd for Metered {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Metered {
    fn eq(&self, other: &Self) -> bool {
        compare::equal(&self.0, &other.0)
    }
}

impl Eq for Metered {}
