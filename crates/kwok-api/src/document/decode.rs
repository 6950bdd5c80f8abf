//! A forgiving deserializer that knows the path of every field, and notes unknown ones.

use std::cell::RefCell;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Map, Value};

use super::{Document, join};
use crate::Diagnostic;

const ENVELOPE: [&str; 4] = ["apiVersion", "kind", "metadata", "status"];

/// A field that the type has no place for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownField {
    /// The whole path, ending in `name`.
    pub path: String,
    pub name: String,
    /// The real field that was most likely meant.
    pub nearest: Option<&'static str>,
    known: &'static [&'static str],
}

impl UnknownField {
    pub fn error(&self, document: &Document) -> Diagnostic {
        let diagnostic = document.error(&self.path, format!("unknown field `{}`", self.name));
        match self.nearest {
            Some(nearest) => diagnostic.hint(format!("did you mean `{nearest}`?")),
            None if (1..=12).contains(&self.known.len()) => {
                diagnostic.hint(format!("the fields here are {}", self.known.join(", ")))
            }
            None => diagnostic,
        }
    }

    pub fn warning(&self, document: &Document) -> Diagnostic {
        self.error(document).with_severity(crate::Severity::Warning)
    }
}

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const ALIKE: f64 = 0.75;
    let name: String = name.to_lowercase().chars().take(100).collect();
    let score = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let edits = strsim::normalized_damerau_levenshtein(&name, &candidate);
        let likeness = strsim::jaro_winkler(&name, &candidate);
        (likeness >= ALIKE || edits >= ALIKE).then_some(edits + likeness)
    };
    candidates
        .into_iter()
        .filter_map(|candidate| Some((score(candidate)?, candidate)))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

impl Document {
    /// Reads the document as `T`. Quoted numbers and booleans, unquoted text that looks like a
    /// number, null fields and keys in the wrong case are accepted. The top-level `apiVersion`,
    /// `kind`, `metadata` and `status` are never reported as unknown.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<(T, Vec<UnknownField>), Diagnostic> {
        decode(self)
    }

    /// As [`decode`](Self::decode), with a warning for each unknown field.
    pub fn decode_warning<T: DeserializeOwned>(&self) -> Result<(T, Vec<Diagnostic>), Diagnostic> {
        let (decoded, unknown) = self.decode()?;
        let warnings = unknown.iter().map(|field| field.warning(self)).collect();
        Ok((decoded, warnings))
    }
}

fn decode<T: DeserializeOwned>(document: &Document) -> Result<(T, Vec<UnknownField>), Diagnostic> {
    let unknown = RefCell::new(Vec::new());
    let root = Field {
        value: &document.value,
        path: String::new(),
        document,
        unknown: &unknown,
    };
    match T::deserialize(root) {
        Ok(decoded) => Ok((decoded, unknown.into_inner())),
        Err(error) => {
            let path = error.path.unwrap_or_default();
            let diagnostic = document.error(&path, error.message);
            // A field is often missing because it is misspelt.
            let misspelt = unknown.into_inner().into_iter().find(|field| {
                error.missing.is_some()
                    && field.nearest == error.missing
                    && field.path == join(&path, &field.name)
            });
            Err(misspelt.map_or(diagnostic, |field| field.error(document)))
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Error {
    message: String,
    path: Option<String>,
    missing: Option<&'static str>,
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self {
            message: message.to_string(),
            path: None,
            missing: None,
        }
    }

    fn missing_field(field: &'static str) -> Self {
        Self {
            missing: Some(field),
            ..Self::custom(format!("the field `{field}` is required"))
        }
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        let expected = expected.join(", ");
        Self::custom(format!("`{variant}` is not one of {expected}"))
    }
}

#[derive(Clone)]
struct Field<'a> {
    value: &'a Value,
    path: String,
    document: &'a Document,
    unknown: &'a RefCell<Vec<UnknownField>>,
}

impl<'a> Field<'a> {
    fn child(&self, value: &'a Value, path: String) -> Self {
        Self {
            value,
            path,
            document: self.document,
            unknown: self.unknown,
        }
    }

    fn place<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        result.map_err(|mut error| {
            error.path.get_or_insert_with(|| self.path.clone());
            error
        })
    }

    fn mismatch<T>(&self, expected: &str) -> Result<T, Error> {
        let found = match self.value {
            Value::Array(_) => "a list".to_owned(),
            Value::Object(_) => "a mapping".to_owned(),
            scalar => scalar.to_string(),
        };
        let message = format!("expected {expected}, found {found}");
        self.place(Err(de::Error::custom(message)))
    }

    fn entries(
        &self,
        entries: impl Iterator<Item = (&'a str, &'a str, &'a Value)>,
    ) -> MapDeserializer<'a, std::vec::IntoIter<(&'a str, Field<'a>)>, Error> {
        let fields: Vec<_> = entries
            .map(|(name, key, value)| (name, self.child(value, join(&self.path, key))))
            .collect();
        MapDeserializer::new(fields.into_iter())
    }

    fn all_entries(
        &self,
        entries: &'a Map<String, Value>,
    ) -> MapDeserializer<'a, std::vec::IntoIter<(&'a str, Field<'a>)>, Error> {
        self.entries(entries.iter().map(|(key, value)| (&**key, &**key, value)))
    }

    /// The field that `key` fills, or `None` after noting that there is none.
    fn field_for(&self, key: &str, known: &'static [&'static str]) -> Option<&'static str> {
        let exact = known.iter().find(|name| **name == key);
        // Go matches keys without regard to case, and files in use rely on that.
        let found = exact.or_else(|| {
            let free = |name: &str| self.value.get(name).is_none();
            (known.iter()).find(|name| name.eq_ignore_ascii_case(key) && free(name))
        });
        let is_envelope = self.path.is_empty() && ENVELOPE.contains(&key);
        if found.is_none() && !is_envelope && self.path != "metadata" {
            self.unknown.borrow_mut().push(UnknownField {
                path: join(&self.path, key),
                name: key.to_owned(),
                nearest: nearest(key, known.iter().copied()),
                known,
            });
        }
        found.copied()
    }

    fn integer<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = match self.value {
            Value::String(text) => text.trim().to_owned(),
            other => other.to_string(),
        };
        let text = text.strip_suffix(".0").unwrap_or(&text);
        match (text.parse::<i64>(), text.parse::<u64>()) {
            (_, Ok(number)) => self.place(visitor.visit_u64(number)),
            (Ok(number), _) => self.place(visitor.visit_i64(number)),
            _ => self.mismatch("a whole number"),
        }
    }
}

