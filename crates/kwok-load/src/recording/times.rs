//! Times as distances from the start of a recording, so that it can be played at any later time.

use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};
use kwok_api::yaml;
use regex::{Captures, Regex};
use serde_json::Value;

use crate::snapshot::format::{PLACEHOLDER, type_of};

const SECOND: i64 = 1_000_000_000;
/// Fields that insist on six digits after the point.
const IN_MICROSECONDS: [&str; 5] = [
    "acquireTime",
    "eventTime",
    "lastObservedTime",
    "pingTime",
    "renewTime",
];

static TIME: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[+-][0-9]{2}:[0-9]{2})";
    Regex::new(pattern).expect("the pattern is valid")
});
static OFFSET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r"{}(-?[0-9]+)\)", regex::escape(PLACEHOLDER)))
        .expect("the pattern is valid")
});

/// Turns one file's placeholders into times.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    start: Timestamp,
    spares_text: bool,
}

impl Times {
    /// `sample` is the offset of a time that was a whole second. The start is put up to a second
    /// before `about`, so that such times are whole seconds again: the apiserver drops a fraction
    /// in what it serves, and would then refuse an update for changing an immutable time.
    pub(super) fn new(about: Timestamp, sample: i64, spares_text: bool) -> Self {
        let fraction = (i64::from(about.subsec_nanosecond()) + sample.rem_euclid(SECOND)) % SECOND;
        Self {
            start: about
                .checked_sub(SignedDuration::from_nanos(fraction))
                .unwrap_or(about),
            spares_text,
        }
    }

    /// The time that the recording's start stands for.
    pub fn start(&self) -> Timestamp {
        self.start
    }

    pub fn resolve(&self, object: &mut Value) {
        edit_texts(object, self.spares_text, &mut |key, text| {
            if !text.contains(PLACEHOLDER) {
                return;
            }
            let resolved = OFFSET.replace_all(text, |found: &Captures<'_>| {
                let offset = found[1].parse().ok().map(SignedDuration::from_nanos);
                match offset.and_then(|offset| self.start.checked_add(offset).ok()) {
                    Some(time)
                        if time.subsec_nanosecond() == 0 && !IN_MICROSECONDS.contains(&key) =>
                    {
                        format!("{time:.0}")
                    }
                    Some(time) => format!("{time:.6}"),
                    None => found[0].to_owned(),
                }
            });
            *text = resolved.into_owned();
        });
    }
}

/// As YAML, with upstream's quotes around placeholders: its readers put the times in before they parse.
pub(super) fn write_document(out: &mut String, document: &Value) {
    fn has_one_in_block(value: &Value) -> bool {
        match value {
            Value::String(text) => text.contains('\n') && text.contains(PLACEHOLDER),
            Value::Array(items) => items.iter().any(has_one_in_block),
            Value::Object(fields) => fields.values().any(has_one_in_block),
            _ => false,
        }
    }
    let (text, may_quote) = (yaml::to_string(document), !has_one_in_block(document));
    for line in text.split_terminator('\n') {
        match line.rsplit_once(": ") {
            Some((key, value)) if may_quote && offset_of(value).is_some() => {
                out.extend([key, ": \"", value, "\"\n"])
            }
            _ => out.extend([line, "\n"]),
        }
    }
}

/// The distance that a text stands for, if it is a placeholder.
pub(super) fn offset_of(text: &str) -> Option<i64> {
    text.strip_prefix(PLACEHOLDER)?
        .strip_suffix(')')?
        .parse()
        .ok()
}

/// A time that is centuries away is a marker, and stays.
pub(super) fn make_relative(object: &mut Value, start: Timestamp) {
    edit_texts(object, true, &mut |_, text| {
        if text.len() < 20 || !TIME.is_match(text) {
            return;
        }
        let relative = TIME.replace_all(text, |found: &Captures<'_>| {
            let offset = found[0]
                .parse()
                .ok()
                .map(|time: Timestamp| time.duration_since(start));
            match offset.and_then(|offset| i64::try_from(offset.as_nanos()).ok()) {
                Some(offset) => format!("{PLACEHOLDER}{offset})"),
                None => found[0].to_owned(),
            }
        });
        *text = relative.into_owned();
    });
}

/// With `spares_text`, leaves out what users give to their programs: a date there is no event of the cluster's.
fn edit_texts(object: &mut Value, spares_text: bool, edit: &mut dyn FnMut(&str, &mut String)) {
    fn walk(
        value: &mut Value,
        key: &str,
        spared: &[&str],
        edit: &mut dyn FnMut(&str, &mut String),
    ) {
        match value {
            _ if spared.contains(&key) => {}
            Value::String(text) => edit(key, text),
            Value::Array(items) => items.iter_mut().for_each(|it| walk(it, key, spared, edit)),
            Value::Object(fields) => fields
                .iter_mut()
                .for_each(|(key, it)| walk(it, key, spared, edit)),
            _ => {}
        }
    }
    let spared: &[&str] = match type_of(object) {
        _ if !spares_text => &[],
        ("", "ConfigMap") => &["data"],
        _ => &["args", "command", "env"],
    };
    walk(object, "", spared, edit);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quotes_change_no_text() {
        let time = format!("{PLACEHOLDER}5)");
        for (other, is_quoted) in [
            (format!("a: {time}"), true),
            (format!("a: {time}\n"), false),
        ] {
            let (document, mut text) = (json!({"at": time, "other": other}), String::new());
            write_document(&mut text, &document);
            assert_eq!(text.starts_with("at: \""), is_quoted);
            assert_eq!(yaml::parse(&text).unwrap(), document);
        }
    }

    #[test]
    fn times_move_together_and_keep_their_precision() {
        let mut object = json!({
            "metadata": {"creationTimestamp": "2030-01-01T00:00:05Z", "annotations": {"a": "crash@2030-01-01T01:00:07+01:00"}},
            "spec": {"renewTime": "2030-01-01T00:00:06.000000Z", "until": "9999-01-01T00:00:00Z", "args": ["2030-01-01T00:00:05Z"]},
        });
        make_relative(&mut object, "2030-01-01T00:00:00.25Z".parse().unwrap());
        let sample = offset_of(object["metadata"]["creationTimestamp"].as_str().unwrap());
        assert_eq!(sample, Some(4_750_000_000));

        Times::new(
            "2040-01-01T00:00:00.9Z".parse().unwrap(),
            4_750_000_000,
            true,
        )
        .resolve(&mut object);
        let expected = json!({
            "metadata": {"creationTimestamp": "2040-01-01T00:00:05Z", "annotations": {"a": "crash@2040-01-01T00:00:07Z"}},
            "spec": {"renewTime": "2040-01-01T00:00:06.000000Z", "until": "9999-01-01T00:00:00Z", "args": ["2030-01-01T00:00:05Z"]},
        });
        assert_eq!(object, expected);
    }
}
