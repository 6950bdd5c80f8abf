//! CEL's values, and the view of JSON as such values.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use kwok_api::Quantity;
use serde_json::Value as Json;

use crate::error::{Error, Result, bail, did_you_mean};
use crate::limits::{Budget, ITEM_SIZE, STEP, check_size, deeper, json_size};
use crate::schema::Schema;

#[derive(Debug, Clone)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Cow<'a, str>),
    Bytes(Rc<[u8]>),
    Timestamp(Timestamp),
    Duration(SignedDuration),
    Quantity(Quantity),
    Type(&'static str),
    List(Rc<[Value<'a>]>),
    Map(Rc<[(Value<'a>, Value<'a>)]>),
    /// A list in the data, with the schema of its items.
    JsonList(&'a [Json], &'static Schema),
    /// A map or struct in the data. It is null where a typed field is absent.
    Object(&'a Json, &'static Schema),
}

/// Go's zero `time.Time`.
pub fn zero_time() -> Timestamp {
    Timestamp::constant(-62_135_596_800, 0)
}

impl<'a> Value<'a> {
    /// An absent field of a known type reads as that type's zero.
    pub(crate) fn view(json: &'a Json, schema: &'static Schema) -> Self {
        match (schema, json) {
            (Schema::Bool, _) => Self::Bool(json.as_bool().unwrap_or_default()),
            (Schema::Int, _) => Self::Int(json.as_i64().unwrap_or_default()),
            (Schema::String, _) => Self::String(json.as_str().unwrap_or_default().into()),
            (Schema::Time, _) => Self::Timestamp(
                json.as_str()
                    .and_then(|text| text.parse().ok())
                    .unwrap_or_else(zero_time),
            ),
            (Schema::Quantity, Json::String(text)) => {
                Self::Quantity(text.parse().unwrap_or_default())
            }
            (Schema::Quantity, _) => {
                Self::Quantity(Quantity::from_f64(json.as_f64().unwrap_or_default()))
            }
            (Schema::List(items), _) => Self::JsonList(kwok_api::object::items(json), items),
            (Schema::Map(_) | Schema::Struct(..), _) | (Schema::Any, Json::Object(_)) => {
                Self::Object(json, schema)
            }
            (Schema::Any, Json::Null) => Self::Null,
            (Schema::Any, Json::Bool(flag)) => Self::Bool(*flag),
            (Schema::Any, Json::Number(number)) => number
                .as_i64()
                .map_or(Self::Double(number.as_f64().unwrap_or_default()), Self::Int),
            (Schema::Any, Json::String(text)) => Self::String(text.into()),
            (Schema::Any, Json::Array(items)) => Self::JsonList(items, schema),
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::Timestamp(_) => "timestamp",
            Self::Duration(_) => "duration",
            Self::Quantity(_) => "Quantity",
            Self::Type(_) => "type",
            Self::List(_) | Self::JsonList(..) => "list",
            Self::Object(_, Schema::Struct(name, _)) => name,
            Self::Map(_) | Self::Object(..) => "map",
        }
    }

    pub(super) fn as_double(&self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(*number as f64),
            Self::Uint(number) => Some(*number as f64),
            Self::Double(number) => Some(*number),
            _ => None,
        }
    }

    pub(super) fn as_integer(&self) -> Option<i128> {
        match self {
            Self::Int(number) => Some((*number).into()),
            Self::Uint(number) => Some((*number).into()),
            _ => None,
        }
    }

    /// The number of items of a list or map.
    pub(super) fn len(&self) -> Option<usize> {
        match self {
            Self::List(items) => Some(items.len()),
            Self::JsonList(items, _) => Some(items.len()),
            Self::Map(entries) => Some(entries.len()),
            Self::Object(json, _) => Some(json.as_object().map_or(0, serde_json::Map::len)),
            _ => None,
        }
    }

    pub(super) fn is_list(&self) -> bool {
        matches!(self, Self::List(_) | Self::JsonList(..))
    }

    /// A list's items or a map's keys, paid for.
    pub(super) fn members(&self, budget: &Budget) -> Result<Vec<Self>> {
        let copied_text = match self {
            Self::List(items) => items.iter().map(Self::owned_size).sum(),
            Self::Map(entries) => entries.iter().map(|(key, _)| key.owned_size()).sum(),
            _ => 0,
        };
        budget.spend(self.len().unwrap_or(0) * size_of::<Self>() + copied_text)?;
        Ok(match self {
            Self::List(items) => items.to_vec(),
            Self::JsonList(items, schema) => {
                items.iter().map(|item| Self::view(item, schema)).collect()
            }
            Self::Map(entries) => entries.iter().map(|(key, _)| key.clone()).collect(),
            Self::Object(json, _) => json
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, _)| Self::String(key.into()))
                .collect(),
            other => bail!("{} is not a list or map", other.type_name()),
        })
    }

    /// `has(self.key)`, or with `key` in a map. On a struct it means that the field is not zero.
    pub(super) fn has(&self, key: &Self, budget: &Budget) -> Result<bool> {
        Ok(match (self, key) {
            (Self::Object(json, Schema::Struct(_, fields)), Self::String(name)) => !fields
                .get(&**name)
                .unwrap_or(&Schema::Any)
                .is_blank(&json[&**name]),
            (Self::Object(json, _), Self::String(name)) => json.get(&**name).is_some(),
            _ => self.position(key, budget)?.is_some(),
        })
    }

    fn position(&self, wanted: &Self, budget: &Budget) -> Result<Option<usize>> {
        for (index, member) in self.members(budget)?.iter().enumerate() {
            if member.equals(wanted, budget)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// `self.key` and `self[key]`.
    pub(super) fn get(&self, key: &Self, budget: &Budget) -> Result<Self> {
        let index = || {
            key.as_integer()
                .and_then(|index| usize::try_from(index).ok())
        };
        let found = match (self, key) {
            (Self::Object(json, schema), Self::String(name)) => match schema {
                Schema::Struct(_, fields) => {
                    if !fields.contains_key(&**name) {
                        // The error looks for the nearest name, and `||` can catch it.
                        budget.spend(5000 * STEP + name.len() * 32)?;
                    }
                    Some(Self::view(&json[&**name], field_schema(schema, name)?))
                }
                Schema::Map(entries) if matches!(**entries, Schema::Quantity) => {
                    Some(Self::view(&json[&**name], entries))
                }
                Schema::Map(entries) => json.get(&**name).map(|entry| Self::view(entry, entries)),
                _ => json.get(&**name).map(|entry| Self::view(entry, schema)),
            },
            (Self::Map(entries), _) => self.position(key, budget)?.map(|at| entries[at].1.clone()),
            (Self::List(items), _) => index().and_then(|at| items.get(at)).cloned(),
            (Self::JsonList(items, schema), _) => index()
                .and_then(|at| items.get(at))
                .map(|item| Self::view(item, schema)),
            _ => bail!("{} has no field or item {}", self.type_name(), key.quoted()),
        };
        found.ok_or_else(|| {
            Error::new(format!(
                "no such {}: {}",
                if self.is_list() { "index" } else { "key" },
                key.quoted()
            ))
        })
    }

    fn quoted(&self) -> String {
        match (self, self.as_double()) {
            (Self::String(text), _) => format!("{:?}", &text[..text.floor_char_boundary(200)]),
            (_, Some(number)) => number.to_string(),
            _ => self.type_name().to_owned(),
        }
    }

    pub(super) fn equals(&self, other: &Self, budget: &Budget) -> Result<bool> {
        budget.spend(8 * ITEM_SIZE + self.text_size() + other.text_size())?;
        if self.len().is_none() || self.len() != other.len() || self.is_list() != other.is_list() {
            return Ok(match (self, other) {
                (Self::Null, Self::Null)
                | (Self::Null, Self::Object(Json::Null, _))
                | (Self::Object(Json::Null, _), Self::Null) => true,
                (Self::Type(a), Self::Type(b)) => a == b,
                _ => self.compare(other) == Some(Ordering::Equal),
            });
        }
        for (index, member) in self.members(budget)?.into_iter().enumerate() {
            let key = if self.is_list() {
                Self::Uint(index as u64)
            } else {
                member
            };
            match other.get(&key, budget) {
                Ok(theirs) if self.get(&key, budget)?.equals(&theirs, budget)? => {}
                Err(error) if error.is_limit() => return Err(error),
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    pub(super) fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.partial_cmp(b),
            (Self::String(a), Self::String(b)) => a.partial_cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.partial_cmp(b),
            (Self::Timestamp(a), Self::Timestamp(b)) => a.partial_cmp(b),
            (Self::Duration(a), Self::Duration(b)) => a.partial_cmp(b),
            (Self::Quantity(a), Self::Quantity(b)) => a.partial_cmp(b),
            (Self::Double(_), _) | (_, Self::Double(_)) => {
                self.as_double()?.partial_cmp(&other.as_double()?)
            }
            _ => self.as_integer()?.partial_cmp(&other.as_integer()?),
        }
    }

    pub(super) fn text_size(&self) -> usize {
        match self {
            Self::String(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => 0,
        }
    }

    /// What a clone has to copy.
    fn owned_size(&self) -> usize {
        match self {
            Self::String(Cow::Owned(text)) => 256 + text.len(),
            _ => 0,
        }
    }

    /// Pays for a list or map that the program built, and checks its size and depth.
    pub(super) fn paid(self, budget: &Budget) -> Result<Self> {
        let mut size = 0;
        self.add_size(&mut size, 0)?;
        budget.spend(size).map(|()| self)
    }

    fn add_size(&self, total: &mut usize, depth: usize) -> Result<()> {
        *total += ITEM_SIZE + self.text_size();
        match self {
            Self::List(items) => items
                .iter()
                .try_for_each(|item| item.add_size(total, deeper(depth)?))?,
            Self::Map(entries) => entries
                .iter()
                .flat_map(|(key, item)| [key, item])
                .try_for_each(|item| item.add_size(total, deeper(depth)?))?,
            Self::JsonList(items, _) => {
                *total += items
                    .iter()
                    .map(|item| ITEM_SIZE + json_size(item))
                    .sum::<usize>()
            }
            Self::Object(json, _) => *total += json_size(json),
            _ => {}
        }
        check_size(*total)
    }
}

pub(super) fn field_schema(schema: &'static Schema, name: &str) -> Result<&'static Schema> {
    match schema {
        Schema::Struct(kind, fields) => fields.get(name).ok_or_else(|| {
            Error::new(format!(
                "{kind} has no field `{name}`{}",
                did_you_mean(name, fields.keys().copied())
            ))
        }),
        Schema::Map(entries) => Ok(entries),
        Schema::Any => Ok(schema),
        _ => bail!(
            "{} has no field `{name}`",
            Value::view(&Json::Null, schema).type_name()
        ),
    }
}
