//! A save goes on past what it cannot read, and keeps the rest exactly.

use kwok_tests::{Cluster, eventually};
use serde_json::{Value, json};

use super::{delete, post, restore};

/// A kind whose preferred version, v1, needs a webhook that is absent.
fn definition(kind: &str, stored: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = |name: &str| json!({"name": name, "served": true, "storage": name == stored, "schema": schema});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1/"}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {
            "group": "example.com",
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [version("v1beta1"), version("v1")],
            "conversion": {"strategy": "Webhook", "webhook": webhook},
        },
    })
}

#[test]
fn one_kind_or_object_that_cannot_be_read_does_not_fail_a_save() {
    let cluster = Cluster::create("");
    let create = |kind: &str, name: &str, spec: &str| {
        let mut request = post(
            &format!("/apis/example.com/v1beta1/{}s", kind.to_lowercase()),
            &Value::Null,
        );
        let head = format!(
            r#""apiVersion": "example.com/v1beta1", "kind": "{kind}", "metadata": {{"name": "{name}"}}"#
        );
        request.body = format!(r#"{{{head}, "spec": {spec}}}"#).into();
        eventually("the kind is served", || {
            kwok_tests::block_on(cluster.client().send_raw(request.clone()))
        });
    };
    for kind in ["Gadget", "Relic"] {
        cluster.apply(definition(kind, "v1beta1"));
    }
    let numbers =
        "[123456789.12345679, 0.1, 1e21, 1e-7, 5e-324, 9007199254740993, -9223372036854775808]";
    create("Gadget", "numbers", numbers);
    // The first is too deep for our YAML, and the second for our JSON too.
    for levels in [122, 200] {
        create(
            "Gadget",
            &format!("deep-{levels}"),
            &format!("{}1{}", "[".repeat(levels), "]".repeat(levels)),
        );
    }
    // Stored in one version and now meant to be in another, it cannot be read in either.
    create("Relic", "stranded", "1");
    cluster.apply(definition("Relic", "v1"));

    let gadget = "/apis/example.com/v1beta1/gadgets/numbers";
    let warnings = cluster
        .kwokctl("snapshot save --format k8s --path s.yaml")
        .run()
        .success()
        .stderr;
    for named in [
        "Gadget deep-122",
        "Gadget deep-200",
        "relics.example.com cannot be listed",
    ] {
        assert!(warnings.contains(named), "{warnings}");
    }
    cluster.send(delete(gadget)).unwrap();
    restore(&cluster, "s.yaml").ok();
    assert_eq!(
        cluster.get(gadget).unwrap()["spec"],
        serde_json::from_str::<Value>(numbers).unwrap()
    );

    cluster
        .kubectl("create clusterrole reader --verb list --resource namespaces")
        .ok();
    cluster
        .kubectl("create clusterrolebinding reader --clusterrole reader --user reader")
        .ok();
    let export = cluster.kwokctl("snapshot export --as reader --path part.yaml --kubeconfig");
    let warnings = export.arg(cluster.kubeconfig()).run().success().stderr;
    assert!(
        warnings.contains("you may not list") && warnings.contains("secrets"),
        "{warnings}"
    );
    assert!(cluster.read("part.yaml").contains("name: kube-system"));
}
