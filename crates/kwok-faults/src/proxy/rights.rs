//! The least RBAC that allows a set of requests.

use std::collections::{BTreeMap, BTreeSet};

use http::HeaderMap;
use serde_json::{Value, json};

use super::call::{Call, Target};

const ROLE: &str = "kwok-proxy-client";
/// What the stock roles give to whoever is authenticated.
const OPEN_TREES: [&str; 3] = ["api", "apis", "openapi"];
const OPEN_PATHS: [&str; 4] = ["healthz", "livez", "readyz", "version"];
const OPEN_KINDS: [&str; 3] = [
    "selfsubjectaccessreviews",
    "selfsubjectrulesreviews",
    "selfsubjectreviews",
];

type Verbs = BTreeSet<String>;

#[derive(Debug, Default)]
pub(super) struct Rights {
    /// By namespace, where the empty one is the cluster.
    resources: BTreeMap<String, BTreeMap<Target, Verbs>>,
    paths: BTreeMap<String, Verbs>,
    /// The names that were impersonated, by namespace.
    disguises: BTreeMap<String, BTreeMap<Target, BTreeSet<String>>>,
}

impl Rights {
    pub(super) fn add(&mut self, verb: &str, call: &Call, headers: &HeaderMap) {
        // The request itself then needs the other user's rights.
        if headers.contains_key("impersonate-user") {
            return self.add_impersonation(headers);
        }
        let verbs = if call.is_for_resource() {
            if OPEN_KINDS.contains(&call.target.plural.as_str()) {
                return;
            }
            let kinds = self.resources.entry(call.namespace.clone()).or_default();
            kinds.entry(call.target.clone()).or_default()
        } else {
            let path = call.path.trim_matches('/');
            let tree = path.split('/').next().unwrap_or_default();
            if verb == "get" && (OPEN_TREES.contains(&tree) || OPEN_PATHS.contains(&path)) {
                return;
            }
            self.paths.entry(call.path.clone()).or_default()
        };
        verbs.insert(verb.to_owned());
    }

    fn add_impersonation(&mut self, headers: &HeaderMap) {
        for (header, value) in headers {
            let value = String::from_utf8_lossy(value.as_bytes());
            let account = value
                .strip_prefix("system:serviceaccount:")
                .and_then(|rest| rest.split_once(':'));
            let (namespace, kind, name) =
                match (header.as_str().strip_prefix("impersonate-"), account) {
                    (Some("user"), Some((namespace, name))) => {
                        (namespace, "serviceaccounts".to_owned(), name)
                    }
                    (Some(what @ ("user" | "group")), _) => ("", format!("{what}s"), &*value),
                    (Some("uid"), _) => ("", "uids.authentication.k8s.io".to_owned(), &*value),
                    (Some(other), _) if other.starts_with("extra-") => {
                        let escaped =
                            url::form_urlencoded::parse(&other.as_bytes()["extra-".len()..]);
                        let key: String = escaped.map(|(key, _)| key).collect();
                        (
                            "",
                            format!("userextras.authentication.k8s.io/{key}"),
                            &*value,
                        )
                    }
                    _ => continue,
                };
            let kinds = self.disguises.entry(namespace.to_owned()).or_default();
            kinds
                .entry(Target::parse(&kind))
                .or_default()
                .insert(name.to_owned());
        }
    }

    /// A ClusterRole, and a Role for each namespace that needs more.
    pub(super) fn roles(&self) -> Vec<Value> {
        let mut rules: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
        for (namespace, kinds) in &self.resources {
            let mut alike: BTreeMap<(&str, Verbs), Vec<String>> = BTreeMap::new();
            for (target, verbs) in kinds {
                let everywhere = self.resources.get("").and_then(|kinds| kinds.get(target));
                let verbs = match everywhere {
                    Some(everywhere) if !namespace.is_empty() => verbs - everywhere,
                    _ => verbs.clone(),
                };
                if !verbs.is_empty() {
                    alike
                        .entry((&target.group, verbs))
                        .or_default()
                        .push(resource(target));
                }
            }
            for ((group, verbs), resources) in alike {
                let rule = json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
                rules.entry(namespace).or_default().push(rule);
            }
        }
        for (namespace, kinds) in &self.disguises {
            rules.entry(namespace).or_default().extend(kinds.iter().map(|(target, names)| {
                json!({"apiGroups": [target.group], "resources": [resource(target)], "resourceNames": names, "verbs": ["impersonate"]})
            }));
        }
        for (path, verbs) in &self.paths {
            rules
                .entry("")
                .or_default()
                .push(json!({"nonResourceURLs": [path], "verbs": verbs}));
        }
        let role = |(namespace, rules): (&str, Vec<Value>)| {
            let (kind, metadata) = match namespace {
                "" => ("ClusterRole", json!({"name": ROLE})),
                _ => ("Role", json!({"name": ROLE, "namespace": namespace})),
            };
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": metadata, "rules": rules})
        };
        rules.into_iter().map(role).collect()
    }
}

/// As a rule names it, with the group apart.
fn resource(target: &Target) -> String {
    let group = String::new();
    Target {
        group,
        ..target.clone()
    }
    .to_string()
}
