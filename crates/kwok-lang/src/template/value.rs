//! The values that a template computes with.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use crate::error::{Result, bail};
use crate::go::{format_float, parse_integer};
use crate::limits::{Budget, Cost, ITEM_SIZE, check_size, deeper};

pub(super) type Entries<'a> = BTreeMap<String, Val<'a>>;
pub(super) type Dict<'a> = Rc<RefCell<Entries<'a>>>;

/// Cheap to clone. The `Json` variants and `Str` borrow from the data or the template.
#[derive(Clone, Default)]
pub(super) enum Val<'a> {
    /// An absent key. Unlike `Nil`, its fields can be read, and are missing too.
    #[default]
    Missing,
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(&'a str),
    String(Rc<str>),
    Time(Timestamp),
    List(Rc<[Val<'a>]>),
    Dict(Dict<'a>),
    JsonList(&'a [Value]),
    JsonMap(&'a Map<String, Value>),
}

impl<'a> Val<'a> {
    pub(super) fn borrowed(value: &'a Value) -> Self {
        match value {
            Value::String(text) => Self::Str(text),
            Value::Array(items) => Self::JsonList(items),
            Value::Object(fields) => Self::JsonMap(fields),
            scalar => Self::copied(scalar),
        }
    }

    pub(super) fn copied(value: &Value) -> Self {
        match value {
            Value::Null => Self::Nil,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Number(number) => number
                .as_i64()
                .map_or(Self::Float(number.as_f64().unwrap_or_default()), Self::Int),
            Value::String(text) => text.as_str().into(),
            Value::Array(items) => items.iter().map(Self::copied).collect(),
            Value::Object(fields) => Self::dict(
                fields
                    .iter()
                    .map(|(key, field)| (key.clone(), Self::copied(field))),
            ),
        }
    }

    pub(super) fn dict(entries: impl IntoIterator<Item = (String, Self)>) -> Self {
        Self::Dict(Rc::new(RefCell::new(entries.into_iter().collect())))
    }

    /// Only for values that have been paid for, which refuses cycles.
    pub(super) fn to_json(&self) -> Value {
        match self {
            Self::Missing | Self::Nil => Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Int(number) => (*number).into(),
            Self::Float(number) if number.fract() == 0.0 && number.abs() < 1e15 => {
                (*number as i64).into()
            }
            Self::Float(number) => (*number).into(),
            Self::Str(text) => (*text).into(),
            Self::String(text) => (**text).into(),
            Self::Time(time) => time.to_string().into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Dict(dict) => dict
                .borrow()
                .iter()
                .map(|(key, value)| (key.clone(), value.to_json()))
                .collect(),
            Self::JsonList(items) => (*items).into(),
            Self::JsonMap(fields) => (*fields).clone().into(),
        }
    }

    /// Pays for this value at a function's rate. Fails past the limits of size and depth.
    pub(super) fn pay(&self, cost: Cost, budget: &Budget) -> Result<()> {
        Extent::of(std::slice::from_ref(self), cost)?.pay(cost, budget)
    }

    pub(super) fn is_absent(&self) -> bool {
        matches!(self, Self::Missing | Self::Nil)
    }

    pub(super) fn is_true(&self) -> bool {
        match self {
            Self::Missing | Self::Nil => false,
            Self::Bool(flag) => *flag,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            other => other.len() != Some(0),
        }
    }

    pub(super) fn len(&self) -> Option<usize> {
        match self {
            Self::List(items) => Some(items.len()),
            Self::Dict(dict) => Some(dict.borrow().len()),
            Self::JsonList(items) => Some(items.len()),
            Self::JsonMap(fields) => Some(fields.len()),
            other => other.as_str().map(str::len),
        }
    }

    pub(super) fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) => Some(text),
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// For a parameter of type string. A number is its decimal text.
    pub(super) fn text(&self) -> Result<Cow<'_, str>> {
        match (self, self.as_str()) {
            (_, Some(text)) => Ok(text.into()),
            (Self::Int(_) | Self::Float(_), _) => Ok(self.to_string().into()),
            _ => bail!("expected a string, found {}", self.describe()),
        }
    }

    pub(super) fn as_number(&self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            other => other.as_str()?.parse().ok(),
        }
    }

    /// Sprig's lenient conversion, in which anything unreadable is 0.
    pub(super) fn to_float(&self) -> f64 {
        self.as_number()
            .unwrap_or(f64::from(matches!(self, Self::Bool(true))))
    }

    pub(super) fn to_int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            other => other
                .as_str()
                .and_then(parse_integer)
                .unwrap_or_else(|| other.to_float() as i64),
        }
    }

    pub(super) fn items(&self) -> Result<Vec<Self>> {
        match self {
            Self::List(items) => Ok(items.to_vec()),
            Self::JsonList(items) => Ok(items.iter().map(Self::borrowed).collect()),
            other => bail!("expected a list, found {}", other.describe()),
        }
    }

    pub(super) fn is_list(&self) -> bool {
        matches!(self, Self::List(_) | Self::JsonList(_))
    }

    pub(super) fn is_map(&self) -> bool {
        matches!(self, Self::Dict(_) | Self::JsonMap(_))
    }

    /// An absent map has none.
    pub(super) fn entries(&self) -> Result<Entries<'a>> {
        match self {
            Self::Dict(dict) => Ok(dict.borrow().clone()),
            Self::JsonMap(fields) => Ok(fields
                .iter()
                .map(|(key, field)| (key.clone(), Self::borrowed(field)))
                .collect()),
            Self::Missing | Self::Nil => Ok(Entries::new()),
            other => bail!("expected a map, found {}", other.describe()),
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<Self> {
        match self {
            Self::Dict(dict) => dict.borrow().get(key).cloned(),
            Self::JsonMap(fields) => fields.get(key).map(Self::borrowed),
            _ => None,
        }
    }

    pub(super) fn deep_equals(&self, other: &Self) -> bool {
        match self.as_str().zip(other.as_str()) {
            Some((a, b)) => a == b,
            None => self.to_json() == other.to_json(),
        }
    }

    /// Go's `reflect.Kind`.
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Missing | Self::Nil => "invalid",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float64",
            Self::Str(_) | Self::String(_) => "string",
            Self::Time(_) => "struct",
            Self::List(_) | Self::JsonList(_) => "slice",
            Self::Dict(_) | Self::JsonMap(_) => "map",
        }
    }

    pub(super) fn go_type(&self) -> &'static str {
        match self.kind() {
            "invalid" => "<nil>",
            "struct" => "time.Time",
            "slice" => "[]interface {}",
            "map" => "map[string]interface {}",
            scalar => scalar,
        }
    }

    pub(super) fn describe(&self) -> &'static str {
        match (self, self.kind()) {
            (Self::Missing, _) => "a missing value",
            (Self::Nil, _) => "null",
            (_, "bool") => "a boolean",
            (_, "string") => "a string",
            (_, "struct") => "a time",
            (_, "slice") => "a list",
            (_, "map") => "a map",
            _ => "a number",
        }
    }
}

