//! The native functions that are ours: those that jaq writes for its own value alone, those that
//! search with a regular expression, and the helpers of `prelude.jq`.

use jaq_core::box_iter::box_once;
use jaq_core::native::{Filter, bome, unary, v};
use jaq_core::{Cv, RunPtr, ValT as _, ValXs};
use jaq_json::Val;
use jaq_std::ValT as _;

use super::meter::{Extent, enforce, pay, pay_for_change, pay_for_copy, spend, with_budget};
use super::run::Data;
use super::value::{Error, Metered, ValR};
use super::{compare, search};
use crate::json_text;
use crate::limits::{Cost, ITEM_SIZE, STEP, check_size, deeper};

pub(super) fn all() -> [Filter<RunPtr<Data>>; 14] {
    [
        ("now", v(0), |cv| {
            box_once(Ok(cv.0.data().now.as_duration().as_secs_f64().into()))
        }),
        ("length", v(0), |cv| bome(length(cv.1))),
        ("has", v(1), |cv| unary(cv, has)),
        ("contains", v(1), |cv| {
            unary(cv, |whole, part| Ok(contains(&whole.0, &part.0).into()))
        }),
        ("indices", v(1), |cv| unary(cv, indices)),
        ("bsearch", v(1), |cv| unary(cv, binary_search)),
        ("tojson", v(0), |cv| box_once(Ok(cv.1.to_json_text()))),
        ("fromjson", v(0), from_json),
        ("tobytes", v(0), |cv| {
            Extent::of(&cv.1.0).pay(Cost::Scan);
            let mut bytes = Vec::new();
            bome(append_bytes(&cv.1.0, &mut bytes).map(|()| Metered(Val::byte_str(bytes))))
        }),
        ("_test", v(2), |cv| bome(search::test(cv))),
        ("matches", v(2), |cv| {
            bome(search::parts(cv, search::Wanted::Matches))
        }),
        ("split_matches", v(2), |cv| {
            bome(search::parts(cv, search::Wanted::Both))
        }),
        ("split_", v(2), |cv| {
            bome(search::parts(cv, search::Wanted::Rest))
        }),
        ("_make_path", v(1), |mut cv| {
            if let Val::Arr(path) = cv.0.pop_var().0 {
                enforce(deeper(path.len()));
                make_path(&mut cv.1.0, &path);
            }
            // The growth is paid for. The assignment that follows checks the size, once for all its paths.
            box_once(Ok(cv.1))
        }),
    ]
}

fn length(value: Metered) -> ValR {
    Ok(match &value.0 {
        Val::Null => 0usize.into(),
        Val::Num(_) if value < Metered::from(0usize) => (Metered::from(0usize) - value)?,
        Val::Num(_) => value,
        Val::TStr(_) => search::characters(value.try_as_bytes()?).into(),
        Val::BStr(bytes) => bytes.len().into(),
        Val::Arr(items) => items.len().into(),
        Val::Obj(entries) => entries.len().into(),
        Val::Bool(_) => return Err(Error::str(format_args!("{value} has no length"))),
    })
}

fn has(container: Metered, key: Metered) -> ValR {
    let within = |length: usize| {
        key.as_isize()
            .is_some_and(|at| at.unsigned_abs() < length + usize::from(at < 0))
    };
    Ok(match &container.0 {
        Val::Null => false,
        Val::Obj(entries) => entries.contains_key(&key.as_key()),
        Val::Arr(items) if key.is_int() => within(items.len()),
        Val::BStr(bytes) if key.is_int() => within(bytes.len()),
        _ => container.index(&key).map(|_| true)?,
    }
    .into())
}

fn contains(whole: &Val, part: &Val) -> bool {
    pay(Cost::Copy, 0, 1);
    match (whole, part) {
        (Val::TStr(whole), Val::TStr(part)) | (Val::BStr(whole), Val::BStr(part)) => {
            pay(Cost::Scan, whole.len() + part.len(), 0);
            memchr::memmem::find(whole, part).is_some()
        }
        (Val::Arr(whole), Val::Arr(part)) => part
            .iter()
            .all(|part| whole.iter().any(|item| contains(item, part))),
        (Val::Obj(whole), Val::Obj(part)) => part.iter().all(|(key, part)| {
            pay_for_copy(key);
            whole.get(key).is_some_and(|item| contains(item, part))
        }),
        _ => compare::equal(whole, part),
    }
}

