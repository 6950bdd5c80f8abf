use std::time::Duration;

use bytes::Bytes;
pub use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::Resource;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b':');
const JSON: &str = "application/json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchType {
    Json,
    Merge,
    Strategic,
    /// Server-side apply; needs [`Request::field_manager`].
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

/// One API request. An empty namespace means all of them, or none for a cluster-scoped kind.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Request {
    pub method: Method,
    /// Already escaped.
    pub path: String,
    pub query: Vec<(&'static str, String)>,
    pub body: Bytes,
    pub content_type: &'static str,
    pub accept: &'static str,
    pub impersonate: Option<String>,
    pub(crate) impersonate_groups: Vec<String>,
    /// Covers the whole exchange, or for a watch the wait for its first reply.
    pub timeout: Duration,
    /// The W3C header that makes the server's spans part of our trace.
    pub(crate) traceparent: Option<String>,
    /// Why this request must not be sent.
    pub(crate) flaw: Option<String>,
}

impl Request {
    /// A request for any path, such as `/readyz`.
    pub fn raw(method: Method, path: impl Into<String>) -> Self {
        Self {
            method,
            path: path.into(),
            query: Vec::new(),
            body: Bytes::new(),
            content_type: JSON,
            accept: JSON,
            impersonate: None,
            impersonate_groups: Vec::new(),
            // Just above the apiserver's own limit, so that its clearer error comes first.
            timeout: Duration::from_secs(65),
            traceparent: None,
            flaw: None,
        }
    }

    pub fn list(resource: &Resource, namespace: &str) -> Self {
        let mut path = group_version_path(&resource.api_version);
        if resource.namespaced && !namespace.is_empty() {
            path.push_str("/namespaces");
            push_segment(&mut path, namespace);
        }
        push_segment(&mut path, &resource.plural);
        Self::raw(Method::GET, path)
    }

    pub fn get(resource: &Resource, namespace: &str, name: &str) -> Self {
        let mut request = Self::list(resource, namespace);
        // These would address the collection, and so turn a delete into "delete all".
        if matches!(name, "" | "." | "..") {
            request.flaw = Some(format!("a {} cannot be named {name:?}", resource.kind));
        }
        push_segment(&mut request.path, name);
        request
    }

    pub fn create(resource: &Resource, namespace: &str, object: &impl Serialize) -> Self {
        Self {
            method: Method::POST,
            ..Self::list(resource, namespace)
        }
        .json(object)
    }

    pub fn update(
        resource: &Resource,
        namespace: &str,
        name: &str,
        object: &impl Serialize,
    ) -> Self {
        Self {
            method: Method::PUT,
            ..Self::get(resource, namespace, name)
        }
        .json(object)
    }

    pub fn patch(
        resource: &Resource,
        namespace: &str,
        name: &str,
        kind: PatchType,
        patch: &impl Serialize,
    ) -> Self {
        Self {
            method: Method::PATCH,
            content_type: kind.media_type(),
            ..Self::get(resource, namespace, name)
        }
        .json(patch)
    }

    /// Add DeleteOptions with [`Request::json`].
    pub fn delete(resource: &Resource, namespace: &str, name: &str) -> Self {
        Self {
            method: Method::DELETE,
            ..Self::get(resource, namespace, name)
        }
    }

    pub fn json(mut self, body: &impl Serialize) -> Self {
        match serde_json::to_vec(body) {
            Ok(bytes) => self.body = bytes.into(),
            Err(error) => self.flaw = Some(format!("the body is not JSON: {error}")),
        }
        self
    }

    /// An empty name leaves the request on the main resource.
    pub fn subresource(mut self, name: &str) -> Self {
        if !name.is_empty() {
            push_segment(&mut self.path, name);
        }
        self
    }

    /// Sets a query parameter, replacing an earlier value.
    pub fn query(mut self, key: &'static str, value: impl ToString) -> Self {
        self.query.retain(|(existing, _)| *existing != key);
        self.query.push((key, value.to_string()));
        self
    }

    pub fn field_manager(self, name: &str) -> Self {
        self.query("fieldManager", name)
    }

    pub fn impersonate(mut self, user: Option<&str>) -> Self {
        self.impersonate = user.map(str::to_owned);
        self
    }

    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Asks for object metadata alone, which costs both sides less. Works for lists and watches too.
    pub fn metadata_only(mut self) -> Self {
        self.accept =
            "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
        self
    }

    /// The same wish for metadata, as a list has to spell it.
    pub(crate) fn for_list(mut self) -> Self {
        if self.accept.contains("as=PartialObjectMetadata;") {
            self.accept =
                "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        }
        self
    }

    pub(crate) fn path_and_query(&self) -> String {
        let mut target = self.path.clone();
        for (key, value) in &self.query {
            target.push(if target.contains('?') { '&' } else { '?' });
            target.push_str(key);
            target.push('=');
            target.extend(utf8_percent_encode(value, ESCAPED));
        }
        target
    }
}

pub(crate) fn group_version_path(api_version: &str) -> String {
    let mut path = String::from(if api_version.contains('/') {
        "/apis"
    } else {
        "/api"
    });
    for segment in api_version.splitn(2, '/') {
        push_segment(&mut path, segment);
    }
    path
}

fn push_segment(path: &mut String, segment: &str) {
    path.push('/');
    path.extend(utf8_percent_encode(segment, ESCAPED));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_query_values_stay_text() {
        let request =
            Request::get(&Resource::leases(), "a/b", "c?d").query("labelSelector", "x=1&y");
        assert_eq!(
            request.path_and_query(),
            "/apis/coordination.k8s.io/v1/namespaces/a%2Fb/leases/c%3Fd?labelSelector=x%3D1%26y"
        );
    }

    #[test]
    fn an_empty_name_never_addresses_the_collection() {
        assert!(
            Request::delete(&Resource::pods(), "default", "")
                .flaw
                .is_some()
        );
        assert!(
            Request::delete(&Resource::pods(), "default", "web")
                .flaw
                .is_none()
        );
    }
}
