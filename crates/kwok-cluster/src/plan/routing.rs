//! Services through which the apiserver calls a component.
//!
//! They are of the type ExternalName, which an apiserver with `--enable-aggregator-routing` refuses: it
//! wants endpoints. Those of the type FQDN are the only ones that may name loopback or a container, and it
//! reads them from 1.34 on.

use kwok_api::kwokctl::Component;
use kwok_api::object::{self, items, text};
use serde_json::{Value, json};

use crate::error::ErrorKind;
use crate::{Error, Layout, Result};

const FLAG: &str = "--enable-aggregator-routing";

/// The same objects, with each such Service in a form that this apiserver can follow.
pub(super) fn reachable(
    objects: Vec<Value>,
    api: &Component,
    minor: u64,
    layout: &Layout,
) -> Result<Vec<Value>> {
    let value = api.args.iter().rev().find_map(|arg| arg.strip_prefix(FLAG));
    // Go's spellings of true.
    if !value.is_some_and(|value| ["", "=1", "=t", "=true"].contains(&&*value.to_lowercase())) {
        return Ok(objects);
    }
    let mut routed = Vec::new();
    for mut service in objects {
        if service["kind"] == "Service" && service["spec"]["type"] == "ExternalName" {
            if minor < 34 {
                let message = format!(
                    "with {FLAG}, an apiserver before 1.34 cannot reach the Service {}",
                    object::key(&service)
                );
                return Err(Error::of(ErrorKind::Unsupported, message)
                    .hint("leave out that flag or that add-on, or use Kubernetes 1.34 or later"));
            }
            if items(&service["spec"]["ports"]).is_empty() {
                let message = format!(
                    "with {FLAG}, the Service {} needs `ports`",
                    object::key(&service)
                );
                return Err(Error::of(ErrorKind::Input, message));
            }
            routed.push(endpoints(&service, layout));
            service["spec"] = json!({"clusterIP": "None", "ports": service["spec"]["ports"]});
        }
        routed.push(service);
    }
    Ok(routed)
}

fn endpoints(service: &Value, layout: &Layout) -> Value {
    // The name must have a dot. An engine also knows a container as `container.network`.
    let address = match text(&service["spec"]["externalName"]) {
        "localhost" => "127.0.0.1".to_owned(),
        name if name.starts_with(&layout.container("")) => format!("{name}.{}", layout.project()),
        name => name.to_owned(),
    };
    let port = |port: &Value| json!({"name": text(&port["name"]), "port": port["port"]});
    let name = object::name(service);
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": name,
            "namespace": service["metadata"]["namespace"],
            "labels": {"kubernetes.io/service-name": name, "endpointslice.kubernetes.io/managed-by": "kwokctl"},
        },
        "addressType": "FQDN",
        "endpoints": [{"addresses": [address]}],
        "ports": items(&service["spec"]["ports"]).iter().map(port).collect::<Value>(),
    })
}
