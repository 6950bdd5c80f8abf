//! Regular expressions.

use std::rc::Rc;

use super::strings::at_most;
use crate::error::Result;
use crate::limits::Cost::{Copy, Parse, Scan, Slow};
use crate::regex::{Match, Regex};
use crate::template::function::{Call, Function, function as f};
use crate::template::text::append;
use crate::template::value::Val;

pub(super) static FUNCTIONS: &[Function] = &[
    f("regexMatch", 2..=2, Copy, |c| {
        Ok(regex(c)?.is_match(c.text(1)?.as_bytes(), c.budget)?.into())
    }),
    f("regexFind", 2..=2, Copy, |c| {
        let text = c.text(1)?;
        Ok(matches(c, 1)?
            .pop()
            .map_or("", |found| &text[found.range])
            .into())
    }),
    f("regexFindAll", 3..=3, Scan, |c| {
        let (text, found) = (c.text(1)?, matches(c, at_most(c.int(2)?))?);
        Ok(found.into_iter().map(|found| &text[found.range]).collect())
    }),
    f("regexSplit", 3..=3, Scan, |c| {
        let (text, most) = (c.text(1)?, at_most(c.int(2)?));
        let (mut parts, mut end) = (Vec::new(), 0);
        for found in matches(c, most.saturating_sub(1))? {
            parts.push(&text[end..found.range.start]);
            end = found.range.end;
        }
        Ok(parts.into_iter().chain([&text[end..]]).take(most).collect())
    }),
    f("regexReplaceAll", 3..=3, Parse, |c| {
        let (text, new) = (c.text(1)?, c.text(2)?);
        let references = new.matches('$').count();
        replace(c, |found, out| {
            // Each `$` can stand for the whole match, and can be read to the end of the replacement.
            c.budget.value(references * found.range.len())?;
            c.budget
                .pay(Scan, (references + 1) * new.len(), references)?;
            found.groups.interpolate_string_into(&text, &new, out);
            Ok(())
        })
    }),
    f("regexReplaceAllLiteral", 3..=3, Scan, |c| {
        let new = c.text(2)?;
        replace(c, |_, out| {
            c.budget
                .pay(Copy, new.len(), 0)
                .and_then(|()| append(out, &new))
        })
    }),
    f("regexQuoteMeta", 1..=1, Slow, |c| {
        let escape = |c: char| {
            if r"\.+*?()|[]{}^$".contains(c) {
                format!("\\{c}")
            } else {
                c.into()
            }
        };
        Ok(c.text(0)?.chars().map(escape).collect::<String>().into())
    }),
];

fn regex(call: &Call) -> Result<Rc<Regex>> {
    call.regexes
        .get(&call.text(0)?, Default::default(), call.budget)
}

/// Of the first argument in the second.
fn matches(call: &Call, most: usize) -> Result<Vec<Match>> {
    let (regex, text) = (regex(call)?, call.text(1)?);
    regex
        .matches(text.as_bytes(), call.budget)
        .take(most)
        .collect()
}

fn replace<'a>(call: &Call, write: impl Fn(&Match, &mut String) -> Result<()>) -> Result<Val<'a>> {
    let (text, mut out, mut end) = (call.text(1)?, String::new(), 0);
    for found in matches(call, usize::MAX)? {
        append(&mut out, &text[end..found.range.start])?;
        write(&found, &mut out)?;
        end = found.range.end;
    }
    append(&mut out, &text[end..])?;
    Ok(out.into())
}
