//! Where each field of a document is written. Built only when a message needs it.

use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, Span};

/// A line (from 1) and a column (from 0), relative to the document's text.
pub(super) type Place = (usize, usize);

#[derive(Debug)]
pub(super) struct Node {
    /// Where the key is, or the item itself in a list.
    pub(super) place: Place,
    pub(super) scalar: Option<Scalar>,
    /// Keys, or `[0]`, `[1]` and so on for a list.
    children: Vec<(String, Node)>,
}

#[derive(Debug)]
pub(super) struct Scalar {
    pub(super) text: String,
    pub(super) start: Place,
    pub(super) is_block: bool,
}

impl Node {
    /// The first document of `text`, which has been read within the nesting limit before.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut options = Options::default();
        options.set_emit_comments(false);
        let mut events = Parser::new_from_str_with_options(text, options).map_while(Result::ok);
        let first = events.find(|(event, _)| event.is_node())?;
        Some(Self::read(first, &mut events))
    }

    fn read<'a>(
        (event, span): (Event<'a>, Span),
        events: &mut dyn Iterator<Item = (Event<'a>, Span)>,
    ) -> Self {
        let place = (span.start.line(), span.start.col());
        let mut node = Self {
            place,
            scalar: None,
            children: Vec::new(),
        };
        match event {
            Event::Scalar(text, style, ..) => {
                node.scalar = Some(Scalar {
                    text: text.into_owned(),
                    start: place,
                    is_block: matches!(style, ScalarStyle::Literal | ScalarStyle::Folded),
                });
            }
            Event::SequenceStart(..) => {
                while let Some(item) = Self::next_child(events) {
                    let index = format!("[{}]", node.children.len());
                    node.children.push((index, item));
                }
            }
            Event::MappingStart(..) => {
                while let Some(key) = Self::next_child(events)
                    && let Some(mut value) = Self::next_child(events)
                {
                    value.place = key.place;
                    let name = key.scalar.map(|scalar| scalar.text).unwrap_or_default();
                    node.children.push((name, value));
                }
            }
            _ => {}
        }
        node
    }

    fn next_child<'a>(events: &mut dyn Iterator<Item = (Event<'a>, Span)>) -> Option<Self> {
        let first = events.next().filter(|(event, _)| event.is_node())?;
        Some(Self::read(first, events))
    }

    /// The deepest node on `path`, and whether that is the end of the path.
    pub(super) fn find(&self, path: &str) -> (&Self, bool) {
        if path.is_empty() {
            return (self, true);
        }
        let steps = self.children.iter();
        steps
            .filter_map(|(key, child)| Some((key.len(), child, step(path, key)?)))
            .max_by_key(|(length, ..)| *length)
            .map_or((self, false), |(_, child, rest)| child.find(rest))
    }
}

/// What is left of `path` after `key`. Keys may hold dots, so a path is read against real keys.
pub(super) fn step<'a>(path: &'a str, key: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(key)?;
    if rest.is_empty() || rest.starts_with('[') {
        Some(rest)
    } else {
        rest.strip_prefix('.')
    }
}