/// What values hold when written out in full.
#[derive(Default)]
pub(super) struct Extent {
    bytes: usize,
    items: usize,
}

impl Extent {
    /// Fails past the limits of size and depth. The data is bounded already, so for a mere lookup
    /// only its top level counts.
    pub(super) fn of(values: &[Val], cost: Cost) -> Result<Self> {
        let mut extent = Self::default();
        for value in values {
            extent.add(value, 0, cost > Cost::Lookup)?;
        }
        Ok(extent)
    }

    fn add(&mut self, value: &Val, depth: usize, into_data: bool) -> Result<()> {
        self.items += 1;
        self.bytes += value.as_str().map_or(0, str::len);
        match value {
            Val::List(items) => items
                .iter()
                .try_for_each(|item| self.add(item, deeper(depth)?, true))?,
            Val::Dict(dict) => dict.borrow().iter().try_for_each(|(key, item)| {
                self.bytes += key.len();
                self.add(item, deeper(depth)?, true)
            })?,
            // The depth of data is not the template's doing.
            Val::JsonList(items) if into_data => items
                .iter()
                .try_for_each(|item| self.add(&Val::borrowed(item), depth, true))?,
            Val::JsonMap(fields) if into_data => fields.iter().try_for_each(|(key, field)| {
                self.bytes += key.len();
                self.add(&Val::borrowed(field), depth, true)
            })?,
            Val::JsonList(_) | Val::JsonMap(_) => self.items += value.len().unwrap_or(0),
            _ => {}
        }
        check_size(self.bytes + self.items * ITEM_SIZE)
    }

    pub(super) fn pay(&self, cost: Cost, budget: &Budget) -> Result<()> {
        budget.pay(cost, self.bytes, self.items)
    }
}

/// As `%v`.
impl fmt::Display for Val<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let space = |index: usize| if index > 0 { " " } else { "" };
        match self {
            Self::List(_) | Self::JsonList(_) => {
                f.write_str("[")?;
                for (index, item) in self.items().iter().flatten().enumerate() {
                    write!(f, "{}{item}", space(index))?;
                }
                f.write_str("]")
            }
            Self::Dict(_) | Self::JsonMap(_) => {
                f.write_str("map[")?;
                for (index, (key, value)) in self.entries().iter().flatten().enumerate() {
                    write!(f, "{}{key}:{value}", space(index))?;
                }
                f.write_str("]")
            }
            Self::Missing | Self::Nil => f.write_str("<nil>"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Float(number) => f.write_str(&format_float(*number)),
            Self::Str(text) => f.write_str(text),
            Self::String(text) => f.write_str(text),
            Self::Time(time) => time
                .to_zoned(TimeZone::UTC)
                .strftime("%Y-%m-%d %H:%M:%S%.f +0000 UTC")
                .fmt(f),
        }
    }
}

macro_rules! conversions {
    ($($from:ty => $convert:expr;)*) => {$(
        impl From<$from> for Val<'_> {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        }
    )*};
}

conversions! {
    bool => Self::Bool;
    i64 => Self::Int;
    f64 => Self::Float;
    Timestamp => Self::Time;
    usize => |count| Self::Int(i64::try_from(count).unwrap_or(i64::MAX));
    &str => |text: &str| Self::String(text.into());
    String => |text: String| Self::String(text.into());
}

impl<'a, T: Into<Val<'a>>> FromIterator<T> for Val<'a> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
