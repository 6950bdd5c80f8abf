//! The places in an object that make the apiserver call a Service.

use kwok_api::object::{items, text};
use serde_json::Value;

/// One webhook, conversion or aggregated API.
pub(crate) struct Call<'a> {
    /// The JSON pointer of the mapping that has `service` and `caBundle`.
    pub(crate) place: String,
    pub(crate) service: (&'a str, &'a str),
    pub(crate) port: u16,
    /// In base64. `None` if the server's certificate is not checked.
    pub(crate) bundle: Option<&'a str>,
}

pub(crate) fn calls(object: &Value) -> Vec<Call<'_>> {
    let places: Vec<String> = match text(&object["kind"]) {
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => (0..)
            .take(items(&object["webhooks"]).len())
            .map(|index: usize| format!("/webhooks/{index}/clientConfig"))
            .collect(),
        "CustomResourceDefinition" => vec!["/spec/conversion/webhook/clientConfig".to_owned()],
        "APIService" => vec!["/spec".to_owned()],
        _ => Vec::new(),
    };
    let call = |place: String| {
        let config = object.pointer(&place)?;
        let service = Some(&config["service"]).filter(|it| it.is_object())?;
        let port = service["port"].as_u64().and_then(|it| it.try_into().ok());
        Some(Call {
            service: (text(&service["namespace"]), text(&service["name"])),
            port: port.unwrap_or(443),
            bundle: (config["insecureSkipTLSVerify"] != true).then(|| text(&config["caBundle"])),
            place,
        })
    };
    places.into_iter().filter_map(call).collect()
}