impl<'a> IntoDeserializer<'a, Error> for Field<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! forward {
    ($target:ident: $($method:ident)*) => {
        $(fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        })*
    };
}

impl<'a> Deserializer<'a> for Field<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Array(_) => self.deserialize_seq(visitor),
            Value::Object(_) => self.deserialize_map(visitor),
            scalar => self.place(scalar.deserialize_any(visitor).map_err(de::Error::custom)),
        }
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let quoted = || self.value.as_str()?.to_lowercase().parse().ok();
        match self.value.as_bool().or_else(quoted) {
            Some(flag) => self.place(visitor.visit_bool(flag)),
            None => self.mismatch("true or false"),
        }
    }

    fn deserialize_f64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let quoted = || self.value.as_str()?.trim().parse::<f64>().ok();
        match self.value.as_f64().or_else(quoted) {
            Some(number) if number.is_finite() => self.place(visitor.visit_f64(number)),
            _ => self.mismatch("a number"),
        }
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::String(text) => self.place(visitor.visit_borrowed_str(text)),
            Value::Null => self.place(visitor.visit_borrowed_str("")),
            Value::Array(_) | Value::Object(_) => self.mismatch("text"),
            scalar => self.place(match self.document.spelling(&self.path) {
                Some(text) => visitor.visit_str(text),
                None => visitor.visit_string(scalar.to_string()),
            }),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.place(match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self.clone()),
        })
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.place(visitor.visit_newtype_struct(self.clone()))
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let items: &[Value] = match self.value {
            Value::Array(items) => items,
            Value::Null => &[],
            _ => return self.mismatch("a list"),
        };
        let fields = (items.iter().enumerate())
            .map(|(index, item)| self.child(item, format!("{}[{index}]", self.path)));
        self.place(visitor.visit_seq(SeqDeserializer::new(fields)))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Object(entries) => self.place(visitor.visit_map(self.all_entries(entries))),
            Value::Null => self.place(visitor.visit_map(self.entries(std::iter::empty()))),
            _ => self.mismatch("a mapping"),
        }
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _name: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Value::Object(entries) = self.value else {
            return self.deserialize_map(visitor);
        };
        let present = entries.iter().filter_map(|(key, value)| {
            let name = self.field_for(key, known)?;
            (!value.is_null()).then_some((name, &**key, value))
        });
        self.place(visitor.visit_map(self.entries(present)))
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value {
            Value::String(text) => {
                self.place(visitor.visit_enum(text.as_str().into_deserializer()))
            }
            Value::Object(entries) if entries.len() == 1 => {
                let access = MapAccessDeserializer::new(self.all_entries(entries));
                self.place(visitor.visit_enum(access))
            }
            _ => self.mismatch(&format!("one of {}", variants.join(", "))),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward!(integer: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    forward!(integer: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    forward!(deserialize_f64: deserialize_f32);
    forward!(deserialize_str: deserialize_char deserialize_string deserialize_identifier);

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bytes byte_buf unit unit_struct tuple tuple_struct
    }
}
