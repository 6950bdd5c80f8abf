use std::fmt;

use kwok_api::object::text;
use kwok_lang::schema::{NODE, POD, Schema};
use serde_json::Value;

/// The kind of object that a stage applies to.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceRef {
    pub api_version: String,
    pub kind: String,
}

impl ResourceRef {
    pub fn new(api_version: &str, kind: &str) -> Self {
        let api_version = if api_version.is_empty() {
            "v1"
        } else {
            api_version
        };
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
        }
    }

    /// The kind that an object says it has.
    pub fn of(object: &Value) -> Self {
        Self::new(text(&object["apiVersion"]), text(&object["kind"]))
    }

    pub fn is_pod(&self) -> bool {
        self.api_version == "v1" && self.kind == "Pod"
    }

    pub fn is_node(&self) -> bool {
        self.api_version == "v1" && self.kind == "Node"
    }

    /// The fields of a Pod or Node. Other kinds are untyped.
    pub(crate) fn schema(&self) -> Option<&'static Schema> {
        match (self.is_pod(), self.is_node()) {
            (true, _) => Some(&POD),
            (_, true) => Some(&NODE),
            _ => None,
        }
    }
}

impl fmt::Display for ResourceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.api_version.as_str() {
            "v1" => f.write_str(&self.kind),
            api_version => write!(f, "{} ({api_version})", self.kind),
        }
    }
}
