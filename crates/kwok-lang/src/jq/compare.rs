//! jq's order of values, paid for as far as a comparison reads.

use std::cmp::Ordering;

use jaq_json::{Map, Val};

use super::meter::{number_cost, pay, spend};
use crate::limits::Cost;

const COMPARISON: usize = 64;

pub(super) fn equal(a: &Val, b: &Val) -> bool {
    spend(COMPARISON);
    match (a, b) {
        (Val::Arr(a), Val::Arr(b)) => {
            a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| equal(a, b))
        }
        (Val::Obj(a), Val::Obj(b)) if a.len() != b.len() => false,
        _ => order(a, b).is_eq(),
    }
}

pub(super) fn order(a: &Val, b: &Val) -> Ordering {
    spend(COMPARISON);
    match (a, b) {
        (Val::Arr(a), Val::Arr(b)) => return order_of_lists(a.iter(), b.iter()),
        (Val::Obj(a), Val::Obj(b)) if !a.is_empty() && !b.is_empty() => {
            let (a, b) = (sorted(a), sorted(b));
            return order_of_lists(a.iter().map(|entry| entry.0), b.iter().map(|entry| entry.0))
                .then_with(|| {
                    order_of_lists(a.iter().map(|entry| entry.1), b.iter().map(|entry| entry.1))
                });
        }
        (Val::TStr(a) | Val::BStr(a), Val::TStr(b) | Val::BStr(b)) => spend(a.len().min(b.len())),
        (Val::Num(a), Val::Num(b)) => spend(number_cost(a) + number_cost(b)),
        _ => {}
    }
    a.cmp(b)
}

fn order_of_lists<'v>(
    a: impl ExactSizeIterator<Item = &'v Val>,
    b: impl ExactSizeIterator<Item = &'v Val>,
) -> Ordering {
    let by_length = a.len().cmp(&b.len());
    let mut orders = a.zip(b).map(|(a, b)| order(a, b));
    orders.find(|order| order.is_ne()).unwrap_or(by_length)
}

fn sorted(entries: &Map) -> Vec<(&Val, &Val)> {
    pay(Cost::Lookup, 0, 2 * entries.len());
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by(|a, b| order(a.0, b.0));
    entries
}
