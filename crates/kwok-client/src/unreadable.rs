use std::fmt;

use serde::Deserialize;

/// An object that exists but cannot be parsed, usually because it is nested too deeply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unreadable(Box<Details>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Details {
    /// Empty if the reply does not say.
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
    pub reason: String,
}

/// Fields that are not named here are skipped without recursion, however deep they are.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    kind: String,
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
}

impl Unreadable {
    /// Names the object whose JSON `text` gave `error`.
    pub fn of(text: &str, error: &serde_json::Error) -> Self {
        let Head { kind, metadata } = serde_json::from_str(text).unwrap_or_default();
        let reason = error.to_string();
        Self(Box::new(Details {
            kind,
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version,
            // serde_json has no error code to tell this by.
            reason: match reason.starts_with("recursion limit exceeded") {
                true => "it is nested more than 126 levels deep".to_owned(),
                false => reason,
            },
        }))
    }

    pub(crate) fn or_kind(mut self, kind: &str) -> Self {
        if self.kind.is_empty() {
            kind.clone_into(&mut self.0.kind);
        }
        self
    }

    /// `namespace/name`, or the name alone.
    pub fn key(&self) -> String {
        kwok_api::object::join_key(&self.namespace, &self.name)
    }
}

impl std::ops::Deref for Unreadable {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = Some(&*self.kind).filter(|kind| !kind.is_empty());
        let (kind, key) = (kind.unwrap_or("object"), self.key());
        write!(f, "{kind} {key} cannot be read: {}", self.reason)
    }
}

impl std::error::Error for Unreadable {}
