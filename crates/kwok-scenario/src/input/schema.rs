//! The JSON Schema of a scenario.

use serde_json::Value;

use super::spec::{API_VERSION, KIND, Scenario};

/// The JSON Schema of a scenario's file, for editors.
#[doc(hidden)]
pub fn schema() -> Value {
    let mut cluster = kwok_api::schema::kwokctl_configuration()["properties"].take();
    let options = cluster["options"]["properties"].as_object_mut();
    for option in options.into_iter().flat_map(|options| options.values_mut()) {
        // Here a list may also be written with commas.
        if let Some(types) = option
            .get_mut("type")
            .and_then(Value::as_array_mut)
            .filter(|types| types[0] == "array")
        {
            types.push("string".into());
        }
    }
    let mut schema = kwok_api::schema::document::<Scenario>(API_VERSION, KIND);
    let spec = &mut schema["properties"]["spec"]["properties"];
    spec["options"] = cluster["options"].clone();
    for field in ["options", "components", "componentsPatches"] {
        spec["variants"]["items"]["properties"][field] = cluster[field].take();
    }
    schema
}
