//! What a request is about.

use kwok_api::{LabelSelector, object};
use kwok_client::{Request, Resource};
use kwok_engine::ResourceRef;
use percent_encoding::percent_decode_str;
use serde_json::Value;

pub(crate) enum Route {
    /// The kinds of this API version.
    Discovery(String),
    Objects(Target),
}

/// Parts that the path lacks are empty.
pub(crate) struct Target {
    pub kind: ResourceRef,
    pub namespace: String,
    pub name: String,
    pub subresource: String,
    fields: String,
    labels: LabelSelector,
}

pub(crate) fn query<'a>(request: &'a Request, name: &str) -> &'a str {
    let found = request.query.iter().find(|(key, _)| *key == name);
    found.map_or("", |(_, value)| value)
}

impl Route {
    /// `None` if nothing is served there.
    pub(crate) fn of(request: &Request, served: &[Resource]) -> Option<Self> {
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let parts: Vec<_> = request.path.split('/').skip(1).map(decode).collect();
        let (api_version, rest) = match &parts[..] {
            [api, version, rest @ ..] if api == "api" => (version.clone(), rest),
            [_, group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let find = |plural: &str| {
            let mut served = served.iter();
            served.find(|known| known.api_version == api_version && known.plural == plural)
        };
        let (namespace, rest) = match rest {
            [] => return Some(Self::Discovery(api_version)),
            [first, namespace, plural, ..] if first == "namespaces" && find(plural).is_some() => {
                (namespace.clone(), &rest[2..])
            }
            _ => (String::new(), rest),
        };
        let part = |index| rest.get(index).cloned().unwrap_or_default();
        Some(Self::Objects(Target {
            kind: ResourceRef::new(&api_version, &find(&rest[0])?.kind),
            namespace,
            name: part(1),
            subresource: part(2),
            fields: query(request, "fieldSelector").to_owned(),
            labels: query(request, "labelSelector").parse().ok()?,
        }))
    }
}

impl Target {
    /// Whether a list or a watch shows the object. A field selector may have one term, on any field.
    pub(crate) fn selects(&self, object: &Value) -> bool {
        let has_field = self.fields.split_once('=').is_none_or(|(path, wanted)| {
            let steps = path.trim_end_matches('!').split('.');
            let found = steps.fold(object, |value, step| &value[step]);
            let unescaped = wanted.replace("\\,", ",").replace("\\=", "=");
            (object::text(found) == unescaped) != path.ends_with('!')
        });
        has_field
            && ResourceRef::of(object) == self.kind
            && (self.namespace.is_empty() || object::namespace(object) == self.namespace)
            && self.labels.matches(&object["metadata"]["labels"])
    }
}
