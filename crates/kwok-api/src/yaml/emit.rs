//! Writes YAML in the style of `kubectl get -o yaml`: block collections and sorted keys.

use std::fmt::Write;

use serde_json::{Map, Value};

use super::scalar;

/// A key is written as `? key` past this length, since parsers look only 1024 characters ahead.
const LONGEST_SIMPLE_KEY: usize = 128;

/// One document, ending in a newline.
pub fn to_string(value: &Value) -> String {
    let mut out = String::new();
    write_document(&mut out, value);
    out
}

/// Several documents with `---` between them.
pub fn to_stream<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    let documents: Vec<String> = values.into_iter().map(to_string).collect();
    documents.join("---\n")
}

/// Appends what [`to_string`] returns.
pub fn write_document(out: &mut String, value: &Value) {
    match value {
        Value::String(text) => {
            inline_string(out, text);
            out.push('\n');
        }
        _ => node(out, value, 0),
    }
}

/// Writes `value` from the current column, with its further lines at `indent`.
fn node(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(entries) if !entries.is_empty() => mapping(out, entries, indent),
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    pad(out, indent);
                }
                out.push_str("- ");
                node(out, item, indent + 2);
            }
        }
        Value::String(text) if fits_block(text) => block_string(out, text, indent),
        Value::String(text) => {
            inline_string(out, text);
            out.push('\n');
        }
        other => {
            let _ = writeln!(out, "{other}");
        }
    }
}

fn mapping(out: &mut String, entries: &Map<String, Value>, indent: usize) {
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_unstable_by_key(|(key, _)| *key);
    for (index, (key, value)) in entries.into_iter().enumerate() {
        if index > 0 {
            pad(out, indent);
        }
        if key.len() > LONGEST_SIMPLE_KEY {
            out.push_str("? ");
            inline_string(out, key);
            out.push('\n');
            pad(out, indent);
        } else {
            inline_string(out, key);
        }
        out.push(':');
        let own_lines = match value {
            Value::Object(entries) if !entries.is_empty() => Some(indent + 2),
            Value::Array(items) if !items.is_empty() => Some(indent),
            _ => None,
        };
        match own_lines {
            Some(inner) => {
                out.push('\n');
                pad(out, inner);
            }
            None => out.push(' '),
        }
        node(out, value, own_lines.unwrap_or(indent + 2));
    }
}

fn pad(out: &mut String, indent: usize) {
    out.extend(std::iter::repeat_n(' ', indent));
}

fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
}

fn fits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\t', '\n'])
        && !text.ends_with("\n\n")
        && !text.lines().any(|line| line.ends_with([' ', '\t']))
        && !text.contains(|c| needs_escape(c) && c != '\n' && c != '\t')
}

fn block_string(out: &mut String, text: &str, indent: usize) {
    out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
    for line in text.lines() {
        if !line.is_empty() {
            pad(out, indent);
            out.push_str(line);
        }
        out.push('\n');
    }
}

fn inline_string(out: &mut String, text: &str) {
    if text.contains(needs_escape) || looks_typed(text) {
        double_quoted(out, text);
    } else if looks_like_syntax(text) {
        let _ = write!(out, "'{}'", text.replace('\'', "''"));
    } else {
        out.push_str(text);
    }
}

/// Whether some YAML 1.1 reader would take `text` for something other than a string.
fn looks_typed(text: &str) -> bool {
    let bytes = text.as_bytes();
    let unsigned = text.trim_start_matches(['+', '-']);
    let is_date = bytes.len() >= 8
        && bytes[..4].iter().all(u8::is_ascii_digit)
        && bytes[4] == b'-'
        && bytes[5].is_ascii_digit();
    let is_base_60 = unsigned.starts_with(|c: char| c.is_ascii_digit())
        && unsigned.contains(':')
        && unsigned
            .bytes()
            .all(|b| b.is_ascii_digit() || b":._".contains(&b));
    is_date
        || is_base_60
        || matches!(text, "<<" | "=")
        || unsigned.eq_ignore_ascii_case(".inf")
        || unsigned.eq_ignore_ascii_case(".nan")
        || scalar::resolve(text).is_some()
}

fn looks_like_syntax(text: &str) -> bool {
    text.starts_with(|c| " ?:,[]{}#&*!|>'\"%@`".contains(c))
        || text == "-"
        || scalar::is_foreign_comment(text)
        || ["- ", "---", "..."].iter().any(|s| text.starts_with(s))
        || text.ends_with([' ', ':'])
        || (text.contains(' ') && (text.contains(": ") || text.contains(" #")))
}

fn double_quoted(out: &mut String, text: &str) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            '\r' => out.push_str("\\r"),
            c if needs_escape(c) => {
                let _ = write!(out, "\\u{:04X}", u32::from(c));
            }
            c => out.push(c),
        }
    }
    out.push('"');
}
