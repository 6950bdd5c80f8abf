//! Defaults, type tests, lists and dictionaries.

use std::cell::RefMut;
use std::collections::HashSet;

use crate::error::{Error, Result, bail};
use crate::limits::Cost::{Copy, Lookup, Scan};
use crate::template::function::{Call, Function, MANY, function as f};
use crate::template::value::{Dict, Entries, Val};

pub(super) static FUNCTIONS: &[Function] = &[
    f("default", 1..=MANY, Lookup, |c| {
        Ok(c.args
            .get(1)
            .filter(|given| given.is_true())
            .unwrap_or(&c.args[0])
            .clone())
    }),
    f(
        "empty",
        1..=1,
        Lookup,
        |c| Ok((!c.args[0].is_true()).into()),
    ),
    f("coalesce", 0..=MANY, Lookup, |c| {
        Ok(c.args
            .iter()
            .find(|arg| arg.is_true())
            .cloned()
            .unwrap_or_default())
    }),
    f("all", 0..=MANY, Lookup, |c| {
        Ok(c.args.iter().all(Val::is_true).into())
    }),
    f("any", 0..=MANY, Lookup, |c| {
        Ok(c.args.iter().any(Val::is_true).into())
    }),
    f("ternary", 3..=3, Lookup, |c| {
        Ok(c.args[usize::from(!c.args[2].is_true())].clone())
    }),
    f("fail", 1..=1, Copy, |c| Err(Error::new(c.text(0)?))),
    f("typeOf", 1..=1, Lookup, |c| {
        Ok(Val::Str(c.args[0].go_type()))
    }),
    f("kindOf", 1..=1, Lookup, |c| Ok(Val::Str(c.args[0].kind()))),
    f("typeIs typeIsLike", 2..=2, Lookup, |c| {
        Ok((c.text(0)? == c.args[1].go_type()).into())
    }),
    f("kindIs", 2..=2, Lookup, |c| {
        Ok((c.text(0)? == c.args[1].kind()).into())
    }),
    f("deepEqual", 2..=2, Copy, |c| {
        Ok(c.args[0].deep_equals(&c.args[1]).into())
    }),
    f("deepCopy", 1..=1, Copy, |c| Ok(deep_copy(&c.args[0]))),
    f("list tuple", 0..=MANY, Lookup, |c| {
        Ok(c.args.iter().cloned().collect())
    }),
    f("first", 1..=1, Lookup, |c| {
        Ok(c.args[0].items()?.first().cloned().unwrap_or_default())
    }),
    f("last", 1..=1, Lookup, |c| {
        Ok(c.args[0].items()?.pop().unwrap_or_default())
    }),
    f("rest", 1..=1, Lookup, |c| {
        Ok(c.args[0].items()?.into_iter().skip(1).collect())
    }),
    f("initial", 1..=1, Lookup, |c| {
        Ok(c.args[0].items()?.into_iter().rev().skip(1).rev().collect())
    }),
    f("append push", 2..=2, Lookup, |c| {
        Ok(c.args[0]
            .items()?
            .into_iter()
            .chain([c.args[1].clone()])
            .collect())
    }),
    f("prepend", 2..=2, Lookup, |c| {
        Ok([c.args[1].clone()]
            .into_iter()
            .chain(c.args[0].items()?)
            .collect())
    }),
    f("concat", 0..=MANY, Lookup, |c| {
        Ok(c.args
            .iter()
            .map(Val::items)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect())
    }),
    f("reverse", 1..=1, Lookup, |c| {
        Ok(c.args[0].items()?.into_iter().rev().collect())
    }),
    f("compact", 1..=1, Lookup, |c| {
        Ok(c.args[0]
            .items()?
            .into_iter()
            .filter(Val::is_true)
            .collect())
    }),
    f("uniq", 1..=1, Scan, |c| {
        let mut seen = HashSet::new();
        Ok(c.args[0]
            .items()?
            .into_iter()
            .filter(|item| seen.insert(item.to_json()))
            .collect())
    }),
    f("without", 1..=MANY, Scan, |c| {
        let unwanted: HashSet<_> = c.args[1..].iter().map(Val::to_json).collect();
        Ok(c.args[0]
            .items()?
            .into_iter()
            .filter(|item| !unwanted.contains(&item.to_json()))
            .collect())
    }),
    f("has", 2..=2, Copy, |c| {
        let wanted = c.args[0].to_json();
        Ok((!c.args[1].is_absent()
            && c.args[1]
                .items()?
                .iter()
                .any(|item| item.to_json() == wanted))
        .into())
    }),
    f("slice", 1..=3, Lookup, slice),
    f("chunk", 2..=2, Copy, |c| {
        Ok(c.args[1]
            .items()?
            .chunks(c.count(0, 0)?.max(1))
            .map(|chunk| Val::List(chunk.into()))
            .collect())
    }),
    f("dict", 0..=MANY, Lookup, |c| {
        let entry = |pair: &[_]| {
            Ok((
                c.printed(&pair[0])?,
                pair.get(1).cloned().unwrap_or(Val::Str("")),
            ))
        };
        Ok(Val::dict(
            c.args.chunks(2).map(entry).collect::<Result<Vec<_>>>()?,
        ))
    }),
    f("get", 2..=2, Lookup, |c| {
        Ok(c.args[0].get(&c.text(1)?).unwrap_or(Val::Str("")))
    }),
    f("hasKey", 2..=2, Lookup, |c| {
        Ok(c.args[0].get(&c.text(1)?).is_some().into())
    }),
    f("pluck", 1..=MANY, Lookup, |c| {
        let key = c.text(0)?;
        c.budget.spend(key.len() * c.args.len())?;
        Ok(c.args[1..].iter().filter_map(|map| map.get(&key)).collect())
    }),
    f("keys", 0..=MANY, Copy, |c| {
        Ok(c.args
            .iter()
            .map(Val::entries)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flat_map(Entries::into_keys)
            .collect())
    }),
    f("values", 1..=1, Copy, |c| {
        Ok(c.args[0].entries()?.into_values().collect())
    }),
    f("pick", 1..=MANY, Scan, |c| filter_keys(c, true)),
    f("omit", 1..=MANY, Scan, |c| filter_keys(c, false)),
    f("dig", 3..=MANY, Lookup, |c| {
        let (keys, rest) = c.args.split_at(c.args.len() - 2);
        let keys = keys
            .iter()
            .map(|key| c.printed(key))
            .collect::<Result<Vec<_>>>()?;
        Ok(keys
            .iter()
            .try_fold(rest[1].clone(), |map, key| map.get(key))
            .unwrap_or_else(|| rest[0].clone()))
    }),
    f("set", 3..=3, Lookup, |c| {
        change(&c.args[0], c.changed)?.insert(c.text(1)?.into_owned(), c.args[2].clone());
        Ok(c.args[0].clone())
    }),
    f("unset", 2..=2, Lookup, |c| {
        change(&c.args[0], c.changed)?.remove(&*c.text(1)?);
        Ok(c.args[0].clone())
    }),
    f("merge", 1..=MANY, Copy, |c| {
        merge_all(c, |existing| !existing.is_true())
    }),
    f("mergeOverwrite", 1..=MANY, Copy, |c| merge_all(c, |_| true)),
];

