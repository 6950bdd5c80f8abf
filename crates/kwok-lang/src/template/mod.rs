//! Go's `text/template`, with KWOK's functions and sprig's.
//!
//! The interpreter reads the JSON object in place, and its functions receive the time, the random
//! source and the budget of the render.

mod builtins;
#[cfg(test)]
mod cost_tests;
mod exec;
mod function;
mod lex;
mod library;
mod parse;
mod printf;
mod sprig;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod value;

use std::collections::HashMap;

use jiff::Timestamp;
use rand::RngCore;
use serde_json::Value;

use self::tree::Node;
use crate::error::{Error, Result};
use crate::limits::{ITEM_SIZE, MAX_SIZE, check_size};

/// Answers calls of the functions named in [`Template::compile`].
pub type Functions<'a> = dyn FnMut(&str, &[Value]) -> Result<Value, String> + 'a;

/// A compiled template.
pub struct Template {
    body: Vec<Node>,
    definitions: HashMap<String, Vec<Node>>,
    /// It calls `set`, `merge` or the like, so it needs its own copy of the data.
    mutates: bool,
}

impl Template {
    /// `functions` names those that the caller adds, or replaces, at each render.
    pub fn compile(text: &str, functions: &[&str]) -> Result<Self> {
        parse::template(text, functions)
    }

    pub fn render(
        &self,
        dot: &Value,
        functions: &mut Functions,
        now: Timestamp,
        rng: &mut dyn RngCore,
    ) -> Result<String> {
        exec::render(self, dot, functions, now, rng)
    }

    /// Renders, and reads the text as one YAML 1.1 document. No text gives null.
    pub fn render_yaml(
        &self,
        dot: &Value,
        functions: &mut Functions,
        now: Timestamp,
        rng: &mut dyn RngCore,
    ) -> Result<Value> {
        let text = self.render(dot, functions, now, rng)?;
        check_yaml_items(&text)?;
        kwok_api::yaml::parse_within(&text, MAX_SIZE).map_err(|(error, at_limit)| {
            if at_limit {
                return Error::limit(format_args!(
                    "size or nesting for the rendered YAML: {}",
                    error.message
                ));
            }
            let line: String = text
                .lines()
                .nth(error.line.saturating_sub(1))
                .unwrap_or_default()
                .chars()
                .take(120)
                .collect();
            Error::new(format!(
                "the rendered text is not YAML: {}, at `{}`",
                error.message,
                line.trim()
            ))
        })
    }
}

/// A few bytes of YAML can make a list or map, which takes a hundred times that in memory.
fn check_yaml_items(text: &str) -> Result<()> {
    if text.len() * ITEM_SIZE <= MAX_SIZE {
        return Ok(());
    }
    let starts_item =
        |pair: &&[u8]| matches!(pair, [b',' | b'\n' | b'[' | b'{', _] | [b'-' | b'?', b' ']);
    check_size(text.as_bytes().windows(2).filter(starts_item).count() * ITEM_SIZE)
}
