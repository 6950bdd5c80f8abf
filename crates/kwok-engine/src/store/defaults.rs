use jiff::Timestamp;
use kwok_api::object;
use rand::{Rng, RngCore};
use serde_json::{Value, json};

use crate::ResourceRef;

/// `given`, with what the API server and the scheduler would give it.
pub fn with_defaults(given: &Value, now: Timestamp, rng: &mut dyn RngCore) -> Value {
    let uid = uuid::Builder::from_random_bytes(rng.random()).into_uuid();
    let mut object = json!({"metadata": {"name": "example", "uid": uid.to_string(), "creationTimestamp": format!("{now:.0}")}});
    let resource = ResourceRef::of(given);
    let defaults = match (resource.api_version.as_str(), resource.kind.as_str()) {
        ("v1", "Pod") => json!({
            "metadata": {"namespace": "default"},
            "spec": {"nodeName": "node-0", "restartPolicy": "Always", "terminationGracePeriodSeconds": 30},
            "status": {"phase": "Pending"},
        }),
        ("v1", "Node") => {
            let fields = "architecture bootID containerRuntimeVersion kernelVersion kubeProxyVersion kubeletVersion machineID operatingSystem osImage systemUUID";
            json!({"spec": {}, "status": {"nodeInfo": fields.split(' ').map(|field| (field, "")).collect::<Value>()}})
        }
        ("v1", "PersistentVolumeClaim") => {
            json!({"metadata": {"namespace": "default"}, "status": {"phase": "Pending"}})
        }
        ("v1", "PersistentVolume") => json!({"status": {"phase": "Pending"}}),
        _ => json!({}),
    };
    json_patch::merge(&mut object, &defaults);
    fill(&mut object, given);
    object["apiVersion"] = resource.api_version.as_str().into();
    if object::name(&object).is_empty() {
        object["metadata"]["name"] = "example".into();
    }
    // A sample that is merely marked as deleted would be gone before it was played.
    if object::is_deleting(&object) && object["metadata"]["deletionGracePeriodSeconds"].is_null() {
        let held = !resource.is_pod() && !object::finalizers(&object).is_empty();
        let own = object["spec"]["terminationGracePeriodSeconds"].as_i64();
        let grace = if held { 0 } else { own.unwrap_or(30).max(1) };
        object["metadata"]["deletionGracePeriodSeconds"] = grace.into();
    }
    if let Some(schema) = resource.schema() {
        // Templates rely on the empty strings that the server always writes in a status.
        let status = object["status"].take();
        schema.normalise(&mut object);
        object["status"] = status;
    }
    object
}

/// Lays `given` over the defaults. A map among them stays a map, and a null leaves the default.
fn fill(defaults: &mut Value, given: &Value) {
    match (defaults, given) {
        (Value::Object(defaults), Value::Object(fields)) => {
            for (key, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
                fill(defaults.entry(key).or_insert(Value::Null), field);
            }
        }
        (Value::Object(_), _) => {}
        (default, given) => *default = given.clone(),
    }
}
