//! The budget of the jq run on this thread.
//!
//! jaq calls a value's operations without any context, so they find the budget here. A run that
//! passes a limit is unwound, so that the program's `try` cannot catch it.

use std::panic::resume_unwind;

use jaq_json::{Num, Rc, Val};

use crate::error::Result;
use crate::limits::{Budget, Cost, ITEM_SIZE, check_digits, check_size, deeper};

thread_local! {
    static BUDGET: Budget = const { Budget::of_steps(0) };
}

pub(super) fn begin(steps: usize) {
    BUDGET.with(|budget| budget.reset(steps));
}

/// The payload of the unwinding is the [`crate::Error`].
pub(super) fn enforce<T>(check: Result<T>) -> T {
    check.unwrap_or_else(|error| resume_unwind(Box::new(error)))
}

pub(super) fn with_budget<T>(work: impl FnOnce(&Budget) -> T) -> T {
    BUDGET.with(work)
}

pub(super) fn spend(units: usize) {
    enforce(BUDGET.with(|budget| budget.spend(units)));
}

pub(super) fn pay(cost: Cost, bytes: usize, items: usize) {
    enforce(BUDGET.with(|budget| budget.pay(cost, bytes, items)));
}

/// Pays for copying a string, or a list's or object's own entries.
pub(super) fn pay_for_copy(value: &Val) {
    match value {
        Val::TStr(text) | Val::BStr(text) => spend(text.len()),
        Val::Arr(items) => pay(Cost::Copy, 0, items.len()),
        Val::Obj(entries) => {
            pay(Cost::Copy, 0, 2 * entries.len());
            entries.keys().for_each(pay_for_copy);
        }
        Val::Num(number) => spend(number_cost(number)),
        Val::Null | Val::Bool(_) => {}
    }
}

/// A list or object is changed in place unless something else holds it too.
pub(super) fn pay_for_change(value: &Val) {
    match value {
        Val::Arr(items) if Rc::strong_count(items) == 1 => {}
        Val::Obj(entries) if Rc::strong_count(entries) == 1 => {}
        _ => pay_for_copy(value),
    }
}

/// Multiplying and printing long numbers takes far more than linear time.
pub(super) fn number_cost(number: &Num) -> usize {
    match number {
        Num::BigInt(_) => digits(number) * 256,
        _ => digits(number) * 16,
    }
}

/// 0 for the numbers of fixed size.
fn digits(number: &Num) -> usize {
    match number {
        Num::BigInt(number) => usize::try_from(number.bits() * 3 / 10).unwrap_or(usize::MAX / 1024),
        Num::Dec(text) => text.len(),
        Num::Int(_) | Num::Float(_) => 0,
    }
}

/// What a value holds when written out in full.
#[derive(Default)]
pub(super) struct Extent {
    bytes: usize,
    items: usize,
}

impl Extent {
    /// Stops the run unless the value is within the limits.
    pub(super) fn of(value: &Val) -> Self {
        let mut extent = Self::default();
        extent.add(value, 0);
        extent
    }

    /// Adds a value that lies at `depth`, and pays for looking through it.
    pub(super) fn add(&mut self, value: &Val, depth: usize) {
        let before = self.items;
        self.walk(value, depth);
        pay(Cost::Lookup, 0, self.items - before);
    }

    fn walk(&mut self, value: &Val, depth: usize) {
        self.items += 1;
        match value {
            Val::TStr(text) | Val::BStr(text) => self.bytes += text.len(),
            Val::Num(number @ (Num::BigInt(_) | Num::Dec(_))) => {
                enforce(check_digits(digits(number)));
                spend(number_cost(number));
                self.bytes += digits(number);
            }
            Val::Arr(items) => items
                .iter()
                .for_each(|item| self.walk(item, enforce(deeper(depth)))),
            Val::Obj(entries) => entries
                .iter()
                .flat_map(|(key, item)| [key, item])
                .for_each(|item| self.walk(item, enforce(deeper(depth)))),
            _ => {}
        }
        enforce(check_size(self.bytes + self.items * ITEM_SIZE));
    }

    pub(super) fn pay(&self, cost: Cost) {
        pay(cost, self.bytes, self.items);
    }
}
