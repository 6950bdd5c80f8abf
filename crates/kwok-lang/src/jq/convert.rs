//! Between serde_json's values and jaq's.

use jaq_json::{Num, Val};
use serde_json::Value;

pub(super) fn without_managed_fields(object: &Value) -> Val {
    let Value::Object(fields) = object else {
        return to_jaq(object);
    };
    let convert = |(key, field): (&String, &Value)| match field {
        Value::Object(metadata) if key == "metadata" => (
            key.clone().into(),
            entries_to_jaq(metadata.iter().filter(|(key, _)| *key != "managedFields")),
        ),
        _ => (key.clone().into(), to_jaq(field)),
    };
    Val::obj(fields.iter().map(convert).collect())
}

fn entries_to_jaq<'a>(entries: impl Iterator<Item = (&'a String, &'a Value)>) -> Val {
    Val::obj(
        entries
            .map(|(key, value)| (key.clone().into(), to_jaq(value)))
            .collect(),
    )
}

pub(super) fn to_jaq(value: &Value) -> Val {
    match value {
        Value::Null => Val::Null,
        Value::Bool(flag) => Val::Bool(*flag),
        Value::Number(number) => number.as_i64().map_or_else(
            || number.as_f64().unwrap_or_default().into(),
            |int| Val::Num(Num::from_integral(int)),
        ),
        Value::String(text) => text.clone().into(),
        Value::Array(items) => items.iter().map(to_jaq).collect(),
        Value::Object(fields) => entries_to_jaq(fields.iter()),
    }
}

pub(super) fn to_json(value: &Val) -> Value {
    let text = |value: &Val| match value {
        Val::TStr(bytes) | Val::BStr(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        other => other.to_string(),
    };
    match value {
        Val::Null => Value::Null,
        Val::Bool(flag) => Value::Bool(*flag),
        // jq has one kind of number, so 4 / 2 is 2 and not 2.0.
        Val::Num(number) => number
            .to_string()
            .trim_end_matches(".0")
            .parse()
            .map_or(Value::Null, Value::Number),
        Val::TStr(_) | Val::BStr(_) => text(value).into(),
        Val::Arr(items) => items.iter().map(to_json).collect(),
        Val::Obj(entries) => entries
            .iter()
            .map(|(key, item)| (text(key), to_json(item)))
            .collect(),
    }
}
