//! The fields of Pod and Node, for CEL's typed view and for the no-op check.
//!
//! They are learnt from k8s-openapi's types, by deserialising each from a source that records what
//! it is asked for. No copy of the API's field list has to be kept in step.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{Container, Node, Pod};
use serde::de::value::{Error, StrDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

#[derive(Debug, Default)]
pub enum Schema {
    #[default]
    Any,
    Bool,
    Int,
    String,
    Time,
    Quantity,
    List(Box<Schema>),
    Map(Box<Schema>),
    Struct(&'static str, BTreeMap<&'static str, Schema>),
}

pub static POD: LazyLock<Schema> = LazyLock::new(learn::<Pod>);
pub static NODE: LazyLock<Schema> = LazyLock::new(learn::<Node>);
pub static CONTAINER: LazyLock<Schema> = LazyLock::new(learn::<Container>);

impl Schema {
    /// Whether Go would hold `value` as the zero of a field of this type. False and 0 are not
    /// counted: many such fields are pointers, for which they differ from absence.
    pub(crate) fn is_blank(&self, value: &Value) -> bool {
        match (self, value) {
            (_, Value::Null) => true,
            (Self::String, Value::String(text)) => text.is_empty(),
            (Self::List(_), Value::Array(items)) => items.is_empty(),
            (
                Self::Map(_) | Self::Struct("ContainerState" | "ResourceRequirements", _),
                Value::Object(fields),
            ) => fields.is_empty(),
            _ => false,
        }
    }

    /// Rewrites a value as the API server's round trip through its structs would, except that
    /// unknown fields stay: the server may be newer than these types.
    pub fn normalise(&self, value: &mut Value) {
        match (self, &mut *value) {
            (Self::Struct(_, schemas), Value::Object(fields)) => fields.retain(|name, field| {
                let schema = schemas.get(name.as_str()).unwrap_or(&Self::Any);
                schema.normalise(field);
                !schema.is_blank(field)
            }),
            (Self::List(schema), Value::Array(items)) => {
                items.iter_mut().for_each(|item| schema.normalise(item))
            }
            (Self::Map(schema), Value::Object(entries)) => entries
                .values_mut()
                .for_each(|entry| schema.normalise(entry)),
            (Self::Quantity, Value::Number(number)) => *value = number.to_string().into(),
            (Self::Time, Value::String(text)) => {
                if let Some((seconds, _)) =
                    text.strip_suffix('Z').and_then(|time| time.split_once('.'))
                {
                    *text = format!("{seconds}Z");
                }
            }
            _ => {}
        }
    }
}

fn learn<T: DeserializeOwned>() -> Schema {
    let mut schema = Schema::Any;
    T::deserialize(Recorder(&mut schema))
        .expect("the recorder answers everything that these types ask");
    if let Schema::Struct("Pod" | "Node", fields) = &mut schema {
        fields.extend(["apiVersion", "kind"].map(|name| (name, Schema::String)));
    }
    schema
}

struct Recorder<'a>(&'a mut Schema);

macro_rules! record {
    ($($method:ident => $schema:ident, $visit:ident($value:expr);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            *self.0 = Schema::$schema;
            visitor.$visit($value)
        }
    )*};
}

impl<'de> Deserializer<'de> for Recorder<'_> {
    type Error = Error;

    record! {
        deserialize_any => Any, visit_str("");
        deserialize_bool => Bool, visit_bool(false);
        deserialize_i32 => Int, visit_i32(0);
        deserialize_i64 => Int, visit_i64(0);
        deserialize_string => String, visit_str("");
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = match name {
            "Time" | "MicroTime" => Schema::Time,
            "Quantity" => Schema::Quantity,
            _ => Schema::Any,
        };
        visitor.visit_newtype_struct(StrDeserializer::new("1970-01-01T00:00:00Z"))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut members = Members::new(&[""]);
        let value = visitor.visit_seq(&mut members);
        *self.0 = Schema::List(Box::new(members.learnt.remove("").unwrap_or_default()));
        value
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut members = Members::new(&[""]);
        let value = visitor.visit_map(&mut members);
        *self.0 = Schema::Map(Box::new(members.learnt.remove("").unwrap_or_default()));
        value
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let mut members = Members::new(fields);
        // These two types check the text of their apiVersion and kind.
        members
            .left
            .retain(|field| !matches!((name, *field), ("Pod" | "Node", "apiVersion" | "kind")));
        let value = visitor.visit_map(&mut members);
        *self.0 = Schema::Struct(name, members.learnt);
        value
    }

    serde::forward_to_deserialize_any! {
        i8 i16 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct tuple tuple_struct enum identifier ignored_any
    }
}

/// Offers each name once, and records the type asked of its value.
struct Members {
    left: Vec<&'static str>,
    learnt: BTreeMap<&'static str, Schema>,
}

impl Members {
    fn new(names: &[&'static str]) -> Self {
        Self {
            left: names.to_vec(),
            learnt: BTreeMap::new(),
        }
    }
}

impl<'de> MapAccess<'de> for Members {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        self.left
            .last()
            .map(|name| seed.deserialize(StrDeserializer::new(name)))
            .transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let name = self.left.pop().unwrap_or_default();
        seed.deserialize(Recorder(self.learnt.entry(name).or_default()))
    }
}

impl<'de> SeqAccess<'de> for Members {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        (!self.left.is_empty())
            .then(|| self.next_value_seed(seed))
            .transpose()
    }
}
