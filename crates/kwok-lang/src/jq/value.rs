//! jaq's value, behind operations that pay for their work.
//!
//! jaq and its library are generic over the value, and can reach its content only through the
//! traits here and in [`super::operators`]. So whatever a program or a library function does to a
//! value is metered, and no value past a limit is ever handed back.

use std::cell::Cell;
use std::fmt::{self, Write};

use jaq_core::box_iter::{BoxIter, box_once};
use jaq_core::path::Opt;
use jaq_core::val::Range;
use jaq_core::{Exn, ValT};
use jaq_json::Val;

use super::meter::{Extent, enforce, pay, pay_for_change, pay_for_copy, spend};
use crate::limits::{Cost, STEP, check_digits};

pub(super) type Error = jaq_core::Error<Metered>;
pub(super) type ValR = jaq_core::ValR<Metered>;
type ValX<'a> = jaq_core::ValX<'a, Metered>;
type Change<'f, 'a> = &'f dyn Fn(Val) -> BoxIter<'f, jaq_json::ValX<'a>>;

const ITERABLE: &str = "iterable (array or object)";

#[derive(Clone)]
pub(super) struct Metered(pub(super) Val);

impl Metered {
    /// A value that has just been built.
    pub(super) fn checked(value: Val) -> Self {
        Extent::of(&value);
        Self(value)
    }

    /// The result of one of jaq's own operations, which may have built it.
    pub(super) fn lift(result: jaq_json::ValR) -> ValR {
        result.map(Self::checked).map_err(lift_error)
    }

    pub(super) fn to_json_text(&self) -> Self {
        Extent::of(&self.0).pay(Cost::Parse);
        Self::checked(match &self.0 {
            Val::TStr(_) | Val::BStr(_) => self.0.to_string().into(),
            other => other.clone().into_string(),
        })
    }

    /// Keys are strings, as in jq. Others would be slow to hash, and can all hash alike.
    pub(super) fn as_key(&self) -> Val {
        let key = self.clone().into_string().0;
        pay_for_copy(&key);
        key
    }

    /// Where `part` begins among a list's items.
    pub(super) fn positions_of(items: &[Val], part: &[Val]) -> Self {
        let is_part = |window: &[Val]| {
            window
                .iter()
                .zip(part)
                .all(|(a, b)| super::compare::equal(a, b))
        };
        let windows = items.windows(part.len().max(1)).enumerate();
        let found = windows.filter(|(_, window)| !part.is_empty() && is_part(window));
        found.map(|(at, _)| Self::from(at)).collect()
    }

    fn pay_for_slice(&self) {
        spend(STEP);
        if let Val::TStr(text) = &self.0 {
            pay(Cost::Scan, text.len(), 0);
        }
    }

    /// Runs one of jaq's updates. An exception of `change` waits here while jaq unwinds with a stand-in.
    fn update<'a, I: Iterator<Item = ValX<'a>>>(
        self,
        change: impl Fn(Self) -> I,
        update: impl FnOnce(Val, Change<'_, 'a>) -> jaq_json::ValX<'a>,
    ) -> ValX<'a> {
        let raised = Cell::new(None);
        let lower = |output: ValX<'a>| {
            output.map(|value| value.0).map_err(|exception| {
                raised.set(Some(exception));
                Exn::halt(0)
            })
        };
        let result = update(self.0, &|value| Box::new(change(Self(value)).map(lower)));
        match (result.map_err(Exn::get_err), raised.take()) {
            (_, Some(exception)) => Err(exception),
            (Ok(value), None) => Ok(Self::checked(value)),
            (Err(Ok(error)), None) => Err(lift_error(error).into()),
            (Err(Err(_)), None) => Err(Exn::halt(0)),
        }
    }
}

/// An error holds values, which are printed only if someone reads it. This prints them now.
fn lift_error(error: jaq_json::Error) -> Error {
    struct Paid(String);
    impl Write for Paid {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            pay(Cost::Parse, text.len() + 2, 0);
            self.0.write_str(text)
        }
    }
    let mut text = Paid(String::new());
    let _ = write!(text, "{error}");
    Error::new(Metered::checked(match text.0.starts_with('"') {
        // It is a short text and nothing else.
        true => error.into_val(),
        false => text.0.into(),
    }))
}

fn bounds(range: Range<&Metered>) -> Range<&Val> {
    range.start.map(|bound| &bound.0)..range.end.map(|bound| &bound.0)
}

impl ValT for Metered {
    fn from_num(text: &str) -> ValR {
        enforce(check_digits(text.len()));
        pay(Cost::Parse, text.len(), 0);
        Self::lift(Val::from_num(text))
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(entries: I) -> ValR {
        let entries = entries.into_iter().map(|(key, value)| {
            pay(Cost::Copy, 0, 1);
            (key.as_key(), value.0)
        });
        Self::lift(Val::from_map(entries))
    }

    fn key_values(self) -> BoxIter<'static, jaq_core::ValR<(Self, Self), Self>> {
        if !matches!(self.0, Val::Arr(_) | Val::Obj(_)) {
            return box_once(Err(Error::typ(self, ITERABLE)));
        }
        pay_for_copy(&self.0);
        let lift = |entry: Result<(Val, Val), _>| {
            entry
                .map(|(key, item)| (Self(key), Self(item)))
                .map_err(lift_error)
        };
        Box::new(self.0.key_values().map(lift))
    }

