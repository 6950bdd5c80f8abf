//! One YAML or JSON document, and the way back from a field to its line.
//!
//! A field path is written as in Kubernetes' own messages: `spec.steps[0].patch.template`. Keys
//! that hold dots need no quoting. The empty path is the document itself.

pub(crate) mod decode;
mod positions;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use self::positions::{Node, Place, Scalar, step};
use crate::{Diagnostic, Severity};

#[derive(Clone, Debug)]
pub struct Document {
    pub value: Value,
    pub origin: Origin,
}

/// Where a document came from.
#[derive(Clone, Debug)]
pub struct Origin(Provenance);

#[derive(Clone, Debug)]
enum Provenance {
    Label(Arc<str>),
    /// `prefix` is the document's own path, when it is an item of a list.
    Text {
        excerpt: Arc<Excerpt>,
        prefix: String,
    },
    Merged(Arc<[Document]>),
}

#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) label: String,
    pub(crate) text: String,
    pub(crate) first_line: usize,
}

#[derive(Debug)]
struct Excerpt {
    source: Arc<Source>,
    range: Range<usize>,
    positions: OnceLock<Option<Node>>,
}

impl Source {
    fn line(&self, line: usize) -> &str {
        let index = line.saturating_sub(1);
        self.text.lines().nth(index).unwrap_or_default()
    }

    pub(crate) fn point(&self, line: usize, column: usize, message: String) -> Diagnostic {
        let text = self.line(line);
        let diagnostic =
            Diagnostic::error(&self.label, message).at(line + self.first_line - 1, column, text);
        match text.trim_start().as_bytes() {
            [b'`', b'`', b'`', ..] => diagnostic.hint("remove the Markdown code fence"),
            [b'/', b'/' | b'*', ..] => diagnostic.hint("a comment starts with `#`"),
            _ => diagnostic,
        }
    }
}

impl Excerpt {
    fn find(&self, prefix: &str, path: &str) -> Option<(&Node, bool)> {
        let parse = || Node::parse(self.source.text.get(self.range.clone())?);
        let (root, found) = self.positions.get_or_init(parse).as_ref()?.find(prefix);
        Some(if found {
            root.find(path)
        } else {
            (root, false)
        })
    }

    fn line_in_source(&self, line: usize) -> usize {
        let before = self.source.text.get(..self.range.start);
        before.map_or(0, |text| text.matches('\n').count()) + line
    }

    /// Where line `line` (from 1) of a scalar's value is written.
    fn place_in_scalar(&self, scalar: &Scalar, line: usize) -> Place {
        let start = self.line_in_source(scalar.start.0);
        if !scalar.is_block {
            return (start, scalar.start.1);
        }
        // The parser places a block at its first line that is not blank.
        let blank = scalar.text.chars().take_while(|&c| c == '\n').count();
        let last = scalar.text.lines().count().max(1);
        let line = (start + line.clamp(1, last) - 1)
            .saturating_sub(blank)
            .max(1);
        let text = self.source.line(line);
        (line, text.len() - text.trim_start_matches(' ').len())
    }
}

impl Origin {
    /// The file name, or whatever else names the input.
    pub fn label(&self) -> &str {
        match &self.0 {
            Provenance::Label(label) => label,
            Provenance::Text { excerpt, .. } => &excerpt.source.label,
            Provenance::Merged(parts) => parts.last().map_or("", |part| part.origin.label()),
        }
    }
}

impl Document {
    /// A document with no text, such as an object from the API.
    pub fn from_value(value: Value, label: impl AsRef<str>) -> Self {
        let origin = Origin(Provenance::Label(label.as_ref().into()));
        Self { value, origin }
    }

    pub(crate) fn in_source(value: Value, source: Arc<Source>, range: Range<usize>) -> Self {
        let excerpt = Arc::new(Excerpt {
            source,
            range,
            positions: OnceLock::new(),
        });
        let prefix = String::new();
        let origin = Origin(Provenance::Text { excerpt, prefix });
        Self { value, origin }
    }

    pub(crate) fn merged(value: Value, parts: Vec<Document>) -> Self {
        let origin = Origin(Provenance::Merged(parts.into()));
        Self { value, origin }
    }

    /// `kind`, or the empty string.
    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    /// `apiVersion`, or the empty string.
    pub fn api_version(&self) -> &str {
        self.value["apiVersion"].as_str().unwrap_or_default()
    }

