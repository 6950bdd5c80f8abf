//! Which admission rules could alter or refuse a set of writes, and the change that makes each inert.

use std::collections::{HashMap, HashSet};

use kwok_api::object::{items, name, namespace, text};
use kwok_client::Resource;
use kwok_client::set_aside::Override;
use serde_json::{Value, json};

pub(super) const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

/// What is about to be written.
#[derive(Default)]
pub(super) struct Writes {
    /// The namespaces of each kind.
    kinds: HashMap<Resource, HashSet<String>>,
    pub(super) runtime_classes: HashSet<String>,
}

impl Writes {
    pub(super) fn add(&mut self, resource: &Resource, namespace: &str) {
        if !self
            .kinds
            .get(resource)
            .is_some_and(|known| known.contains(namespace))
        {
            self.kinds
                .entry(resource.clone())
                .or_default()
                .insert(namespace.to_owned());
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    fn has(&self, plural: &str) -> bool {
        self.kinds.keys().any(|resource| resource.plural == plural)
    }

    fn has_in(&self, namespace: &str, is_wanted: impl Fn(&str) -> bool) -> bool {
        (self.kinds.iter()).any(|(kind, namespaces)| {
            kind.namespaced && namespaces.contains(namespace) && is_wanted(&kind.plural)
        })
    }

    /// By group and resource alone: selectors and conditions are the server's to evaluate.
    fn match_any(&self, rules: &Value) -> bool {
        let lists = |list: &Value, wanted: &str| {
            let mut names = items(list)
                .iter()
                .filter_map(|it| text(it).split('/').next());
            names.any(|name| name == "*" || name == wanted)
        };
        items(rules).iter().any(|rule| {
            (self.kinds.keys()).any(|kind| {
                lists(&rule["apiGroups"], kind.group()) && lists(&rule["resources"], &kind.plural)
            })
        })
    }
}

/// None if `rule` has no bearing on `writes`.
pub(super) fn of_rule(rule: &Value, writes: &Writes) -> Vec<Override> {
    let never = || json!([{"name": "kwok.sim/restoring", "expression": "false"}]);
    let without = |paths: &[&str]| -> Vec<Override> {
        let is_set = |path: &&&str| {
            rule.pointer(path)
                .is_some_and(|value| *value != false && *value != "false")
        };
        paths
            .iter()
            .filter(is_set)
            .map(|&path| (path.to_owned(), Value::Null))
            .collect()
    };
    match text(&rule["kind"]) {
        "Namespace"
            if rule["metadata"]["labels"][POD_SECURITY] != "privileged"
                && writes.has_in(name(rule), |plural| plural == "pods") =>
        {
            without(&["/metadata/labels/pod-security.kubernetes.io~1enforce"])
        }
        "LimitRange"
            if writes.has_in(namespace(rule), |plural| {
                matches!(plural, "pods" | "persistentvolumeclaims")
            }) =>
        {
            without(&["/spec/limits"])
        }
        "ResourceQuota" if writes.has_in(namespace(rule), |plural| is_limited(rule, plural)) => {
            without(&["/status/hard"])
        }
        "PriorityClass" if writes.has("pods") => without(&["/globalDefault"]),
        "RuntimeClass" if writes.runtime_classes.contains(name(rule)) => without(&["/scheduling"]),
        "StorageClass" if writes.has("persistentvolumeclaims") => without(&[
            "/metadata/annotations/storageclass.kubernetes.io~1is-default-class",
            "/metadata/annotations/storageclass.beta.kubernetes.io~1is-default-class",
        ]),
        "IngressClass" if writes.has("ingresses") => {
            without(&["/metadata/annotations/ingressclass.kubernetes.io~1is-default-class"])
        }
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
            let webhooks = items(&rule["webhooks"]);
            let applies = webhooks.iter().any(|hook| writes.match_any(&hook["rules"]));
            (0..webhooks.len())
                .filter(|_| applies)
                .map(|at| (format!("/webhooks/{at}/matchConditions"), never()))
                .collect()
        }
        "MutatingAdmissionPolicy" | "ValidatingAdmissionPolicy"
            if writes.match_any(&rule["spec"]["matchConstraints"]["resourceRules"]) =>
        {
            vec![("/spec/matchConditions".to_owned(), never())]
        }
        _ => Vec::new(),
    }
}

fn is_limited(quota: &Value, plural: &str) -> bool {
    let mut limits = quota["status"]["hard"].as_object().into_iter().flatten();
    // These three are also limited by what they ask for.
    matches!(plural, "pods" | "services" | "persistentvolumeclaims")
        || limits.any(|(key, _)| key.contains(plural))
}

/// Makes a definition accept any object.
pub(super) fn of_schema(definition: &Value) -> Vec<Override> {
    let anything = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = |at: usize| {
        [
            (format!("/spec/versions/{at}/schema"), anything.clone()),
            (format!("/spec/versions/{at}/selectableFields"), Value::Null),
        ]
    };
    (0..items(&definition["spec"]["versions"]).len())
        .flat_map(version)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rules_that_bear_on_the_writes_are_touched() {
        let mut writes = Writes::default();
        writes.add(&Resource::namespaced("v1", "ConfigMap", "configmaps"), "a");
        let webhook = |group: &str, resource: &str| {
            let rules = json!([{"apiGroups": [group], "resources": [resource]}]);
            json!({"kind": "MutatingWebhookConfiguration", "webhooks": [{"rules": rules}]})
        };
        let quota = |namespace: &str, limit: &str| json!({"kind": "ResourceQuota", "metadata": {"namespace": namespace}, "status": {"hard": {limit: "1"}}});
        for (rule, is_touched) in [
            (webhook("", "configmaps"), true),
            (webhook("*", "*/*"), true),
            (webhook("", "pods"), false),
            (webhook("apps", "*"), false),
            (quota("a", "count/configmaps"), true),
            (quota("a", "pods"), false),
            (quota("b", "configmaps"), false),
        ] {
            assert_eq!(!of_rule(&rule, &writes).is_empty(), is_touched, "{rule}");
        }
    }
}