    fn values(self) -> Box<dyn Iterator<Item = ValR>> {
        Box::new(self.key_values().map(|entry| entry.map(|(_, item)| item)))
    }

    fn index(self, index: &Self) -> ValR {
        spend(STEP);
        match (&self.0, &index.0) {
            (Val::Null, _) => Ok(self),
            (Val::Obj(entries), _) => Ok(Self(
                entries.get(&index.as_key()).cloned().unwrap_or_default(),
            )),
            (Val::Arr(items), Val::Arr(part)) => Ok(Self::positions_of(items, part)),
            (Val::Arr(_) | Val::TStr(_) | Val::BStr(_), Val::Obj(ends)) => {
                let end = |name: &'static str| ends.get(&Val::utf8_str(name)).cloned().map(Self);
                self.range(end("start").as_ref()..end("end").as_ref())
            }
            (Val::Arr(_) | Val::BStr(_), number) if jaq_std::ValT::is_int(number) => {
                self.0.index(number).map(Self).map_err(lift_error)
            }
            _ => Err(Error::index(self, index.clone())),
        }
    }

    fn range(self, range: Range<&Self>) -> ValR {
        self.pay_for_slice();
        let slice = self.0.range(bounds(range)).map_err(lift_error)?;
        pay_for_copy(&slice);
        Ok(Self(slice))
    }

    fn map_values<'a, I: Iterator<Item = ValX<'a>>>(
        self,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a> {
        if !matches!(self.0, Val::Arr(_) | Val::Obj(_)) {
            return opt.fail(self, |value| Error::typ(value, ITERABLE).into());
        }
        pay_for_copy(&self.0);
        self.update(change, |value, change| value.map_values(opt, change))
    }

    fn map_index<'a, I: Iterator<Item = ValX<'a>>>(
        self,
        index: &Self,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a> {
        let index = match (&self.0, &index.0) {
            (Val::Obj(_), _) => index.as_key(),
            // An object of `start` and `end` is a slice.
            (_, ends @ Val::Obj(_)) => {
                pay_for_copy(&self.0);
                ends.clone()
            }
            (_, other) => other.clone(),
        };
        self.pay_for_slice();
        pay_for_change(&self.0);
        self.update(change, |value, change| value.map_index(&index, opt, change))
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a>>>(
        self,
        range: Range<&Self>,
        opt: Opt,
        change: impl Fn(Self) -> I,
    ) -> ValX<'a> {
        self.pay_for_slice();
        pay_for_copy(&self.0);
        let change =
            |part| change(part).inspect(|new| new.iter().for_each(|new| pay_for_copy(&new.0)));
        self.update(change, |value, change| {
            value.map_range(bounds(range), opt, change)
        })
    }

    fn as_bool(&self) -> bool {
        self.0.as_bool()
    }

    fn into_string(self) -> Self {
        match self.0 {
            Val::TStr(text) | Val::BStr(text) => Self(Val::TStr(text)),
            _ => self.to_json_text(),
        }
    }
}

impl jaq_std::ValT for Metered {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        pay_for_copy(&self.0);
        let items: Vec<Val> = self.0.into_seq().map_err(Self)?;
        Ok(items.into_iter().map(Self).collect())
    }

    fn is_int(&self) -> bool {
        self.0.is_int()
    }

    fn as_isize(&self) -> Option<isize> {
        self.0.as_isize()
    }

    fn as_f64(&self) -> Option<f64> {
        if matches!(self.0, Val::Num(_)) {
            pay_for_copy(&self.0);
        }
        self.0.as_f64()
    }

    fn is_utf8_str(&self) -> bool {
        self.0.is_utf8_str()
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.0
            .as_bytes()
            .inspect(|bytes| pay(Cost::Scan, bytes.len(), 0))
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        Self(self.0.as_sub_str(part))
    }

    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        pay(Cost::Copy, bytes.as_ref().len(), 1);
        Self::checked(Val::from_utf8_bytes(bytes))
    }
}

impl fmt::Display for Metered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Extent::of(&self.0).pay(Cost::Parse);
        self.0.fmt(f)
    }
}

/// Items are checked as they arrive, before the list that holds them is complete.
impl FromIterator<Self> for Metered {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        let (mut list, mut extent) = (Vec::new(), Extent::default());
        pay(Cost::Copy, 0, 1);
        for item in items {
            spend(4 * size_of::<Val>());
            extent.add(&item.0, 1);
            list.push(item.0);
        }
        Self(Val::Arr(list.into()))
    }
}

impl From<String> for Metered {
    fn from(text: String) -> Self {
        jaq_std::ValT::from_utf8_bytes(text)
    }
}

impl From<Range<Self>> for Metered {
    fn from(range: Range<Self>) -> Self {
        spend(STEP);
        Self::checked((range.start.map(|bound| bound.0)..range.end.map(|bound| bound.0)).into())
    }
}

macro_rules! from_scalars {
    ($($scalar:ty),*) => {$(
        impl From<$scalar> for Metered {
            fn from(scalar: $scalar) -> Self {
                Self(scalar.into())
            }
        }
    )*};
}

from_scalars!(bool, isize, usize, f64);