    /// `metadata.name`, or the empty string.
    pub fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// The items of a `List` or a `StageList` and the like; any other document is its only item.
    pub fn into_items(mut self) -> Vec<Document> {
        let is_list = self.kind().ends_with("List") && self.name().is_empty();
        let items = match self.value.get_mut("items") {
            Some(Value::Array(items)) if is_list => std::mem::take(items),
            Some(Value::Null) if is_list => Vec::new(),
            _ => return vec![self],
        };
        let item_kind = self.kind().strip_suffix("List").unwrap_or_default();
        let mut documents = Vec::new();
        for (index, mut value) in items.into_iter().enumerate() {
            // The API leaves the type out of the items of a typed list.
            if let (Some(item), false) = (value.as_object_mut(), item_kind.is_empty()) {
                item.entry("kind").or_insert(item_kind.into());
                item.entry("apiVersion")
                    .or_insert(self.api_version().into());
            }
            let mut origin = self.origin.clone();
            if let Provenance::Text { prefix, .. } = &mut origin.0 {
                *prefix = join(prefix, &format!("items[{index}]"));
            }
            documents.extend(Document { value, origin }.into_items());
        }
        documents
    }

    /// An error at the field `path`, or at the nearest field above it that is written.
    pub fn error(&self, path: impl AsRef<str>, message: impl Into<String>) -> Diagnostic {
        self.diagnose(path.as_ref(), None, message.into())
    }

    pub fn warning(&self, path: impl AsRef<str>, message: impl Into<String>) -> Diagnostic {
        self.error(path, message).with_severity(Severity::Warning)
    }

    /// An error at line `line` (from 1) of the string at `path`, such as a template.
    pub fn error_in_text(
        &self,
        path: impl AsRef<str>,
        line: usize,
        message: impl Into<String>,
    ) -> Diagnostic {
        self.diagnose(path.as_ref(), Some(line), message.into())
    }

    /// The line (from 1) of the field `path` in its file.
    pub fn line(&self, path: impl AsRef<str>) -> Option<usize> {
        self.error(path, "").line()
    }

    fn diagnose(&self, path: &str, line_in_text: Option<usize>, message: String) -> Diagnostic {
        let writer = self.writer_of(path);
        let Some((excerpt, node, exact)) = writer.node(path) else {
            return Diagnostic::error(writer.origin.label(), message).in_field(path);
        };
        let (line, column) = match (&node.scalar, line_in_text) {
            (Some(scalar), Some(line)) if exact => excerpt.place_in_scalar(scalar, line),
            _ => (excerpt.line_in_source(node.place.0), node.place.1),
        };
        excerpt.source.point(line, column, message).in_field(path)
    }

    /// How the scalar at `path` is written: `1.30`, where its value is 1.3.
    pub(crate) fn spelling(&self, path: &str) -> Option<&str> {
        let writer = self.writer_of(path);
        if lookup(&writer.value, path) != lookup(&self.value, path) {
            return None;
        }
        let (_, node, exact) = writer.node(path)?;
        node.scalar.as_ref().filter(|_| exact).map(|s| &*s.text)
    }

    fn node(&self, path: &str) -> Option<(&Excerpt, &Node, bool)> {
        let Provenance::Text { excerpt, prefix } = &self.origin.0 else {
            return None;
        };
        let (node, exact) = excerpt.find(prefix, path)?;
        Some((excerpt, node, exact))
    }

    /// Of the documents merged into this one, the one that gave `path` its value.
    fn writer_of(&self, path: &str) -> &Document {
        let Provenance::Merged(parts) = &self.origin.0 else {
            return self;
        };
        let merged = lookup(&self.value, path);
        let rank = |part: &&Document| {
            let own = lookup(&part.value, path);
            (own == merged, own.is_some())
        };
        parts.iter().max_by_key(rank).unwrap_or(self)
    }
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() {
        key.to_owned()
    } else {
        format!("{path}.{key}")
    }
}

fn lookup<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    match value {
        _ if path.is_empty() => Some(value),
        Value::Object(entries) => entries
            .iter()
            .find_map(|(key, child)| lookup(child, step(path, key)?)),
        Value::Array(items) => {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            let item = items.get(index.parse::<usize>().ok()?)?;
            lookup(item, rest.strip_prefix('.').unwrap_or(rest))
        }
        _ => None,
    }
}