fn deep_copy<'a>(value: &Val<'a>) -> Val<'a> {
    match value {
        _ if value.is_list() => value.items().iter().flatten().map(deep_copy).collect(),
        _ if value.is_map() => Val::dict(
            value
                .entries()
                .into_iter()
                .flatten()
                .map(|(key, entry)| (key, deep_copy(&entry))),
        ),
        _ => value.clone(),
    }
}

/// Sprig's takes a list; Go's own, which it shadows, also takes a string.
fn slice<'a>(call: &mut Call<'a, '_>) -> Result<Val<'a>> {
    let length = call.args[0].len().unwrap_or(0);
    let bound = |index, absent| {
        if index < call.args.len() {
            call.count(index, 0)
        } else {
            Ok(absent)
        }
    };
    let range = bound(1, 0)?..bound(2, length)?;
    let part = match call.args[0].as_str() {
        Some(text) => text.get(range.clone()).map(Val::from),
        None => call.args[0]
            .items()?
            .get(range.clone())
            .map(|items| Val::List(items.into())),
    };
    part.ok_or_else(|| {
        Error::new(format!(
            "{range:?} is out of range for a length of {length}"
        ))
    })
}

fn filter_keys<'a>(call: &Call<'a, '_>, keep_named: bool) -> Result<Val<'a>> {
    let named: HashSet<String> = call.args[1..].iter().map(Val::to_string).collect();
    Ok(Val::dict(
        call.args[0]
            .entries()?
            .into_iter()
            .filter(|(key, _)| named.contains(key) == keep_named),
    ))
}

fn change<'v, 'a>(
    map: &'v Val<'a>,
    changed: &mut Vec<Dict<'a>>,
) -> Result<RefMut<'v, Entries<'a>>> {
    let Val::Dict(dict) = map else {
        bail!(
            "cannot change {}; start from `dict` or `deepCopy`",
            map.describe()
        )
    };
    changed.push(dict.clone());
    Ok(dict.borrow_mut())
}

fn merge_all<'a>(call: &mut Call<'a, '_>, overwrites: fn(&Val) -> bool) -> Result<Val<'a>> {
    let target = if call.args[0].is_absent() {
        Val::dict([])
    } else {
        call.args[0].clone()
    };
    // Copied first, because a source may be, or hold, the map that is being changed.
    let sources: Vec<Val> = call.args[1..].iter().map(deep_copy).collect();
    for source in sources {
        merge(&target, &source, overwrites, call.changed)?;
    }
    Ok(target)
}

fn merge<'a>(
    target: &Val<'a>,
    source: &Val<'a>,
    overwrites: fn(&Val) -> bool,
    changed: &mut Vec<Dict<'a>>,
) -> Result<()> {
    for (key, value) in source.entries()? {
        match target.get(&key) {
            Some(existing) if existing.is_map() && value.is_map() => {
                merge(&existing, &value, overwrites, changed)?
            }
            Some(existing) if !overwrites(&existing) => {}
            _ => drop(change(target, changed)?.insert(key, value)),
        }
    }
    Ok(())
}