fn indices(whole: Metered, part: Metered) -> ValR {
    Ok(match (&whole.0, &part.0) {
        (Val::TStr(text), Val::TStr(part)) | (Val::BStr(text), Val::BStr(part)) => {
            pay(Cost::Scan, text.len(), 0);
            let in_bytes = matches!(whole.0, Val::BStr(_));
            let starts =
                (0..text.len()).filter(|at| in_bytes || !crate::regex::is_continuation(text[*at]));
            let begins_part = |at: usize| {
                part.first() == Some(&text[at]) && {
                    spend(ITEM_SIZE + part.len());
                    text[at..].starts_with(part)
                }
            };
            let found = starts.enumerate().filter(|(_, at)| begins_part(*at));
            found.map(|(position, _)| Metered::from(position)).collect()
        }
        (Val::Arr(items), Val::Arr(part)) => Metered::positions_of(items, part),
        (Val::Arr(items), item) => Metered::positions_of(items, std::slice::from_ref(item)),
        _ => return Err(Error::index(whole, part)),
    })
}

fn binary_search(list: Metered, wanted: Metered) -> ValR {
    let Val::Arr(items) = &list.0 else {
        return Err(Error::typ(list, "array"));
    };
    let found = items.binary_search_by(|item| compare::order(item, &wanted.0));
    Ok(found
        .map_or_else(|at| -1 - at as isize, |at| at as isize)
        .into())
}

fn from_json<'a>(cv: Cv<'a, Data>) -> ValXs<'a, Metered> {
    let input = cv.1;
    let text = match input.try_as_utf8_bytes() {
        Ok(text) => text,
        Err(error) => return bome(Err(error)),
    };
    let fail = |why: &dyn std::fmt::Display| {
        Error::str(format_args!("cannot parse {input} as JSON: {why}"))
    };
    if !enforce(with_budget(|budget| json_text::admit(text, budget))) {
        return bome(Err(fail(&"a key is not a string")));
    }
    let mut values = Vec::new();
    for value in jaq_json::read::parse_many(text) {
        spend(STEP);
        values.push(
            value
                .map(Metered::checked)
                .map_err(|error| fail(&error).into()),
        );
        if values.last().is_some_and(Result::is_err) {
            break;
        }
    }
    Box::new(values.into_iter())
}

fn append_bytes(value: &Val, bytes: &mut Vec<u8>) -> Result<(), Error> {
    match (value, value.as_isize().map(u8::try_from)) {
        (_, Some(Ok(byte))) => bytes.push(byte),
        (Val::TStr(text) | Val::BStr(text), _) => bytes.extend_from_slice(text),
        (Val::Arr(items), _) => items
            .iter()
            .try_for_each(|item| append_bytes(item, bytes))?,
        _ => {
            return Err(Error::str(format_args!(
                "cannot convert {} to bytes",
                Metered(value.clone())
            )));
        }
    }
    Ok(())
}

/// Creates the containers on the way to `path`.
fn make_path(value: &mut Val, path: &[Val]) {
    let Some((key, rest)) = path.split_first() else {
        return;
    };
    spend(STEP);
    let index = key.as_isize().and_then(|index| usize::try_from(index).ok());
    match (&*value, key) {
        (Val::Null, Val::TStr(_)) => *value = Val::obj(Default::default()),
        (Val::Null, Val::Num(_)) => *value = Val::Arr(Default::default()),
        _ => {}
    }
    pay_for_change(value);
    match (value, index) {
        (Val::Obj(entries), None) if !rest.is_empty() => {
            let entry = jaq_json::Rc::make_mut(entries).entry(Metered(key.clone()).as_key());
            make_path(entry.or_default(), rest);
        }
        (Val::Arr(items), Some(index)) => {
            enforce(check_size(index.saturating_mul(ITEM_SIZE)));
            pay(Cost::Copy, 0, index.saturating_sub(items.len()));
            let items = jaq_json::Rc::make_mut(items);
            items.resize(items.len().max(index + 1), Val::Null);
            make_path(&mut items[index], rest);
        }
        _ => {}
    }
}
