//! `--param`: edits to a resource's parameters.

use jiff::Timestamp;
use kwok_api::{Diagnostic, Error, ErrorKind, KwokctlResource, nearest};
use kwok_engine::jq;
use serde_json::Value;

pub(super) fn edit(parameters: &Value, program: &str, now: Timestamp) -> Result<Value, Error> {
    let failed = |reason: &dyn std::fmt::Display| {
        Error::of(ErrorKind::Input, format!("--param '{program}': {reason}")).hint(
            "write a jq assignment, with quotes around text: --param '.allocatable.memory=\"64Gi\"'",
        )
    };
    let outputs = jq::Program::compile(program).and_then(|program| program.run(parameters, now));
    match <[Value; 1]>::try_from(outputs.map_err(|error| failed(&error))?) {
        Ok([Value::Null]) => Err(failed(&"it gives null")),
        Ok([edited]) if parameters.is_object() && !edited.is_object() => Err(failed(&format!(
            "it gives {edited} in place of all the parameters"
        ))),
        Ok([edited]) => Ok(edited),
        Err(outputs) => Err(failed(&format!(
            "it gives {} results, not one",
            outputs.len()
        ))),
    }
}

/// A parameter that `--param` added and the template never names is most likely misspelt.
pub(super) fn unused(resource: &KwokctlResource, edited: &Value) -> Vec<Diagnostic> {
    let known = || {
        resource
            .parameters
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key.as_str())
    };
    let added = edited.as_object().into_iter().flatten().map(|(key, _)| key);
    added
        .filter(|key| {
            resource.parameters.get(key).is_none() && !resource.template.contains(key.as_str())
        })
        .map(|key| {
            let warning =
                Diagnostic::warning("--param", format!("the template does not name `{key}`"));
            match nearest(key, known()) {
                Some(name) => warning.hint(format!("did you mean `{name}`?")),
                None => warning,
            }
        })
        .collect()
}
