//! One recorded change: a `ResourcePatch` document.

use std::fmt;
use std::time::Duration;

use kwok_api::object::{self, text};
use kwok_api::{Diagnostic, Document};
use kwok_client::Resource;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::snapshot::format::CHANGE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Create,
    Patch,
    Delete,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Change {
    /// Since the recording began.
    pub at: Duration,
    pub method: Method,
    pub(super) group: String,
    pub(super) version: String,
    /// The plural, or from kectl's recorder the kind with an `s`.
    pub(super) resource: String,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) template: Value,
}

impl Change {
    pub(super) fn new(
        at: Duration,
        method: Method,
        resource: &Resource,
        key: &str,
        template: Value,
    ) -> Self {
        let (namespace, name) = object::split_key(key);
        Self {
            at,
            method,
            group: resource.group().to_owned(),
            version: resource
                .api_version
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .to_owned(),
            resource: resource.plural.clone(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            template,
        }
    }

    pub(super) fn read(mut document: Document) -> Result<Self, Diagnostic> {
        let value = &document.value;
        let field = |path: &str, is_needed: bool| match path
            .split('.')
            .fold(value, |value, key| &value[key])
        {
            Value::String(text) if !text.is_empty() => Ok(text.clone()),
            Value::Null | Value::String(_) if !is_needed => Ok(String::new()),
            Value::Null | Value::String(_) => {
                Err(document.error(path, format!("`{path}` is missing")))
            }
            _ => Err(document.error(path, format!("`{path}` must be text; put it in quotes"))),
        };
        let method = Method::deserialize(&value["method"])
            .map_err(|_| document.error("method", "`method` must be create, patch or delete"))?;
        let at = match &value["durationNanosecond"] {
            Value::Null => Some(0),
            given => given.as_i64(),
        };
        let at = at.ok_or_else(|| {
            document.error(
                "durationNanosecond",
                "`durationNanosecond` must be a whole number",
            )
        })?;
        let template = &value["template"];
        let is_sound = match method {
            Method::Create => {
                let needed = [
                    &template["apiVersion"],
                    &template["kind"],
                    &template["metadata"]["name"],
                ];
                needed.iter().all(|it| !text(it).is_empty())
            }
            Method::Patch => template.is_object() || template.is_null(),
            Method::Delete => true,
        };
        if !is_sound {
            let message = "`template` must be a mapping, and for `create` an object with apiVersion, kind and metadata.name";
            return Err(document.error("template", message));
        }
        let mut change = Self {
            at: Duration::from_nanos(at.max(0).cast_unsigned()),
            method,
            group: field("resource.group", false)?,
            version: field("resource.version", true)?,
            resource: field("resource.resource", true)?,
            namespace: field("target.namespace", false)?,
            name: field("target.name", true)?,
            template: Value::Null,
        };
        change.template = document.value["template"].take();
        Ok(change)
    }

    pub(super) fn into_document(self) -> Value {
        let mut document = json!({
            "apiVersion": format!("{}/v1alpha1", CHANGE.0),
            "kind": CHANGE.1,
            "durationNanosecond": i64::try_from(self.at.as_nanos()).unwrap_or(i64::MAX),
            "method": self.method,
            "resource": {"version": self.version, "resource": self.resource},
            "target": {"name": self.name},
        });
        if !self.group.is_empty() {
            document["resource"]["group"] = self.group.into();
        }
        if !self.namespace.is_empty() {
            document["target"]["namespace"] = self.namespace.into();
        }
        if self.method != Method::Delete {
            document["template"] = self.template;
        }
        document
    }

    /// Whether its resource is spelt as that of this kind, by the rules of English or by kectl's.
    pub(super) fn may_be_of(&self, kind: &str) -> bool {
        let kind = kind.to_ascii_lowercase();
        let ending = |stem: &str| self.resource.strip_prefix(stem);
        matches!(ending(&kind), Some("" | "s" | "es"))
            || kind.strip_suffix('y').and_then(ending) == Some("ies")
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (method, key) = (
            json!(self.method),
            object::join_key(&self.namespace, &self.name),
        );
        write!(f, "{} {} {key}", text(&method), self.resource)
    }
}
