//! The natives under jq's `test`, `match`, `capture`, `scan`, `splits` and `sub`.

use std::rc::Rc;

use jaq_core::{Cv, ValT as _};
use jaq_std::ValT as _;

use super::meter::{enforce, pay, with_budget};
use super::run::Data;
use super::value::{Error, Metered, ValR};
use crate::limits::Cost;
use crate::regex::{Flags, Match, Regex, is_continuation};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    Matches,
    /// The text between the matches.
    Rest,
    Both,
}

struct Search {
    regex: Rc<Regex>,
    global: bool,
    skips_empty: bool,
}

impl Search {
    /// Takes the pattern and the flags, which are the function's arguments.
    fn of(cv: &mut Cv<Data>) -> Result<Self, Error> {
        let (letters, pattern) = (cv.0.pop_var(), cv.0.pop_var());
        let letters = letters.try_as_utf8_bytes()?;
        if let Some(unknown) = letters.iter().find(|letter| !b"gnimslxp".contains(letter)) {
            return Err(Error::str(format_args!(
                "invalid regex flag: {}",
                char::from(*unknown)
            )));
        }
        let has = |letter| letters.contains(&letter);
        let flags = Flags::new()
            .case_insensitive(has(b'i'))
            .multi_line(has(b'm') || has(b'p'))
            .dot_matches_new_line(has(b's') || has(b'p'))
            .swap_greed(has(b'l'))
            .ignore_whitespace(has(b'x'));
        let pattern = std::str::from_utf8(pattern.try_as_utf8_bytes()?).map_err(Error::str)?;
        let regex = match with_budget(|budget| cv.0.data().regexes.get(pattern, flags, budget)) {
            Err(error) if !error.is_limit() => return Err(Error::str(error)),
            regex => enforce(regex),
        };
        Ok(Self {
            regex,
            global: has(b'g'),
            skips_empty: has(b'n'),
        })
    }

    fn matches(&self, text: &[u8]) -> Vec<Match> {
        with_budget(|budget| {
            self.regex
                .matches(text, budget)
                .map(enforce)
                .filter(|found| !(self.skips_empty && found.range.is_empty()))
                .take(if self.global { usize::MAX } else { 1 })
                .collect()
        })
    }
}

pub(super) fn test(mut cv: Cv<Data>) -> ValR {
    let search = Search::of(&mut cv)?;
    let text = cv.1.try_as_utf8_bytes()?;
    Ok(match search.skips_empty {
        true => !search.matches(text).is_empty(),
        false => enforce(with_budget(|budget| search.regex.is_match(text, budget))),
    }
    .into())
}

/// A match is a list of its groups, the whole first.
pub(super) fn parts(mut cv: Cv<Data>, wanted: Wanted) -> ValR {
    let search = Search::of(&mut cv)?;
    let text = cv.1.try_as_utf8_bytes()?;
    let slice = |range: std::ops::Range<usize>| cv.1.as_sub_str(&text[range]);
    let (mut parts, mut end, mut offset) = (Vec::new(), 0, 0);
    for Match { range, groups } in search.matches(text) {
        offset += characters(&text[end..range.start]);
        if wanted != Wanted::Matches {
            parts.push(slice(end..range.start));
        }
        let names = groups.group_info().pattern_names(Default::default());
        let describe = |(span, name): (Option<regex_automata::Span>, Option<&str>)| {
            let span = span?;
            pay(Cost::Scan, span.end - range.start, 0);
            let fields = [
                (
                    "offset",
                    (offset + characters(&text[range.start..span.start])).into(),
                ),
                ("length", characters(&text[span.range()]).into()),
                ("string", slice(span.range())),
            ];
            let name = name.map(|name| ("name", name.to_owned().into()));
            let fields = fields.into_iter().chain(name);
            Some(Metered::from_map(
                fields.map(|(key, value)| (key.to_owned().into(), value)),
            ))
        };
        if wanted != Wanted::Rest {
            parts.push(
                groups
                    .iter()
                    .zip(names)
                    .filter_map(describe)
                    .collect::<ValR>()?,
            );
        }
        offset += characters(&text[range.clone()]);
        end = range.end;
    }
    if wanted != Wanted::Matches {
        parts.push(slice(end..text.len()));
    }
    Ok(parts.into_iter().collect())
}

pub(super) fn characters(text: &[u8]) -> usize {
    text.iter().filter(|byte| !is_continuation(**byte)).count()
}
