//! Programs that the apiserver calls: add-ons from published manifests, and routes. The operator in
//! `tests/operator` stands behind both.

mod add_ons;
mod routes;

use kwok_api::object::annotation;
use kwok_client::{Method, Request};
use kwok_tests::{Cluster, eventually};
use serde_json::json;

const OPERATOR: &str = env!("CARGO_BIN_EXE_test-operator");
const WIDGETS: &str = include_str!("widgets.yaml");
const BARE: &str = "--components etcd,kube-apiserver";

/// Creates a Widget through the mutating webhook, and reads it through the conversion webhook.
fn check_widget(cluster: &Cluster, name: &str) {
    let widget =
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}});
    let create = Request::raw(Method::POST, "/apis/example.com/v1/widgets").json(&widget);
    // The apiserver takes a moment to see a new configuration, and has no sign for it.
    eventually("the webhook's mark", || {
        let tried = cluster.send(create.clone().query("dryRun", "All"));
        match tried.map_err(|error| error.to_string())? {
            widget if annotation(&widget, "admitted").is_some() => Ok(()),
            widget => Err(widget.to_string()),
        }
    });
    cluster.send(create).unwrap();
    let old = cluster.get(&format!("/apis/example.com/v1beta1/widgets/{name}"));
    assert_eq!(annotation(&old.unwrap(), "converted"), Some("yes"));
}
