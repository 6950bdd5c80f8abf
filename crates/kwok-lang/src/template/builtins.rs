//! Go's built-in template functions, and KWOK's own.

use std::cmp::Ordering;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::function::{Call, Function, MANY, function as f};
use super::printf::sprintf;
use super::text::{append, join, to_be_indented};
use super::value::Val;
use crate::error::{Result, bail};
use crate::go::quote;
use crate::limits::Cost::{Copy, Lookup, Parse, Scan, Slow};

pub(super) static GO: &[Function] = &[
    f("not", 1..=1, Lookup, |c| Ok((!c.args[0].is_true()).into())),
    f("eq", 2..=MANY, Lookup, |c| {
        let found = c.args[1..]
            .iter()
            .map(|other| equal(&c.args[0], other))
            .find(|result| *result != Ok(false));
        Ok(found.unwrap_or(Ok(false))?.into())
    }),
    f("ne", 2..=2, Lookup, |c| {
        Ok((!equal(&c.args[0], &c.args[1])?).into())
    }),
    f("lt", 2..=2, Scan, |c| Ok(order(c)?.is_lt().into())),
    f("le", 2..=2, Scan, |c| Ok(order(c)?.is_le().into())),
    f("gt", 2..=2, Scan, |c| Ok(order(c)?.is_gt().into())),
    f("ge", 2..=2, Scan, |c| Ok(order(c)?.is_ge().into())),
    f("len", 1..=1, Lookup, |c| match c.args[0].len() {
        Some(length) => Ok(length.into()),
        None => bail!("{} has no length", c.args[0].describe()),
    }),
    f("index", 1..=MANY, Lookup, |c| {
        c.args[1..]
            .iter()
            .try_fold(c.args[0].clone(), |value, key| index(&value, key))
    }),
    f("print", 0..=MANY, Copy, |c| Ok(print(c.args)?.into())),
    f("println", 0..=MANY, Copy, |c| {
        Ok((join(c.args, " ")? + "\n").into())
    }),
    f("printf", 1..=MANY, Copy, |c| {
        Ok(sprintf(&c.text(0)?, &c.args[1..], c.budget)?.into())
    }),
    f("call", 1..=MANY, Lookup, |c| {
        bail!("{} is not a function", c.args[0].describe())
    }),
    f("html", 0..=MANY, Slow, |c| {
        escape(c, |character| {
            let entities = [
                ('<', "&lt;"),
                ('>', "&gt;"),
                ('&', "&amp;"),
                ('\'', "&#39;"),
                ('"', "&#34;"),
                ('\0', "\u{fffd}"),
            ];
            entities
                .iter()
                .find(|(special, _)| *special == character)
                .map(|(_, entity)| (*entity).into())
        })
    }),
    f("js", 0..=MANY, Slow, |c| {
        escape(c, |character| match character {
            '\\' | '\'' | '"' => Some(format!("\\{character}")),
            '<' | '>' | '&' | '=' | '\0'..' ' | '\u{2028}' | '\u{2029}' => {
                Some(format!("\\u{:04X}", u32::from(character)))
            }
            _ => None,
        })
    }),
    f("urlquery", 0..=MANY, Slow, |c| {
        escape(c, |character| match character {
            ' ' => Some("+".into()),
            'a'..='z' | 'A'..='Z' | '0'..='9' | '-' | '_' | '.' | '~' => None,
            _ => Some(
                character
                    .to_string()
                    .bytes()
                    .map(|byte| format!("%{byte:02X}"))
                    .collect(),
            ),
        })
    }),
];

