//! JSON Schemas of the files that users write, for editors.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::config::api_version_of;
use crate::kwokctl::{self, AddedFields, KwokctlConfiguration};
use crate::metrics::{MetricSpec, UsageSpec};
use crate::pod_rules::{AttachSpec, ExecSpec, LogsSpec, PortForwardSpec, RuleObject};
use crate::stage::Stage;
use crate::{KwokConfiguration, KwokctlResource};

const DIALECT: &str = "http://json-schema.org/draft-07/schema#";

/// A document that is read as `T`, with no references in it.
pub fn document<T: JsonSchema>(api_version: &str, kind: &str) -> Value {
    let mut schema = of::<T>();
    schema["title"] = kind.into();
    let fields = &mut schema["properties"];
    fields["apiVersion"] = json!({"const": api_version});
    fields["kind"] = json!({"const": kind});
    fields["metadata"] =
        json!({"type": "object", "properties": {"name": {"description": "Its name."}}});
    fields["status"] = json!({});
    schema
}

pub fn stage() -> Value {
    ours::<Stage>("Stage")
}

pub fn kwokctl_configuration() -> Value {
    let mut schema = ours::<KwokctlConfiguration>(kwokctl::KIND);
    let added = of::<AddedFields>();
    for place in [
        "/properties/options/properties",
        "/properties/components/items/properties",
    ] {
        if let (Some(Value::Object(fields)), Some(Value::Object(more))) =
            (schema.pointer_mut(place), added.pointer(place))
        {
            for (name, field) in more {
                fields.entry(name).or_insert_with(|| field.clone());
            }
        }
    }
    schema
}

/// Any document of a `--config` file, by its kind.
pub fn configuration() -> Value {
    let mut documents = vec![
        kwokctl_configuration(),
        ours::<KwokConfiguration>("KwokConfiguration"),
        ours::<KwokctlResource>("KwokctlResource"),
        stage(),
        ours::<RuleObject<MetricSpec>>("Metric"),
    ];
    for scope in ["", "Cluster"] {
        documents.extend([
            ours::<RuleObject<AttachSpec>>(&format!("{scope}Attach")),
            ours::<RuleObject<ExecSpec>>(&format!("{scope}Exec")),
            ours::<RuleObject<LogsSpec>>(&format!("{scope}Logs")),
            ours::<RuleObject<PortForwardSpec>>(&format!("{scope}PortForward")),
            ours::<RuleObject<UsageSpec>>(&format!("{scope}ResourceUsage")),
        ]);
    }
    let kinds: Vec<Value> = documents.iter().map(|it| it["title"].clone()).collect();
    let by_kind = documents.into_iter().map(|mut schema| {
        schema.as_object_mut().map(|it| it.remove("$schema"));
        json!({"if": {"required": ["kind"], "properties": {"kind": {"const": schema["title"]}}}, "then": schema})
    });
    json!({
        "$schema": DIALECT,
        "title": "A configuration file of kwokctl or kwok",
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"enum": kinds}},
        "allOf": by_kind.collect::<Value>(),
    })
}

fn ours<T: JsonSchema>(kind: &str) -> Value {
    document::<T>(api_version_of(kind).unwrap_or_default(), kind)
}

fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(schemars::transform::RecursiveTransform(as_we_read));
    settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

/// What [`Document::decode`](crate::Document::decode) does: it notes unknown fields, takes any scalar as
/// text, takes quoted numbers and booleans, and takes null for an absent field.
fn as_we_read(schema: &mut schemars::Schema) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    if schema.contains_key("properties") {
        schema.insert("additionalProperties".into(), false.into());
    }
    // Every field is optional, and an editor would offer the zero value as if it were advice.
    schema.remove("default");
    schema.remove("format");
    let Some(first) = schema
        .get("type")
        .map(|types| types.get(0).unwrap_or(types).clone())
    else {
        return;
    };
    if schema.contains_key("enum") || schema.contains_key("const") {
        return;
    }
    let (types, quoted) = match first.as_str() {
        Some("string") => (json!(["string", "number", "boolean", "null"]), None),
        Some("integer") => (
            json!(["integer", "string", "null"]),
            Some(r"^\s*[-+]?\d+(\.0)?\s*$"),
        ),
        Some("number") => (
            json!(["number", "string", "null"]),
            Some(r"^\s*[-+]?[\d.]+([eE][-+]?\d+)?\s*$"),
        ),
        Some("boolean") => (
            json!(["boolean", "string", "null"]),
            Some("^([tT]rue|[fF]alse|TRUE|FALSE)$"),
        ),
        Some("null") => return,
        _ => (json!([first, "null"]), None),
    };
    schema.insert("type".into(), types);
    schema.extend(quoted.map(|pattern| ("pattern".into(), pattern.into())));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_that_is_read_has_a_schema() {
        let schema = configuration();
        let kinds = schema["properties"]["kind"]["enum"].as_array().unwrap();
        for kind in crate::config::RESOURCE_KINDS {
            assert!(kinds.contains(&kind.into()), "{kind}");
        }
        let options = &kwokctl_configuration()["properties"]["options"]["properties"];
        for option in kwokctl::option_rows() {
            assert!(options[option.field].is_object(), "{}", option.field);
        }
    }
}
