//! Stands in for the API server and the simulator's node while an object is played.

use jiff::{SignedDuration, Timestamp};
use kwok_lang::limits::{check_size, json_size};
use kwok_lang::{Result, bail};
use rand::{Rng, RngCore};
use serde_json::{Value, json};

use crate::{Effect, Host, ResourceRef, patch};

pub(super) struct Server {
    pub(super) object: Value,
    pub(super) stage_wrote_status: bool,
}

impl Server {
    pub(super) fn admit(given: &Value, now: Timestamp, rng: &mut dyn RngCore) -> Self {
        let uid = uuid::Builder::from_random_bytes(rng.random())
            .into_uuid()
            .to_string();
        let mut object = json!({"metadata": {"name": "example", "uid": uid, "creationTimestamp": whole_seconds(now)}});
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
        if let Some(schema) = resource.schema() {
            // Templates rely on the empty strings that the server always writes in a status.
            let status = object["status"].take();
            schema.normalise(&mut object);
            object["status"] = status;
        }
        Self {
            object,
            stage_wrote_status: false,
        }
    }

    pub(super) fn write(&mut self, effect: &Effect, now: Timestamp) -> Result<()> {
        match effect {
            Effect::Event(_) | Effect::Apply(_) => {}
            Effect::Delete => self.delete(now, 0),
            Effect::Finalizers(edit) => {
                let finalizers = edit.apply(&self.finalizers());
                if let Some(metadata) = self.object["metadata"].as_object_mut() {
                    metadata.remove("finalizers");
                    metadata.extend(
                        (!finalizers.is_empty()).then(|| ("finalizers".into(), finalizers.into())),
                    );
                }
            }
            Effect::Patch(change) if patch::changes(&self.object, change)? => {
                let patched = patch::apply(&self.object, change)?;
                check_size(json_size(&patched))?;
                if !patched.get("metadata").is_some_and(Value::is_object) {
                    bail!("the patch destroys the object's metadata");
                }
                self.stage_wrote_status |= patched["status"] != self.object["status"];
                self.object = patched;
            }
            Effect::Patch(_) => {}
        }
        Ok(())
    }

    /// Only a pod that has not ended gets a grace period.
    pub(super) fn delete_gracefully(&mut self, now: Timestamp) {
        let ended = matches!(
            self.object["status"]["phase"].as_str(),
            Some("Succeeded" | "Failed")
        );
        let grace = self.object["spec"]["terminationGracePeriodSeconds"].as_i64();
        self.delete(
            now,
            grace
                .filter(|_| ResourceRef::of(&self.object).is_pod() && !ended)
                .unwrap_or(0)
                .max(0),
        );
    }

    pub(super) fn delete(&mut self, now: Timestamp, grace_seconds: i64) {
        let metadata = &mut self.object["metadata"];
        if metadata["deletionGracePeriodSeconds"]
            .as_i64()
            .is_none_or(|current| grace_seconds < current)
        {
            metadata["deletionTimestamp"] = whole_seconds(
                now.saturating_add(SignedDuration::from_secs(grace_seconds))
                    .unwrap_or(now),
            )
            .into();
            metadata["deletionGracePeriodSeconds"] = grace_seconds.into();
        }
    }

    pub(super) fn is_gone(&self) -> bool {
        self.object["metadata"]["deletionGracePeriodSeconds"] == 0 && self.finalizers().is_empty()
    }

    fn finalizers(&self) -> Vec<String> {
        serde_json::from_value(self.object["metadata"]["finalizers"].clone()).unwrap_or_default()
    }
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

fn whole_seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// A simulator with one node, which started at the given time.
pub(super) struct StandInHost(pub(super) Timestamp);

impl Host for StandInHost {
    fn start_time(&self) -> Timestamp {
        self.0
    }

    fn node_name(&self) -> String {
        "localhost".into()
    }

    fn node_ip(&self) -> String {
        "192.0.2.1".into()
    }

    fn node_port(&self) -> u16 {
        10247
    }

    fn node_ips(&mut self, _node: &str) -> Vec<String> {
        vec![self.node_ip()]
    }

    fn pod_ip(&mut self) -> Result<String, String> {
        Ok("10.0.0.1".into())
    }

    fn pod_ips(&mut self, _node: &str) -> Result<Vec<String>, String> {
        self.pod_ip().map(|ip| vec![ip])
    }
}
