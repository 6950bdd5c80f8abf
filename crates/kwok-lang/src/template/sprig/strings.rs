//! Text and paths.

use rand::Rng;
use rand::seq::SliceRandom;

use crate::error::Result;
use crate::go::quote;
use crate::limits::Cost::{Copy, Lookup, Parse, Scan, Slow};
use crate::limits::{ITEM_SIZE, check_size};
use crate::template::function::{Call, Function, MANY, function as f};
use crate::template::text::{append, join};
use crate::template::value::Val;

pub(super) static FUNCTIONS: &[Function] = &[
    f("hello", 0..=0, Lookup, |_| Ok(Val::Str("Hello!"))),
    f("toString", 1..=1, Copy, |c| {
        Ok(c.args[0].to_string().into())
    }),
    f("toStrings", 1..=1, Copy, |c| {
        Ok(strings(&c.args[0]).into_iter().collect())
    }),
    f("trim", 1..=1, Scan, |c| Ok(c.text(0)?.trim().into())),
    f("trimAll trimall", 2..=2, Parse, |c| {
        c.budget.pay(Scan, c.text(0)?.len() * c.text(1)?.len(), 0)?;
        Ok(c.text(1)?
            .trim_matches(c.text(0)?.chars().collect::<Vec<_>>().as_slice())
            .into())
    }),
    f("trimPrefix", 2..=2, Copy, |c| {
        Ok(c.text(1)?
            .strip_prefix(&*c.text(0)?)
            .unwrap_or(&c.text(1)?)
            .into())
    }),
    f("trimSuffix", 2..=2, Copy, |c| {
        Ok(c.text(1)?
            .strip_suffix(&*c.text(0)?)
            .unwrap_or(&c.text(1)?)
            .into())
    }),
    f("upper", 1..=1, Parse, |c| {
        Ok(c.text(0)?.to_uppercase().into())
    }),
    f("lower", 1..=1, Parse, |c| {
        Ok(c.text(0)?.to_lowercase().into())
    }),
    f("title", 1..=1, Slow, |c| {
        Ok(map_initials(
            &c.text(0)?,
            |c| !c.is_alphanumeric() && c != '_',
            str::to_uppercase,
        )
        .into())
    }),
    f("untitle", 1..=1, Slow, |c| {
        Ok(map_initials(&c.text(0)?, char::is_whitespace, str::to_lowercase).into())
    }),
    f("swapcase", 1..=1, Slow, |c| {
        let swap = |c: char| {
            if c.is_uppercase() {
                c.to_lowercase().to_string()
            } else {
                c.to_uppercase().to_string()
            }
        };
        Ok(c.text(0)?.chars().map(swap).collect::<String>().into())
    }),
    f("snakecase", 1..=1, Slow, |c| {
        Ok(words(&c.text(0)?).join("_").into())
    }),
    f("kebabcase", 1..=1, Slow, |c| {
        Ok(words(&c.text(0)?).join("-").into())
    }),
    f("camelcase", 1..=1, Slow, |c| {
        Ok(words(&c.text(0)?)
            .iter()
            .map(|word| map_initials(word, |_| false, str::to_uppercase))
            .collect::<String>()
            .into())
    }),
    f("nospace", 1..=1, Parse, |c| {
        Ok(c.text(0)?.split_whitespace().collect::<String>().into())
    }),
    f("initials", 1..=1, Parse, |c| {
        Ok(c.text(0)?
            .split_whitespace()
            .filter_map(|word| word.chars().next())
            .collect::<String>()
            .into())
    }),
    f("repeat", 2..=2, Lookup, |c| {
        Ok(c.text(1)?
            .repeat(c.count(0, c.text(1)?.len().max(1))?)
            .into())
    }),
    f("substr", 3..=3, Scan, |c| {
        Ok(cut(
            &c.text(2)?,
            c.int(0)?,
            if c.int(1)? < 0 { i64::MAX } else { c.int(1)? },
        )
        .into())
    }),
    f("trunc", 2..=2, Scan, |c| {
        let (count, text) = (c.int(0)?, c.text(1)?);
        Ok(if count < 0 {
            cut(&text, length(&text) + count, i64::MAX)
        } else {
            cut(&text, 0, count)
        }
        .into())
    }),
    f("abbrev", 2..=2, Parse, |c| {
        Ok(abbreviate(&c.text(1)?, 0, c.int(0)?).into())
    }),
    f("abbrevboth", 3..=3, Parse, |c| {
        Ok(abbreviate(&c.text(2)?, c.int(0)?, c.int(1)?).into())
    }),
    f("wrap", 2..=2, Slow, |c| {
        wrap(c, &c.text(1)?, c.count(0, 0)?.max(1), "\n", usize::MAX)
    }),
    f("wrapWith", 3..=3, Slow, |c| {
        wrap(
            c,
            &c.text(2)?,
            c.count(0, 0)?.max(1),
            &c.text(1)?,
            c.count(0, 0)?.max(1),
        )
    }),
    f("contains", 2..=2, Scan, |c| {
        Ok(c.text(1)?.contains(&*c.text(0)?).into())
    }),
    f("hasPrefix", 2..=2, Lookup, |c| {
        Ok(c.text(1)?.starts_with(&*c.text(0)?).into())
    }),
    f("hasSuffix", 2..=2, Lookup, |c| {
        Ok(c.text(1)?.ends_with(&*c.text(0)?).into())
    }),
    f("quote", 0..=MANY, Parse, |c| {
        each_present(c, |text| quote(&text, |_| false))
    }),
    f("squote", 0..=MANY, Copy, |c| {
        each_present(c, |text| format!("'{text}'"))
    }),
    f("cat", 0..=MANY, Copy, |c| each_present(c, |text| text)),
    f("indent", 2..=2, Parse, |c| Ok(indent(c)?.into())),
    f("nindent", 2..=2, Parse, |c| {
        Ok(format!("\n{}", indent(c)?).into())
    }),
    f("replace", 3..=3, Parse, |c| {
        let (old, new, text) = (c.text(0)?, c.text(1)?, c.text(2)?);
        c.budget
            .value(text.matches(&*old).count().saturating_mul(new.len()))?;
        Ok(text.replace(&*old, &new).into())
    }),
    f("plural", 3..=3, Lookup, |c| {
        Ok(c.args[usize::from(c.int(2)? != 1)].clone())
    }),
    f("join", 2..=2, Copy, |c| {
        let (parts, separator) = (strings(&c.args[1]), c.text(0)?);
        c.budget
            .value(parts.len().saturating_sub(1) * separator.len())?;
        Ok(join(&parts, &separator)?.into())
    }),
    f("sortAlpha", 1..=1, Parse, |c| {
        let mut sorted = strings(&c.args[0]);
        sorted.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
        Ok(sorted.into_iter().collect())
    }),
    f("splitList", 2..=2, Parse, |c| {
        Ok(split(c, &c.text(1)?, &c.text(0)?, -1)?
            .into_iter()
            .collect())
    }),
    f("split", 2..=2, Parse, |c| {
        Ok(numbered(split(c, &c.text(1)?, &c.text(0)?, -1)?))
    }),
    f("splitn", 3..=3, Parse, |c| {
        Ok(numbered(split(c, &c.text(2)?, &c.text(0)?, c.int(1)?)?))
    }),
    f("shuffle", 1..=1, Slow, |c| {
        let mut characters: Vec<char> = c.text(0)?.chars().collect();
        characters.shuffle(c.rng);
        Ok(String::from_iter(characters).into())
    }),
    f("randAlphaNum", 1..=1, Lookup, |c| {
        random_text(c, u8::is_ascii_alphanumeric)
    }),
    f("randAlpha", 1..=1, Lookup, |c| {
        random_text(c, u8::is_ascii_alphabetic)
    }),
    f("randNumeric", 1..=1, Lookup, |c| {
        random_text(c, u8::is_ascii_digit)
    }),
    f("randAscii", 1..=1, Lookup, |c| random_text(c, |_| true)),
    f("base osBase", 1..=1, Scan, |c| {
        let path = c.text(0)?;
        Ok(path
            .rsplit('/')
            .find(|part| !part.is_empty())
            .unwrap_or(if path.is_empty() { "." } else { "/" })
            .into())
    }),
    f("dir osDir", 1..=1, Parse, |c| {
        Ok(clean_path(c.text(0)?.trim_end_matches(|c| c != '/')).into())
    }),
    f("clean osClean", 1..=1, Parse, |c| {
        Ok(clean_path(&c.text(0)?).into())
    }),
    f("ext osExt", 1..=1, Scan, |c| {
        let path = c.text(0)?;
        Ok(path
            .rfind(['.', '/'])
            .map(|at| &path[at..])
            .filter(|tail| tail.starts_with('.'))
            .unwrap_or_default()
            .into())
    }),
    f("isAbs osIsAbs", 1..=1, Lookup, |c| {
        Ok(c.text(0)?.starts_with('/').into())
    }),
];

