//! Turns a stage's steps into effects.

use jiff::Timestamp;
use kwok_api::object::{meta, name, text};
use kwok_lang::jq::type_name;
use kwok_lang::{Result, bail};
use rand::RngCore;
use serde_json::{Value, json};

use crate::{Apply, Effect, Functions, Patch, PatchType, Template};

pub(super) enum Action {
    Fixed(Effect),
    Patch { write: Write, root: String },
    Apply(Write),
}

pub(super) struct Write {
    /// Where the template is in the document, for messages.
    pub(super) path: String,
    pub(super) template: Template,
    pub(super) r#type: PatchType,
    pub(super) subresource: Option<String>,
    pub(super) user: Option<String>,
}

impl Action {
    /// `None` when a template renders nothing.
    pub(super) fn render(
        &self,
        object: &Value,
        functions: &mut Functions,
        now: Timestamp,
        rng: &mut dyn RngCore,
    ) -> Result<Option<Effect>> {
        let (write, root) = match self {
            Self::Fixed(effect) => return Ok(Some(effect.clone())),
            Self::Patch { write, root } => (write, Some(root)),
            Self::Apply(write) => (write, None),
        };
        let (r#type, subresource, user) =
            (write.r#type, write.subresource.clone(), write.user.clone());
        let effect = write
            .template
            .render_yaml(object, functions, now, rng)
            .and_then(|value| match root {
                // Under a root, null would ask the server to erase the whole status.
                _ if value.is_null() => Ok(None),
                Some(root) => {
                    let body = patch_body(value, root, r#type)?;
                    Ok(Some(Effect::Patch(Patch {
                        r#type,
                        body,
                        subresource,
                        user,
                    })))
                }
                None => {
                    check_identity(&value)?;
                    Ok(Some(Effect::Apply(Apply {
                        r#type,
                        object: value,
                        subresource,
                        user,
                    })))
                }
            });
        effect.map_err(|error| error.in_program(&write.path))
    }
}

fn patch_body(mut value: Value, root: &str, r#type: PatchType) -> Result<Value> {
    match (r#type, &mut value) {
        (PatchType::Json, Value::Array(operations)) => {
            for operation in operations.iter_mut().filter(|_| !root.is_empty()) {
                if let Some(Value::String(path)) = operation.get_mut("path") {
                    *path = format!("/{root}{path}");
                }
            }
            Ok(value)
        }
        (PatchType::Json, other) => bail!(
            "rendered {}, but a json patch is a list of operations",
            type_name(other)
        ),
        _ if !root.is_empty() => {
            let mut body = json!({});
            body[root] = value;
            Ok(body)
        }
        (_, Value::Object(_)) => Ok(value),
        (_, other) => bail!(
            "rendered {}, but a merge patch is an object",
            type_name(other)
        ),
    }
}

fn check_identity(object: &Value) -> Result<()> {
    if let Some(field) = ["apiVersion", "kind"]
        .into_iter()
        .find(|field| text(&object[field]).is_empty())
    {
        bail!("the rendered object has no {field}");
    }
    if name(object).is_empty() && meta(object, "generateName").is_empty() {
        bail!("the rendered object has no metadata.name");
    }
    Ok(())
}
