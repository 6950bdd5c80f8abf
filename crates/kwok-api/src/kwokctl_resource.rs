//! The template that `kwokctl scale` makes objects from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KwokctlResource {
    /// The template's data, which `--param` edits.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub parameters: Value,
    /// A Go template that renders one object.
    pub template: String,
}
