//! A certificate of the operator's own: kept in a Secret, and put into the objects that call it.

use futures::StreamExt;
use kwok_api::object::{items, name};
use kwok_client::{Client, PatchType, Request, Resource, Update};
use serde_json::{Value, json};

use crate::Result;

/// For the namespace `X-system`, the Secret is `X-webhook-server-cert` and the Service `X-webhook-service`.
pub(crate) async fn manage(client: &Client, namespace: String) -> Result<()> {
    let base = namespace.trim_end_matches("-system");
    let secrets = Resource::namespaced("v1", "Secret", "secrets");
    let secret = format!("{base}-webhook-server-cert");
    let get = Request::get(&secrets, &namespace, &secret);
    if client.send(get.clone()).await?["data"].is_null() {
        let host = format!("{base}-webhook-service.{namespace}.svc");
        let pair = rcgen::generate_simple_self_signed([host])?;
        let (certificate, key) = (pair.cert.pem(), pair.signing_key.serialize_pem());
        let data =
            json!({"stringData": {"ca.crt": certificate, "tls.crt": certificate, "tls.key": key}});
        let patch = Request::patch(&secrets, &namespace, &secret, PatchType::Merge, &data);
        client.send(patch).await?;
    }
    let authority = client.send(get).await?["data"]["ca.crt"].take();

    let admission =
        |kind, plural| Resource::cluster_scoped("admissionregistration.k8s.io/v1", kind, plural);
    for resource in [
        admission(
            "MutatingWebhookConfiguration",
            "mutatingwebhookconfigurations",
        ),
        admission(
            "ValidatingWebhookConfiguration",
            "validatingwebhookconfigurations",
        ),
        Resource::crds(),
    ] {
        let mut updates = client.updates::<Value>(Request::list(&resource, ""));
        while let Some(update) = updates.next().await {
            match update {
                Update::Applied(object) => {
                    let patch = injection(&object, &namespace, &authority);
                    if !patch.is_empty() {
                        let request =
                            Request::patch(&resource, "", name(&object), PatchType::Json, &patch);
                        client.send_retrying(request).await?;
                    }
                }
                Update::ListEnded => break,
                _ => {}
            }
        }
    }
    Ok(())
}

fn injection(object: &Value, namespace: &str, authority: &Value) -> Vec<Value> {
    let hooks = (0..items(&object["webhooks"]).len()).map(|at| format!("/webhooks/{at}"));
    let is_stale = |place: &String| {
        let config = object.pointer(&format!("{place}/clientConfig"));
        config.is_some_and(|it| {
            it["service"]["namespace"] == namespace && it["caBundle"] != *authority
        })
    };
    let set = |place| json!({"op": "add", "path": format!("{place}/clientConfig/caBundle"), "value": authority});
    let places = hooks.chain(["/spec/conversion/webhook".to_owned()]);
    places.filter(is_stale).map(set).collect()
}
