//! A set in a cluster that has real nodes, or others' objects.

use serde_json::{Value, json};

/// What a set's objects get beyond their template.
#[derive(Clone, Debug, Default)]
pub(super) struct Marks {
    /// Without this annotation, no simulator would play a node.
    pub(super) of_nodes: Option<(String, String)>,
    /// Only objects with this label belong to the set, and no other is changed.
    pub(super) owner: Option<(String, String)>,
}

impl Marks {
    pub(super) fn put_on(&self, object: &mut Value) {
        let of_nodes = self.of_nodes.as_ref().filter(|_| object["kind"] == "Node");
        for (field, mark) in [("annotations", of_nodes), ("labels", self.owner.as_ref())] {
            let Some((key, value)) = mark else { continue };
            let map = &mut object["metadata"][field];
            if !map.is_object() {
                *map = json!({});
            }
            map[key] = value.as_str().into();
        }
    }
}
