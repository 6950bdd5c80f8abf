//! A restore never costs the user anything, whatever the cluster holds.

mod admission;
mod busy;
mod model;
mod unreadable;
mod world;

use std::collections::BTreeMap;

use kwok_api::object::{name, version};
use kwok_client::{Method, PatchType, Request};
use kwok_tests::{Cluster, Cmd};
use serde_json::{Value, json};

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

fn save(cluster: &Cluster, file: &str) {
    cluster
        .kwokctl("snapshot save --format k8s --path")
        .arg(file)
        .ok();
}

fn restore(cluster: &Cluster, file: &str) -> Cmd {
    cluster
        .kwokctl("snapshot restore --format k8s --path")
        .arg(file)
}

fn post(path: &str, object: &Value) -> Request {
    Request::raw(Method::POST, path).json(object)
}

fn patch(path: &str, patch: &Value) -> Request {
    let mut request = Request::raw(Method::PATCH, path).json(patch);
    request.content_type = PatchType::Merge.media_type();
    request
}

fn delete(path: &str) -> Request {
    Request::raw(Method::DELETE, path).json(&json!({"gracePeriodSeconds": 0}))
}

/// The version of each object in these lists.
fn versions(cluster: &Cluster, lists: &[&str]) -> BTreeMap<String, String> {
    let of_list = |list: &&str| {
        let entry = |it: &Value| (format!("{list}/{}", name(it)), version(it).to_owned());
        cluster.list(list).iter().map(entry).collect::<Vec<_>>()
    };
    lists.iter().flat_map(of_list).collect()
}

/// A webhook whose server is absent, so that it refuses all that it is asked about.
fn absent_webhook(name: &str, resources: &[&str]) -> Value {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources});
    json!({
        "metadata": {"name": name},
        "webhooks": [{
            "name": "absent.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": "https://127.0.0.1:1/"},
            "rules": [rule],
        }],
    })
}
