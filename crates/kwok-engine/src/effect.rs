use serde::Serialize;
use serde_json::Value;

/// One thing that a stage does. A stage's effects are carried out in order.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Event(Event),
    Finalizers(Finalizers),
    Patch(Patch),
    Apply(Apply),
    /// Deletes the object with no grace period.
    Delete,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Event {
    /// `Normal` or `Warning`.
    pub r#type: String,
    pub reason: String,
    pub message: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Finalizers {
    pub add: Vec<String>,
    pub remove: Vec<String>,
    /// Drops every finalizer before `add`.
    pub empty: bool,
}

impl Finalizers {
    /// The list that results from `current`. Entries are removed by value.
    pub fn apply(&self, current: &[String]) -> Vec<String> {
        let kept = current
            .iter()
            .filter(|name| !self.empty && !self.remove.contains(name));
        let mut result: Vec<String> = kept.cloned().collect();
        for name in &self.add {
            if !result.contains(name) {
                result.push(name.clone());
            }
        }
        result
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PatchType {
    Json,
    Merge,
    Strategic,
    /// Server-side apply. Only an [`Apply`] has this type.
    Apply,
}

impl PatchType {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json-patch+json",
            Self::Merge => "application/merge-patch+json",
            Self::Strategic => "application/strategic-merge-patch+json",
            Self::Apply => "application/apply-patch+yaml",
        }
    }
}

/// A change to the matched object.
#[derive(Debug, Clone, PartialEq)]
pub struct Patch {
    pub r#type: PatchType,
    /// A list of operations for [`PatchType::Json`], otherwise an object. `root` is already applied.
    pub body: Value,
    pub subresource: Option<String>,
    /// The user to impersonate.
    pub user: Option<String>,
}

/// An object of any kind to create, or to patch if it exists or `subresource` is set.
#[derive(Debug, Clone, PartialEq)]
pub struct Apply {
    pub r#type: PatchType,
    /// Has an `apiVersion`, a `kind` and a `metadata.name` or `metadata.generateName`. If its kind
    /// is namespaced and it names no namespace, it belongs in that of the matched object.
    pub object: Value,
    pub subresource: Option<String>,
    /// The user to impersonate.
    pub user: Option<String>,
}
