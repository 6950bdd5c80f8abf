//! Tells which objects need no dry run of their own.

use std::hash::{DefaultHasher, Hash};

use base64::Engine;
use kwok_api::Quantity;
use serde_json::Value;

/// Hashes all that decides whether an object can be decoded: its keys and its kinds of value.
pub(crate) fn shape(value: &Value, parent: &str, hasher: &mut DefaultHasher) {
    std::mem::discriminant(value).hash(hasher);
    match value {
        Value::Null | Value::Bool(_) => {}
        Value::Number(number) => (
            number.is_i64(),
            number.as_i64().is_some_and(|n| i32::try_from(n).is_ok()),
        )
            .hash(hasher),
        Value::String(bytes) if parent == "binaryData" => {
            base64::engine::general_purpose::STANDARD
                .decode(bytes)
                .is_ok()
                .hash(hasher);
        }
        Value::String(text) => {
            let is_time = text.len() == 20
                && text.ends_with('Z')
                && text.as_bytes()[10] == b'T'
                && text.parse::<jiff::Timestamp>().is_ok();
            // A time in any other form stands only for itself.
            let odd_time = (!is_time
                && text.as_bytes().get(4) == Some(&b'-')
                && text.as_bytes().get(10) == Some(&b'T'))
            .then_some(text);
            let is_quantity =
                text.starts_with(|c: char| !c.is_alphabetic()) && text.parse::<Quantity>().is_ok();
            (is_time, odd_time, is_quantity).hash(hasher);
        }
        Value::Array(items) => {
            items.len().hash(hasher);
            items.iter().for_each(|item| shape(item, parent, hasher));
        }
        Value::Object(fields) => {
            fields.len().hash(hasher);
            // The server keeps `fieldsV1` as raw text.
            for (key, field) in fields.iter().filter(|(key, _)| *key != "fieldsV1") {
                key.hash(hasher);
                shape(
                    field,
                    if parent == "binaryData" { parent } else { key },
                    hasher,
                );
            }
        }
    }
}