pub(super) static KWOK: &[Function] = &[
    f("Quote", 1..=1, Parse, |c| {
        let quoted = |text: &str| quote(text, |character| matches!(character, '<' | '>' | '&'));
        Ok(c.args[0]
            .as_str()
            .map_or_else(|| quoted(&c.args[0].to_json().to_string()), quoted)
            .into())
    }),
    f("Now StartTime", 0..=0, Lookup, |c| {
        Ok(c.now.to_string().into())
    }),
    f("Version", 0..=0, Lookup, |_| {
        Ok(Val::Str(env!("CARGO_PKG_VERSION")))
    }),
    f("NodeConditions", 0..=0, Lookup, |_| {
        Ok(Val::borrowed(&NODE_CONDITIONS))
    }),
    f("YAML", 1..=2, Parse, |c| {
        let text = kwok_api::yaml::to_string(&to_be_indented(&c.args[0], c.budget)?);
        let levels = if c.args.len() > 1 && c.int(1)? > 0 {
            c.count(1, 2 * (text.lines().count() + 2))?
        } else {
            0
        };
        Ok(match levels {
            0 => text,
            _ => format!("\n{text}").replace('\n', &format!("\n{}", "  ".repeat(levels))),
        }
        .into())
    }),
];

static NODE_CONDITIONS: LazyLock<Value> = LazyLock::new(|| {
    [
        ("Ready", "True", "KubeletReady", "kubelet is posting ready status"),
        ("MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
        ("NetworkUnavailable", "False", "RouteCreated", "RouteController created a route"),
    ]
    .into_iter()
    .map(|(kind, status, reason, message)| {
        json!({"type": kind, "status": status, "reason": reason, "message": message, "lastHeartbeatTime": null, "lastTransitionTime": null})
    })
    .collect()
});

fn is_number(value: &Val) -> bool {
    matches!(value, Val::Int(_) | Val::Float(_))
}

/// A number also equals its decimal text.
fn equal(a: &Val, b: &Val) -> Result<bool> {
    match (a, b) {
        _ if a.is_absent() || b.is_absent() => Ok(a.is_absent() && b.is_absent()),
        (Val::Bool(a), Val::Bool(b)) => Ok(a == b),
        (Val::Time(a), Val::Time(b)) => Ok(a == b),
        _ => match (a.text(), b.text()) {
            (Ok(a), Ok(b)) => Ok(a == b),
            _ => bail!("cannot compare {} with {}", a.describe(), b.describe()),
        },
    }
}

fn order(call: &Call) -> Result<Ordering> {
    let (a, b) = (&call.args[0], &call.args[1]);
    let ordering = match (a, b) {
        (Val::Int(a), Val::Int(b)) => Some(a.cmp(b)),
        (Val::Time(a), Val::Time(b)) => Some(a.cmp(b)),
        _ if is_number(a) || is_number(b) => a
            .as_number()
            .zip(b.as_number())
            .and_then(|(a, b)| a.partial_cmp(&b)),
        _ => a.as_str().zip(b.as_str()).map(|(a, b)| a.cmp(b)),
    };
    match ordering {
        Some(ordering) => Ok(ordering),
        None => bail!("cannot compare {} with {}", a.describe(), b.describe()),
    }
}

fn index<'a>(value: &Val<'a>, key: &Val) -> Result<Val<'a>> {
    if value.is_map() {
        return Ok(value.get(&key.text()?).unwrap_or_default());
    }
    let (Some(length), Val::Int(position)) = (value.len(), key) else {
        let advice = if value.is_absent() && key.as_str().is_some() {
            "; where a map may be absent, write `(or .map dict)`"
        } else {
            ""
        };
        bail!(
            "cannot index {} with {}{advice}",
            value.describe(),
            key.describe()
        );
    };
    let Some(at) = usize::try_from(*position).ok().filter(|at| *at < length) else {
        bail!("{position} is out of range for a length of {length}");
    };
    Ok(match value {
        Val::List(items) => items[at].clone(),
        Val::JsonList(items) => Val::borrowed(&items[at]),
        text => Val::Int(text.text()?.as_bytes()[at].into()),
    })
}

/// Go's `Sprint` puts a space only between two operands of which neither is a string.
fn print(values: &[Val]) -> Result<String> {
    let mut out = String::new();
    for run in values.chunk_by(|a, b| a.as_str().is_none() && b.as_str().is_none()) {
        append(&mut out, &join(run, " ")?)?;
    }
    Ok(out)
}

fn escape<'a>(call: &Call, replacement: fn(char) -> Option<String>) -> Result<Val<'a>> {
    Ok(print(call.args)?
        .chars()
        .map(|c| replacement(c).unwrap_or_else(|| c.into()))
        .collect::<String>()
        .into())
}
