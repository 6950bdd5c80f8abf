//! Reads an object without its record of who owns which field, which is half the cost of parsing a pod.

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::{Client, Error, Request};

/// An object less `metadata.managedFields[].fieldsV1`. It must not be written back with `managedFields`.
#[derive(Debug)]
pub struct Lean(Value);

impl From<Lean> for Value {
    fn from(lean: Lean) -> Self {
        lean.0
    }
}

impl<'de> Deserialize<'de> for Lean {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Without(&["metadata", "managedFields", "fieldsV1"])
            .deserialize(deserializer)
            .map(Self)
    }
}

impl Client {
    /// As [`Client::send`], but leaves out the reply's `metadata.managedFields[].fieldsV1`.
    pub async fn send_lean(&self, request: Request) -> Result<Value, Error> {
        Ok(serde_json::from_slice::<Lean>(&self.send_raw(request).await?)?.0)
    }
}

/// The path to a field to skip. It leads through lists.
#[derive(Clone, Copy)]
struct Without(&'static [&'static str]);

impl<'de> DeserializeSeed<'de> for Without {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Without {
    type Value = Value;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a Kubernetes object")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            let value = match self.0 {
                [skipped] if key == *skipped => {
                    fields.next_value::<IgnoredAny>()?;
                    continue;
                }
                [next, rest @ ..] if key == *next => fields.next_value_seed(Self(rest))?,
                _ => fields.next_value()?,
            };
            kept.insert(key, value);
        }
        Ok(kept.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_objects_own_field_sets_are_left_out() {
        let read = |object: &Value| serde_json::from_str::<Lean>(&object.to_string()).unwrap().0;
        let metadata =
            json!({"name": "a", "managedFields": [{"manager": "m", "fieldsV1": {"f:spec": {}}}]});
        let mut object =
            json!({"metadata": metadata, "spec": {"metadata": metadata}, "fieldsV1": 1});
        let lean = read(&object);
        object["metadata"]["managedFields"] = json!([{"manager": "m"}]);
        assert_eq!(lean, object);

        let status = json!({"kind": "Status", "metadata": null, "code": 200});
        assert_eq!(read(&status), status);
    }
}
