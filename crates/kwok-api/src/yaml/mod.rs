//! YAML 1.1 and JSON, read and written as Kubernetes does.

mod build;
mod emit;
mod scalar;
mod text;

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use emit::{to_stream, to_string, write_document};
pub use text::{Utf8Reader, decode_text};

use crate::document::Source;
use crate::{Diagnostic, Document};

/// The most bytes in a configuration file, or in one object of a snapshot.
pub const MAX_BYTES: usize = 64 << 20;
/// The deepest nesting of mappings and lists.
pub const MAX_DEPTH: usize = 120;
/// The most memory that anchors and aliases may copy in one input.
pub const MAX_ALIAS_BYTES: usize = 128 << 20;

/// Text that is not YAML, or is past a limit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct SyntaxError {
    /// Counted from 1.
    pub line: usize,
    /// Counted from 0, in characters.
    pub column: usize,
    pub message: String,
}

/// Reads the first document of `text`. Empty text is null.
pub fn parse(text: &str) -> Result<Value, SyntaxError> {
    parse_within(text, MAX_ALIAS_BYTES).map_err(|(error, _)| error)
}

/// As [`parse`], with a limit of the caller's on what aliases may copy. The flag beside an error
/// says that a limit was reached.
#[doc(hidden)]
pub fn parse_within(text: &str, alias_bytes: usize) -> Result<Value, (SyntaxError, bool)> {
    build::first_document(text, alias_bytes)
}

/// Reads every document of a file, in any encoding that editors produce. Empty documents are
/// left out. `label` names the file in messages.
pub fn read_documents(bytes: &[u8], label: &str) -> Result<Vec<Document>, Diagnostic> {
    if bytes.len() > MAX_BYTES {
        return Err(too_large(label));
    }
    read_fragment(decode_text(bytes, label)?, label, 1)
}

/// Reads every document of a file that is no Kubernetes object and has one fixed shape, `T`. Only YAML 1.2's
/// scalars apply, and unknown fields are up to `T`.
#[doc(hidden)]
pub fn read_typed<T: DeserializeOwned>(bytes: &[u8], label: &str) -> Result<Vec<T>, Diagnostic> {
    if bytes.len() > MAX_BYTES {
        return Err(too_large(label));
    }
    let source = Source {
        label: label.to_owned(),
        text: decode_text(bytes, label)?,
        first_line: 1,
    };
    let place = |error: serde_yaml::Error| {
        let message = error.to_string();
        let Some(at) = error.location() else {
            return Diagnostic::error(label, message);
        };
        let (line, column) = (at.line(), at.column());
        let message = message.replacen(&format!(" at line {line} column {column}"), "", 1);
        let column = column.saturating_sub(1);
        explain(
            &source,
            SyntaxError {
                line,
                column,
                message,
            },
        )
    };
    serde_yaml::Deserializer::from_str(&source.text)
        .filter_map(|document| {
            serde::Deserialize::deserialize(document)
                .map_err(place)
                .transpose()
        })
        .collect()
}

/// Reads the documents in a piece of a larger file that begins at line `first_line`.
pub fn read_fragment(
    mut text: String,
    label: &str,
    first_line: usize,
) -> Result<Vec<Document>, Diagnostic> {
    // Files that were joined with `cat` keep their byte-order marks.
    if text.contains("\n\u{feff}") {
        text = text.replace("\n\u{feff}", "\n");
    }
    let source = Arc::new(Source {
        label: label.to_owned(),
        text,
        first_line,
    });
    let documents = match json_documents(&source.text) {
        Some(documents) => documents,
        None => build::all_documents(&source.text).map_err(|error| explain(&source, error))?,
    };
    Ok(documents
        .into_iter()
        .filter(|(value, _)| !value.is_null())
        .map(|(value, range)| Document::in_source(value, Arc::clone(&source), range))
        .collect())
}

pub(crate) fn too_large(label: &str) -> Diagnostic {
    let message = format!("larger than the limit of {} MiB", MAX_BYTES >> 20);
    Diagnostic::error(label, message).hint("check that this is the right file, or split it")
}

/// JSON values may follow each other without a separator, which YAML does not allow.
fn json_documents(text: &str) -> Option<Vec<build::Spanned>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut documents, mut start) = (Vec::new(), 0);
    while let Some(value) = stream.next() {
        documents.push((value.ok()?, start..stream.byte_offset()));
        start = stream.byte_offset();
    }
    Some(documents)
}

fn explain(source: &Source, error: SyntaxError) -> Diagnostic {
    let text_of = |line: usize| source.text.lines().nth(line - 1).unwrap_or_default();
    let indented_by_tab = |line: usize| text_of(line).trim_start_matches(' ').starts_with('\t');
    let line = error.line.max(1);
    // The parser may notice a tab only at the token before or after it.
    let tab = [line, line + 1]
        .into_iter()
        .find(|&near| indented_by_tab(near) && (near == line || error.message.contains("tab")));
    if let Some(line) = tab {
        let column = text_of(line).find('\t').unwrap_or(0);
        return source
            .point(line, column, "a tab is used for indentation".to_owned())
            .hint("YAML allows only spaces there; replace the tabs");
    }
    let no_break_space = [line, line.max(2) - 1].into_iter().find_map(|near| {
        let column = text_of(near).chars().position(|c| c == '\u{a0}')?;
        Some((near, column))
    });
    if let Some((line, column)) = no_break_space {
        let message = format!("{}, near a no-break space (U+00A0)", error.message);
        return source
            .point(line, column, message)
            .hint("replace it with a plain space");
    }
    let diagnostic = source.point(line, error.column, error.message);
    if text_of(line).contains("{{") {
        diagnostic.hint("put a template in quotes or in a `|` block")
    } else {
        diagnostic
    }
}
