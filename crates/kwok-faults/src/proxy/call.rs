//! What a request asks for, in the terms of the apiserver's authorizer.

use std::fmt;

use http::{Method, Uri};

pub(crate) const WRITES: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];
/// Subresources whose bodies are no objects, and may never end.
const STREAMS: [&str; 5] = ["log", "exec", "attach", "portforward", "proxy"];

/// Displays as `deployments.apps/status`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Target {
    pub(crate) plural: String,
    pub(crate) group: String,
    pub(crate) subresource: String,
}

impl Target {
    pub(crate) fn parse(text: &str) -> Self {
        let (kind, subresource) = text.split_once('/').unwrap_or((text, ""));
        let (plural, group) = kind.split_once('.').unwrap_or((kind, ""));
        Self {
            plural: plural.to_owned(),
            group: group.to_owned(),
            subresource: subresource.to_owned(),
        }
    }

    /// Without the subresource.
    pub(crate) fn kind(&self) -> Self {
        Self {
            subresource: String::new(),
            ..self.clone()
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plural)?;
        for (mark, part) in [('.', &self.group), ('/', &self.subresource)] {
            if !part.is_empty() {
                write!(f, "{mark}{part}")?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Call {
    pub(crate) verb: String,
    /// Empty for a path such as `/version`.
    pub(crate) target: Target,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) path: String,
    query: Vec<(String, String)>,
}

impl Call {
    pub(crate) fn of(method: &Method, uri: &Uri) -> Self {
        let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let mut call = Self {
            verb: method.as_str().to_ascii_lowercase(),
            path: uri.path().to_owned(),
            query: query.into_owned().collect(),
            ..Self::default()
        };
        let parts: Vec<&str> = uri.path().trim_matches('/').split('/').collect();
        let (group, rest) = match parts.as_slice() {
            ["api", _, rest @ ..] if !rest.is_empty() => ("", rest),
            ["apis", group, _, rest @ ..] if !rest.is_empty() => (*group, rest),
            _ => return call,
        };
        let (is_old_watch, rest) = match rest {
            ["watch", rest @ ..] if !rest.is_empty() => (true, rest),
            _ => (false, rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let part = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        (call.namespace, call.name) = (namespace.to_owned(), part(1));
        call.target = Target {
            plural: part(0),
            group: group.to_owned(),
            subresource: part(2),
        };
        let verb = match (method.as_str(), call.name.is_empty()) {
            _ if is_old_watch => "watch",
            ("GET" | "HEAD", true) if call.is_set("watch") => "watch",
            ("GET" | "HEAD", true) => "list",
            ("GET" | "HEAD", false) => "get",
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("DELETE", true) => "deletecollection",
            _ => return call,
        };
        verb.clone_into(&mut call.verb);
        call
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        let found = self.query.iter().find(|(key, _)| key == name);
        found.map(|(_, value)| value.as_str())
    }

    pub(crate) fn is_set(&self, switch: &str) -> bool {
        self.parameter(switch)
            .is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub(crate) fn is_for_resource(&self) -> bool {
        !self.target.plural.is_empty()
    }

    pub(crate) fn is_stream(&self) -> bool {
        STREAMS.contains(&self.target.subresource.as_str())
    }

    pub(crate) fn is_write(&self) -> bool {
        self.is_for_resource()
            && WRITES.contains(&self.verb.as_str())
            && !self.is_stream()
            && self.parameter("dryRun").is_none()
    }

    /// The same list, of the objects as they were at `version`.
    pub(crate) fn at_version(&self, version: &str) -> String {
        let others = self
            .query
            .iter()
            .filter(|(key, _)| !key.starts_with("resourceVersion"));
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(others);
        query.extend_pairs([
            ("resourceVersion", version),
            ("resourceVersionMatch", "Exact"),
        ]);
        format!("{}?{}", self.path, query.finish())
    }

    /// The same for two requests if one repeats the other. Further pages repeat nothing, and nor do
    /// creations under generated names.
    pub(crate) fn repetition(&self) -> Option<String> {
        if self
            .parameter("continue")
            .is_some_and(|token| !token.is_empty())
            || (self.verb == "create" && self.name.is_empty())
        {
            return None;
        }
        let mut text = self.to_string();
        for selector in ["labelSelector", "fieldSelector"] {
            if let Some(value) = self.parameter(selector).filter(|value| !value.is_empty()) {
                text = format!("{text} ({value})");
            }
        }
        Some(text)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_for_resource() {
            return write!(f, "{} {}", self.verb, self.path);
        }
        write!(f, "{} {}", self.verb, self.target)?;
        match (self.namespace.as_str(), self.name.as_str()) {
            ("", "") => Ok(()),
            ("", name) => write!(f, " {name}"),
            (namespace, "") => write!(f, " in {namespace}"),
            (namespace, name) => write!(f, " {namespace}/{name}"),
        }
    }
}

#[cfg(test)]
pub(crate) fn call(line: &str) -> Call {
    let (method, uri) = line.split_once(' ').unwrap();
    Call::of(&method.parse().unwrap(), &uri.parse().unwrap())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_read_as_the_authorizer_reads_them() {
        for (line, read) in [
            ("GET /apis/apps/v1", "get /apis/apps/v1"),
            ("POST /", "post /"),
            ("GET /api/v1/pods?watch=false", "list pods"),
            ("GET /api/v1/namespaces?watch=1", "watch namespaces"),
            ("GET /api/v1/watch/namespaces/a/pods/b", "watch pods a/b"),
            ("GET /api/v1/namespaces/a", "get namespaces a"),
            (
                "PUT /api/v1/namespaces/a/finalize",
                "update namespaces/finalize a",
            ),
            (
                "DELETE /api/v1/namespaces/a/pods",
                "deletecollection pods in a",
            ),
            (
                "GET /api/v1/nodes/n/proxy/metrics/cadvisor",
                "get nodes/proxy n",
            ),
            (
                "PATCH /apis/apps/v1/namespaces/a/deployments/b/scale",
                "patch deployments.apps/scale a/b",
            ),
        ] {
            assert_eq!(call(line).to_string(), read);
        }
    }
}