/// A list's items as text, without nulls; anything else is a list of one.
fn strings<'a>(value: &Val<'a>) -> Vec<Val<'a>> {
    let items = value.items().unwrap_or_else(|_| vec![value.clone()]);
    items
        .iter()
        .filter(|item| !item.is_absent())
        .map(|item| item.to_string().into())
        .collect()
}

fn each_present<'a>(call: &Call, change: fn(String) -> String) -> Result<Val<'a>> {
    let present = call.args.iter().filter(|arg| !arg.is_absent());
    let mut out = String::new();
    for (index, arg) in present.enumerate() {
        out.extend((index > 0).then_some(' '));
        append(&mut out, &change(arg.to_string()))?;
    }
    Ok(out.into())
}

fn map_initials(text: &str, separates: fn(char) -> bool, change: fn(&str) -> String) -> String {
    let change_first = |word: &str| {
        let (first, rest) = word.split_at(word.ceil_char_boundary(1));
        change(first) + rest
    };
    text.split_inclusive(separates).map(change_first).collect()
}

/// The lower-case words of `HTTPServer`, `http_server` or `http-server`.
fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for part in text.split(['_', '-', ' ']).filter(|part| !part.is_empty()) {
        let chars: Vec<char> = part.chars().collect();
        let starts_word = |at: &usize| {
            let ends_acronym = chars.get(at + 1).is_some_and(|next| next.is_lowercase());
            chars[*at].is_uppercase() && (!chars[at - 1].is_uppercase() || ends_acronym)
        };
        let mut start = 0;
        for end in (1..chars.len()).filter(starts_word).chain([chars.len()]) {
            words.push(String::from_iter(&chars[start..end]).to_lowercase());
            start = end;
        }
    }
    words
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

