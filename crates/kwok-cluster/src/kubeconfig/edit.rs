//! Changes a kubeconfig's text. Only our own lines are touched, so comments and layout stay.
//!
//! The change is made twice, to the lines and to the parsed value. If the lines do not parse to that value, as with
//! flow style, the value is written out instead.

use std::ops::Range;
use std::path::Path;

use kwok_api::yaml;
use serde_json::{Value, json};

use super::{Context, Error};

pub(super) const LISTS: [&str; 3] = ["clusters", "contexts", "users"];
const CURRENT: &str = "current-context";

#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    Add(&'a Context),
    Remove(&'a str),
}

impl Change<'_> {
    fn owns(self, item: &Value) -> bool {
        let name = match self {
            Self::Add(entry) => entry.name.as_str(),
            Self::Remove(name) => name,
        };
        item["name"] == name
    }

    fn new_item(self, list: usize) -> Option<Value> {
        match self {
            Self::Add(entry) => entry.items().into_iter().nth(list),
            Self::Remove(_) => None,
        }
    }

    pub(super) fn apply(self, config: &mut Value) {
        for (index, list) in LISTS.into_iter().enumerate() {
            let old = items(config, list);
            let mut new: Vec<Value> = old
                .iter()
                .filter(|item| !self.owns(item))
                .cloned()
                .collect();
            new.extend(self.new_item(index));
            if new != old {
                config[list] = new.into();
            }
        }
        match self {
            Self::Add(entry) => config[CURRENT] = entry.name.as_str().into(),
            Self::Remove(name) if config[CURRENT] == name => config[CURRENT] = "".into(),
            Self::Remove(_) => {}
        }
    }
}

fn items<'a>(config: &'a Value, list: &str) -> &'a [Value] {
    config[list].as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn empty() -> Value {
    json!({"apiVersion": "v1", "kind": "Config"})
}

/// `None` for a file with no document in it.
pub(super) fn parse(path: &Path, bytes: &[u8]) -> Result<Option<Value>, Error> {
    let malformed = |reason: String| Error::Malformed {
        path: path.to_owned(),
        reason,
    };
    let mut documents = yaml::read_documents(bytes, &path.display().to_string())
        .map_err(|error| malformed(error.to_string()))?;
    let Some(config) = documents.pop().map(|document| document.value) else {
        return Ok(None);
    };
    if !documents.is_empty() {
        return Err(malformed("it holds several documents".to_owned()));
    }
    if !config.is_object() || !(config["kind"].is_null() || config["kind"] == "Config") {
        return Err(malformed("it is not of kind Config".to_owned()));
    }
    match LISTS
        .into_iter()
        .find(|list| !config[list].is_null() && !config[list].is_array())
    {
        Some(list) => Err(malformed(format!("`{list}` is not a list"))),
        None => Ok(Some(config)),
    }
}

/// The new text, or `None` if the change changes nothing.
pub(super) fn edit(path: &Path, bytes: &[u8], change: Change) -> Result<Option<String>, Error> {
    let parsed = parse(path, bytes)?;
    let old = parsed.clone().unwrap_or_else(empty);
    let mut new = old.clone();
    change.apply(&mut new);
    if new == old {
        return Ok(None);
    }
    let mut text = std::str::from_utf8(bytes).unwrap_or_default().to_owned();
    if text
        .trim_start_matches('\u{feff}')
        .trim_start()
        .starts_with('{')
    {
        return Ok(Some(format!("{new:#}\n")));
    }
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    if parsed.is_none() {
        text.push_str(&yaml::to_string(&old));
    }
    let spliced = splice(&text, &old, &new, change);
    let agrees = parse(path, spliced.as_bytes()).is_ok_and(|value| value.as_ref() == Some(&new));
    Ok(Some(if agrees {
        spliced
    } else {
        yaml::to_string(&new)
    }))
}

fn splice(text: &str, old: &Value, new: &Value, change: Change) -> String {
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    for (index, list) in LISTS
        .into_iter()
        .enumerate()
        .filter(|(_, list)| old[list] != new[list])
    {
        let key = find_or_add_key(&mut lines, list);
        let spans = item_spans(&lines, key);
        let indent = spans
            .first()
            .map_or(0, |span| indent_of(&lines[span.start]));
        if let Some(item) = change.new_item(index) {
            let end = spans.last().map_or(key + 1, |span| span.end);
            let rendered = yaml::to_string(&json!([item]));
            lines.splice(
                end..end,
                rendered.lines().map(|line| format!("{:indent$}{line}", "")),
            );
        }
        for (span, item) in spans.iter().zip(items(old, list)).rev() {
            if change.owns(item) {
                lines.drain(span.clone());
            }
        }
        let value = if items(new, list).is_empty() {
            " []"
        } else {
            ""
        };
        lines[key] = format!("{list}:{value}{}", trailing_comment(&lines[key]));
    }
    if old[CURRENT] != new[CURRENT] {
        let key = find_or_add_key(&mut lines, CURRENT);
        let rendered = yaml::to_string(&json!({CURRENT: new[CURRENT]}));
        lines[key] = format!("{}{}", rendered.trim_end(), trailing_comment(&lines[key]));
    }
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    lines.join(newline) + newline
}

fn find_or_add_key(lines: &mut Vec<String>, key: &str) -> usize {
    let start = format!("{key}:");
    lines
        .iter()
        .position(|line| line.starts_with(&start))
        .unwrap_or_else(|| {
            lines.push(start);
            lines.len() - 1
        })
}

/// The lines of each item in the block list under `key`, without the comments that follow it.
fn item_spans(lines: &[String], key: usize) -> Vec<Range<usize>> {
    let mut spans: Vec<Range<usize>> = Vec::new();
    for (number, line) in lines.iter().enumerate().skip(key + 1) {
        let content = line.trim_start();
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        let is_dash = content == "-" || content.starts_with("- ");
        match spans.last_mut() {
            Some(span) if indent_of(line) > indent_of(&lines[span.start]) => span.end = number + 1,
            _ if is_dash => spans.push(number..number + 1),
            _ => break,
        }
    }
    spans
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn trailing_comment(line: &str) -> &str {
    line.find(" #").map_or("", |start| &line[start..])
}
