//! The last recorded state of each object, to which its next patch applies.

use std::collections::HashMap;

use kwok_api::Error;
use kwok_api::object;
use serde_json::Value;

use super::change::{Change, Method};
use super::patch;
use super::tape::Tape;
use crate::snapshot::format::type_of;

/// By namespace and name, the one that changed last at the end.
#[derive(Default)]
pub struct States(HashMap<String, Vec<State>>);

struct State {
    group: String,
    kind: String,
    /// A fifth of the memory of a `Value`.
    json: Box<str>,
}

impl State {
    fn object(&self) -> Option<Value> {
        serde_json::from_str(&self.json).ok()
    }
}

impl States {
    /// As at the start of the recording.
    pub fn of(tape: &Tape) -> Result<Self, Error> {
        let mut states = Self::default();
        for index in 0..tape.objects() {
            states.insert(&tape.object(index)?);
        }
        Ok(states)
    }

    pub(super) fn insert(&mut self, object: &Value) {
        let (group, kind) = type_of(object);
        let namesakes = self.0.entry(object::key(object)).or_default();
        namesakes.retain(|it| (&*it.group, &*it.kind) != (group, kind));
        namesakes.push(State {
            group: group.to_owned(),
            kind: kind.to_owned(),
            json: object.to_string().into(),
        });
    }

    /// Gives the object after the change, or before a deletion. `None` if the recording has not shown it.
    pub fn apply(&mut self, change: &Change) -> Option<Value> {
        if change.method == Method::Create {
            self.insert(&change.template);
            return Some(change.template.clone());
        }
        let key = object::join_key(&change.namespace, &change.name);
        let namesakes = self.0.get_mut(&key)?;
        let in_group = |state: &State| state.group == change.group;
        let own = (namesakes
            .iter()
            .position(|it| in_group(it) && change.may_be_of(&it.kind)))
        // A definition may choose any plural.
        .or_else(|| {
            namesakes
                .iter()
                .position(|it| in_group(it) && !patch::is_built_in(&it.group))
        });
        if change.method == Method::Delete {
            let state = namesakes.remove(own?);
            if namesakes.is_empty() {
                self.0.remove(&key);
            }
            return state.object();
        }
        // kectl's recorder makes each patch from the last object of that name, of whatever kind.
        let patch = &change.template;
        let changes_kind = patch["kind"].is_string()
            && !object::uid(patch).is_empty()
            && patch["$patch"].is_null();
        let base = match changes_kind {
            true => namesakes.last(),
            false => namesakes.get(own?),
        };
        let mut object = base?.object()?;
        patch::apply(&mut object, patch);
        self.insert(&object);
        Some(object)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kwok_client::Resource;
    use serde_json::json;

    use super::*;

    #[test]
    fn namesakes_are_told_apart_also_in_kectls_recordings() {
        let metadata = json!({"name": "web", "namespace": "a"});
        let mut states = States::default();
        states.insert(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"type": "A"}}));
        let mut apply = |method, plural, template| {
            let resource = Resource::namespaced("v1", "", plural);
            states.apply(&Change::new(
                Duration::ZERO,
                method,
                &resource,
                "a/web",
                template,
            ))
        };
        assert_eq!(
            apply(Method::Patch, "configmaps", json!({"data": {}})),
            None
        );
        let endpoints = json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "web", "namespace": "a", "uid": "2"}, "subsets": [1]});
        let across =
            json!({"kind": "Endpoints", "metadata": {"uid": "2"}, "spec": null, "subsets": [1]});
        assert_eq!(
            apply(Method::Patch, "endpointss", across).as_ref(),
            Some(&endpoints)
        );
        let service = apply(Method::Patch, "services", json!({"spec": {"port": 1}})).unwrap();
        assert_eq!(service["spec"], json!({"type": "A", "port": 1}));
        assert_eq!(
            apply(Method::Delete, "endpoints", Value::Null),
            Some(endpoints)
        );
        assert_eq!(apply(Method::Delete, "endpoints", Value::Null), None);
    }
}
