//! What jaq is given for one run.

use jaq_core::data::HasLut;
use jaq_core::{DataT, Lut};
use jiff::Timestamp;

use super::meter::{enforce, spend};
use super::value::Metered;
use crate::error::Error;
use crate::regex::Regexes;

pub(super) struct Data;

pub(super) struct Run<'a> {
    pub(super) lut: &'a Lut<Data>,
    pub(super) now: Timestamp,
    pub(super) regexes: Regexes,
    pub(super) step_cost: usize,
    pub(super) stack_start: usize,
    pub(super) stack_size: usize,
}

impl DataT for Data {
    type V<'a> = Metered;
    type Data<'a> = &'a Run<'a>;
}

/// jaq asks for the program at every step, so this is where steps and recursion are counted.
impl<'a> HasLut<'a, Data> for &'a Run<'a> {
    fn lut(&self) -> &'a Lut<Data> {
        spend(self.step_cost);
        if self.stack_start.abs_diff(stack_position()) > self.stack_size {
            enforce::<()>(Err(Error::limit("16 MiB of recursion")));
        }
        self.lut
    }
}

pub(super) fn stack_position() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}
