//! Builds JSON values straight from parser events. Every rendered template comes through here,
//! so nothing is recorded about positions: `positions` finds them again when a message needs one.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Marker, Options, Parser, ScalarStyle, StrInput, Tag};

use super::{MAX_ALIAS_BYTES, MAX_DEPTH, SyntaxError, scalar};

/// A document and the bytes that it came from.
pub(super) type Spanned = (Value, Range<usize>);

fn parser(text: &str, mut options: Options) -> Parser<'_, StrInput<'_>> {
    options.set_emit_comments(false);
    Parser::new_from_str_with_options(text, options)
}

pub(super) fn first_document(text: &str, alias_bytes: usize) -> Result<Value, (SyntaxError, bool)> {
    let mut options = Options::default();
    options.block_scalar_eof_without_line_feed = true;
    let mut builder = Builder {
        alias_bytes,
        ..Builder::new(text, options)
    };
    let document = builder
        .document()
        .map_err(|error| (error, builder.at_limit))?;
    Ok(document.map_or(Value::Null, |(value, _)| value))
}

pub(super) fn all_documents(text: &str) -> Result<Vec<Spanned>, SyntaxError> {
    let mut builder = Builder::new(text, Options::default());
    std::iter::from_fn(|| builder.document().transpose()).collect()
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Where the latest event began.
    at: Marker,
    document_start: usize,
    anchors: HashMap<usize, Value>,
    copied_bytes: usize,
    alias_bytes: usize,
    at_limit: bool,
}

impl<'a> Builder<'a> {
    fn new(text: &'a str, options: Options) -> Self {
        Self {
            parser: parser(text, options),
            at: Marker::default(),
            document_start: 0,
            anchors: HashMap::new(),
            copied_bytes: 0,
            alias_bytes: MAX_ALIAS_BYTES,
            at_limit: false,
        }
    }

    fn fail(&self, message: impl Into<String>) -> SyntaxError {
        SyntaxError {
            line: self.at.line(),
            column: self.at.col(),
            message: message.into(),
        }
    }

    fn next(&mut self) -> Result<Event<'a>, SyntaxError> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.at = span.start;
                Ok(event)
            }
            Some(Err(error)) => {
                self.at = *error.marker();
                Err(self.fail(error.info()))
            }
            None => Ok(Event::StreamEnd),
        }
    }

    fn document(&mut self) -> Result<Option<Spanned>, SyntaxError> {
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(None),
                Event::DocumentStart(..) => break,
                _ => {}
            }
        }
        self.anchors.clear();
        let event = self.next()?;
        let value = self.node(event, 0)?;
        self.next()?;
        let start = self.document_start;
        self.document_start = self.at.byte_offset().unwrap_or(start);
        Ok(Some((value, start..self.document_start)))
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Value, SyntaxError> {
        if depth > MAX_DEPTH {
            return Err(self.too_deep());
        }
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => (scalar(text, style, tag), anchor),
            Event::SequenceStart(_, anchor, _) => (self.sequence(depth)?, anchor),
            Event::MappingStart(_, anchor, _) => (self.mapping(depth)?, anchor),
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).cloned();
                let value = value.ok_or_else(|| self.fail("an alias is inside its own anchor"))?;
                self.charge(&value, depth)?;
                (value, 0)
            }
            _ => return Err(self.fail("a value is missing")),
        };
        if anchor != 0 {
            self.charge(&value, depth)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Value::Array(items)),
                event => items.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        let mut map = Map::new();
        loop {
            let event = self.next()?;
            let is_merge = match &event {
                Event::MappingEnd => return Ok(Value::Object(map)),
                // In JSON with comments, YAML would take the comment for a part of the next key.
                Event::Scalar(text, ScalarStyle::Plain, ..) if scalar::is_foreign_comment(text) => {
                    return Err(self.fail("this is not a YAML or JSON comment"));
                }
                Event::Scalar(text, ScalarStyle::Plain, ..) => text == "<<",
                _ => false,
            };
            let key = match self.node(event, depth + 1)? {
                Value::String(key) => key,
                Value::Array(_) | Value::Object(_) => {
                    return Err(self.fail("a key must be text, not a list or a mapping"));
                }
                other => other.to_string(),
            };
            let event = self.next()?;
            let value = self.node(event, depth + 1)?;
            if is_merge {
                self.merge(&mut map, value)?;
            } else {
                map.insert(key, value);
            }
        }
    }

    /// A mapping's own keys win over merged ones, and an earlier merge over a later one.
    fn merge(&self, into: &mut Map<String, Value>, from: Value) -> Result<(), SyntaxError> {
        match from {
            Value::Object(entries) => {
                for (key, value) in entries {
                    into.entry(key).or_insert(value);
                }
                Ok(())
            }
            Value::Array(maps) => maps.into_iter().try_for_each(|map| self.merge(into, map)),
            _ => Err(self.fail("`<<` takes a mapping or a list of mappings")),
        }
    }

    /// Counts a copy of `value`, placed at `depth`, against the limits.
    fn charge(&mut self, value: &Value, depth: usize) -> Result<(), SyntaxError> {
        // A map allocates a whole tree node for its first entry.
        const MAP_BYTES: usize = 512;
        if depth > MAX_DEPTH {
            return Err(self.too_deep());
        }
        self.copied_bytes += size_of::<Value>();
        match value {
            Value::String(text) => self.copied_bytes += text.len(),
            Value::Array(items) => {
                for item in items {
                    self.charge(item, depth + 1)?;
                }
            }
            Value::Object(entries) => {
                self.copied_bytes += MAP_BYTES;
                for (key, item) in entries {
                    self.copied_bytes += key.len();
                    self.charge(item, depth + 1)?;
                }
            }
            _ => {}
        }
        if self.copied_bytes > self.alias_bytes {
            self.at_limit = true;
            let limit = self.alias_bytes >> 20;
            return Err(self.fail(format!("aliases expand past the limit of {limit} MiB")));
        }
        Ok(())
    }

    fn too_deep(&mut self) -> SyntaxError {
        self.at_limit = true;
        self.fail(format!(
            "nested deeper than the limit of {MAX_DEPTH} levels"
        ))
    }
}

fn scalar(text: Cow<'_, str>, style: ScalarStyle, tag: Option<Cow<'_, Tag>>) -> Value {
    let typed = match tag {
        Some(tag) => matches!(tag.core_suffix(), Some("int" | "float" | "bool" | "null")),
        None => style == ScalarStyle::Plain,
    };
    typed
        .then(|| scalar::resolve(&text))
        .flatten()
        .unwrap_or_else(|| Value::String(text.into_owned()))
}