fn cut(text: &str, start: i64, end: i64) -> String {
    let [start, end] = [start, end].map(|at| usize::try_from(at).unwrap_or(0));
    text.chars().take(end).skip(start).collect()
}

fn abbreviate(text: &str, offset: i64, width: i64) -> String {
    if length(text) <= width || width < if offset > 0 { 7 } else { 4 } {
        return text.to_owned();
    }
    match offset.min(length(text) - (width - 3)) {
        ..=4 => cut(text, 0, width - 3) + "...",
        offset => format!(
            "...{}",
            abbreviate(&cut(text, offset, i64::MAX), 0, width - 3)
        ),
    }
}

/// Words longer than `longest_word` are broken.
fn wrap<'a>(
    call: &Call,
    text: &str,
    width: usize,
    newline: &str,
    longest_word: usize,
) -> Result<Val<'a>> {
    let (mut out, mut column) = (String::new(), None);
    for word in text.split(' ').filter(|word| !word.is_empty()) {
        for piece in word.chars().collect::<Vec<_>>().chunks(longest_word) {
            let (separator, start) = match column {
                None => ("", 0),
                Some(column) if column + 1 + piece.len() <= width => (" ", column + 1),
                Some(_) => (newline, 0),
            };
            call.budget.pay(Copy, separator.len(), 0)?;
            append(&mut out, separator)?;
            out.extend(piece);
            column = Some(start + piece.len());
        }
    }
    Ok(out.into())
}

fn indent(call: &Call) -> Result<String> {
    let text = call.text(1)?;
    let padding = " ".repeat(call.count(0, text.lines().count() + 1)?);
    Ok(format!(
        "{padding}{}",
        text.replace('\n', &format!("\n{padding}"))
    ))
}

pub(super) fn at_most(count: i64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}

fn split(call: &Call, text: &str, separator: &str, most: i64) -> Result<Vec<String>> {
    let parts = text.matches(separator).count();
    let parts = if separator.is_empty() {
        parts
    } else {
        parts.min(at_most(most))
    };
    check_size(parts * ITEM_SIZE)?;
    call.budget.pay(Parse, 0, parts)?;
    Ok(match separator {
        "" => text.chars().map(String::from).collect(),
        _ => text
            .splitn(at_most(most), separator)
            .map(String::from)
            .collect(),
    })
}

fn numbered<'a>(parts: Vec<String>) -> Val<'a> {
    Val::dict(
        parts
            .into_iter()
            .enumerate()
            .map(|(index, part)| (format!("_{index}"), part.into())),
    )
}

fn random_text<'a>(call: &mut Call, allowed: fn(&u8) -> bool) -> Result<Val<'a>> {
    let count = call.count(0, 1)?;
    call.budget.pay(Slow, count, 0)?;
    let characters = std::iter::repeat_with(|| call.rng.random_range(b' '..=b'~')).filter(allowed);
    Ok(characters
        .take(count)
        .map(char::from)
        .collect::<String>()
        .into())
}

fn clean_path(path: &str) -> String {
    let rooted = path.starts_with('/');
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if rooted => {}
            _ => parts.push(part),
        }
    }
    match (rooted, parts.join("/")) {
        (true, joined) => format!("/{joined}"),
        (false, joined) if joined.is_empty() => ".".into(),
        (false, joined) => joined,
    }
}
